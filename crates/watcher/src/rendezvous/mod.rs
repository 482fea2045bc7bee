//! Meets the job's other watchers. A thread of its own touches the folder, which may be slow or gone.

mod evidence;
mod gather;
mod poller;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gpuwhy_recording::rendezvous::{Files, Membership, Notice, Stage};
use gpuwhy_recording::snapshot::Snapshot;

use crate::Settings;
use crate::observer::Observer;
use evidence::{Evidence, Group};

/// A folder that has not answered for this long is out of reach.
const OUT_OF_REACH: Duration = Duration::from_secs(8);

/// What the poller last saw.
#[derive(Clone, Default)]
pub struct View {
    /// The latest round, if it is another watcher's.
    pub theirs: Option<Round>,
    /// Other watchers are members.
    pub has_peers: bool,
    pub clock_offset_ms: i64,
    /// When this watcher joined, by the folder's clock.
    pub joined_ms: Option<u64>,
    /// How often it has changed groups. Each counts its rounds anew.
    pub moves: u32,
    /// The latest group in which another watcher had this one's rank.
    refuted: Option<Group>,
    /// When the folder last answered, or first refused.
    seen_at: Option<Instant>,
}

#[derive(Clone)]
pub struct Round {
    pub number: u64,
    /// The stage is `Abandoned` too once its watcher has stopped beating.
    pub notice: Notice,
    /// It has changed since this watcher joined, so it is not left over from an earlier run.
    pub is_ours: bool,
}

/// How a call for a round goes, step by step.
pub enum Progress {
    /// Another watcher leads.
    Taken,
    Won,
    /// The whole job, this watcher's own snapshot first.
    Gathered(Box<Snapshot>),
}

type Errand = Box<dyn FnOnce(&Files) + Send>;

enum Order {
    Call { own: Box<Snapshot>, notice: Notice, hurry: Arc<AtomicBool>, progress: Sender<Progress> },
    Post(Notice),
    Answer(u64, Box<Snapshot>),
    ClaimFault(Sender<bool>),
    Errand(Errand),
    Move(Option<Group>),
    Leave(Box<Snapshot>, Sender<Option<Snapshot>>),
}

pub struct Rendezvous {
    orders: Sender<Order>,
    view: Arc<Mutex<View>>,
    started_at: Instant,
    id: String,
    evidence: Evidence,
    group: Option<Group>,
}

/// A call in progress. Dropping it calls it off.
pub struct Call {
    pub progress: Receiver<Progress>,
    hurry: Arc<AtomicBool>,
}

impl Call {
    /// Settle for the answers that have come.
    pub fn hurry(&self) {
        self.hurry.store(true, Relaxed);
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.hurry();
    }
}

pub struct FaultClaim(Sender<Order>);

impl FaultClaim {
    /// Whether no other watcher has told of a fault. In doubt it is so: twice is better than never.
    pub fn is_first(&self) -> bool {
        let (sender, reply) = mpsc::channel();
        let _ = self.0.send(Order::ClaimFault(sender));
        reply.recv_timeout(Duration::from_secs(1)).unwrap_or(true)
    }
}

fn lock(view: &Mutex<View>) -> MutexGuard<'_, View> {
    view.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Rendezvous {
    pub fn join(settings: &Settings, member: &Membership) -> Self {
        let (orders, inbox) = mpsc::channel();
        let view = Arc::<Mutex<View>>::default();
        let evidence = Evidence::new(member.launch.as_deref(), settings.endpoint.as_ref());
        let group = evidence.group();
        let poller = poller::Poller::new(settings, member.clone(), group.clone(), view.clone());
        // Without the thread every order fails, and this watcher speaks for itself.
        let _ = std::thread::Builder::new().spawn(move || poller.run(&inbox));
        Self { orders, view, started_at: Instant::now(), id: member.id.clone(), evidence, group }
    }

    /// Ranks and communicators show only as the job runs which watchers belong together.
    pub fn regroup(&mut self, observer: &Observer) {
        lock(&self.view).refuted.take().into_iter().for_each(|group| self.evidence.refute(group));
        self.evidence.update(observer);
        let group = self.evidence.group();
        if group != self.group {
            self.group.clone_from(&group);
            let _ = self.orders.send(Order::Move(group));
        }
    }

    /// The same in all the watchers of one job, and in no other that runs beside it.
    pub fn job(&self) -> &str {
        self.group.as_ref().map_or(&self.id, |group| &group.name)
    }

    pub fn view(&self) -> View {
        lock(&self.view).clone()
    }

    /// Whether the folder has been tried, or has had its time.
    pub fn has_begun(&self) -> bool {
        lock(&self.view).seen_at.is_some() || self.started_at.elapsed() > OUT_OF_REACH
    }

    /// The stage of another watcher's round, unless the folder is out of reach.
    pub fn their_stage(&self) -> Option<Stage> {
        let view = lock(&self.view);
        let is_in_reach = view.seen_at.is_some_and(|at| at.elapsed() < OUT_OF_REACH);
        view.theirs.as_ref().filter(|_| is_in_reach).map(|round| round.notice.stage)
    }

    /// Claims the lead and asks everyone for a snapshot. A folder that fails closes the channel.
    pub fn call(&self, own: Snapshot, notice: Notice) -> Call {
        let ((sender, progress), hurry) = (mpsc::channel(), Arc::<AtomicBool>::default());
        let _ = self.orders.send(Order::Call {
            own: Box::new(own),
            notice,
            hurry: hurry.clone(),
            progress: sender,
        });
        Call { progress, hurry }
    }

    /// It does nothing unless this watcher leads.
    pub fn post(&self, notice: Notice) {
        let _ = self.orders.send(Order::Post(notice));
    }

    pub fn answer(&self, round: u64, snapshot: Snapshot) {
        let _ = self.orders.send(Order::Answer(round, Box::new(snapshot)));
    }

    /// Has the poller do this in the folder. If that fails, the channel closes.
    pub fn errand<T: Send + 'static>(
        &self,
        errand: impl FnOnce(&Files) -> io::Result<T> + Send + 'static,
    ) -> Receiver<T> {
        let (sender, reply) = mpsc::channel();
        let errand = move |files: &Files| drop(errand(files).map(|result| sender.send(result).is_ok()));
        let _ = self.orders.send(Order::Errand(Box::new(errand)));
        reply
    }

    pub fn fault_claim(&self) -> FaultClaim {
        FaultClaim(self.orders.clone())
    }

    /// The last watcher to leave gets the whole job as it ended. So does one that was always alone.
    pub fn leave(&self, farewell: &Snapshot) -> Option<Snapshot> {
        let (sender, reply) = mpsc::channel();
        let _ = self.orders.send(Order::Leave(Box::new(farewell.clone()), sender));
        let alone = |_| (!lock(&self.view).has_peers).then(|| farewell.clone());
        reply.recv_timeout(Duration::from_secs(1)).unwrap_or_else(alone)
    }
}
