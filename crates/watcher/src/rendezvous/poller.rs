//! The thread that polls the rendezvous's folder, and does the main loop's errands there.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gpuwhy_recording::rendezvous::{Files, Membership, Notice, Stage};
use gpuwhy_recording::snapshot::Snapshot;

use super::gather::{self, Gathering};
use super::{Group, Order, Progress, Round, View, lock};
use crate::faults::AFTERMATH;
use crate::{Settings, unix_ms};

const BEAT_EVERY: Duration = Duration::from_secs(1);
pub const TOUCH_EVERY: Duration = Duration::from_secs(5);
/// A notice that stays the same for this long, and over this many polls, is a dead watcher's.
const SILENCE: (Duration, u32) = (Duration::from_secs(3), 6);
/// File times are too coarse to show less.
const LEAST_SKEW_MS: i64 = 2000;

pub struct Poller {
    job: PathBuf,
    member: Membership,
    /// Without one, the rendezvous is this watcher's alone.
    group: Option<Group>,
    poll_every: Duration,
    heeds_kills: bool,
    view: Arc<Mutex<View>>,
    files: Option<Files>,
    /// The latest notice, since when it has been the same, and in how many polls.
    latest: Option<(Round, Instant, u32)>,
    has_polled: bool,
    /// This watcher's own round, until another takes over; and when it last posted.
    own: Option<(u64, Notice, Instant)>,
    acknowledged: u64,
    touched_at: Instant,
    joined_at: Instant,
}

impl Poller {
    pub fn new(
        settings: &Settings,
        member: Membership,
        group: Option<Group>,
        view: Arc<Mutex<View>>,
    ) -> Self {
        Self {
            job: PathBuf::from(settings.shared_folder.as_ref().unwrap_or(&settings.output)),
            member,
            group,
            poll_every: (settings.stall / 20).clamp(Duration::from_millis(100), Duration::from_millis(500)),
            heeds_kills: settings.kill_after.is_some(),
            view,
            files: None,
            latest: None,
            has_polled: false,
            own: None,
            acknowledged: 0,
            touched_at: Instant::now(),
            joined_at: Instant::now(),
        }
    }

    pub fn run(mut self, orders: &Receiver<Order>) {
        loop {
            // What fails is tried again, because a disk can be cleared and a server can come back.
            let is_in_reach =
                self.check_rank(false).and_then(|()| self.poll()).and_then(|()| self.keep_alive()).is_ok();
            lock(&self.view).seen_at.get_or_insert_with(Instant::now);
            match orders.recv_timeout(if is_in_reach { self.poll_every } else { BEAT_EVERY }) {
                Ok(Order::Leave(farewell, reply)) => {
                    return drop(self.leave(*farewell).map(|whole| reply.send(whole).is_ok()));
                }
                Ok(order) => drop(self.obey(order)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn files(&mut self) -> io::Result<&mut Files> {
        if self.files.is_none() {
            let before = unix_ms();
            let name = self.group.as_ref().map_or(&self.member.id, |group| &group.name);
            let mut files = Files::join(&self.job, Some(name), &self.member.id)?;
            let offset = files.joined_ms as i64 - files.joined_ms.clamp(before, unix_ms().max(before)) as i64;
            self.rank().map_or(Ok(()), |rank| files.claim_rank(rank))?;
            let mut view = lock(&self.view);
            view.clock_offset_ms = if offset.abs() < LEAST_SKEW_MS { 0 } else { offset };
            files.joined_ms = *view.joined_ms.get_or_insert(files.joined_ms);
            (self.files, self.joined_at) = (Some(files), Instant::now());
        }
        self.files.as_mut().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn rank(&self) -> Option<u32> {
        self.group.as_ref()?.rank
    }

    /// Two watchers with one rank are of two jobs. Neither can tell which the others are of, so both leave.
    fn check_rank(&mut self, is_about_to_act: bool) -> io::Result<()> {
        let is_held = self.latest.as_ref().is_some_and(|(round, ..)| round.notice.stage.is_held());
        let is_due = is_about_to_act || is_held || self.joined_at.elapsed() < TOUCH_EVERY;
        if let Some(rank) = self.rank().filter(|_| is_due)
            && self.files()?.is_contested(rank)?
        {
            // The other learns of it in the same way.
            self.files()?.claim_rank(rank)?;
            lock(&self.view).refuted = self.group.clone();
            self.move_to(None);
        }
        Ok(())
    }

    fn move_to(&mut self, group: Option<Group>) {
        if group == self.group {
            return;
        }
        let _ = self.resign();
        self.files.take().filter(Files::withdraw).into_iter().for_each(Files::remove);
        (self.group, self.latest, self.own, self.has_polled, self.acknowledged) =
            (group, None, None, false, 0);
        let mut view = lock(&self.view);
        (view.theirs, view.has_peers, view.moves) = (None, false, view.moves + 1);
    }

    fn poll(&mut self) -> io::Result<()> {
        let found = self.files()?.lease()?;
        let before = self.latest.take();
        self.latest = found.map(|(number, notice)| match before {
            Some((round, since, polls)) if round.number == number && round.notice == notice => {
                (round, since, polls.saturating_add(1))
            }
            _ => (Round { number, notice, is_ours: self.has_polled }, Instant::now(), 0),
        });
        self.has_polled = true;
        let number = self.latest.as_ref().map(|(round, ..)| round.number);
        self.own.take_if(|(own, ..)| number.is_some_and(|number| number > *own));
        let theirs = self.theirs();
        if let Some(round) = theirs.as_ref().filter(|round| round.notice.stage == Stage::Asking)
            && round.number != self.acknowledged
        {
            self.files()?.acknowledge(round.number)?;
            self.acknowledged = round.number;
        }
        // The others of a job start at about the same time. Later ones are noticed by the next touch.
        let is_early = self.joined_at.elapsed() < TOUCH_EVERY && !lock(&self.view).has_peers;
        let is_met = theirs.as_ref().is_some_and(|round| round.is_ours && round.notice.stage.is_held());
        let has_peers = is_met || is_early && self.files()?.others()?.next().is_some();
        let mut view = lock(&self.view);
        (view.theirs, view.seen_at) = (theirs, Some(Instant::now()));
        view.has_peers |= has_peers;
        Ok(())
    }

    fn theirs(&self) -> Option<Round> {
        let (round, since, polls) = self.latest.as_ref().filter(|_| self.own.is_none())?;
        let mut round = round.clone();
        // On a slow disk a beat takes as long as a few polls do.
        if round.notice.stage.is_held() && since.elapsed() >= SILENCE.0 && *polls >= SILENCE.1 {
            round.notice.stage = Stage::Abandoned;
        }
        Some(round)
    }

    fn keep_alive(&mut self) -> io::Result<()> {
        self.beat()?;
        let is_asked = self.theirs().is_some_and(|round| round.notice.stage == Stage::Asking);
        if self.touched_at.elapsed() >= TOUCH_EVERY && !is_asked {
            self.touched_at = Instant::now();
            self.check_rank(true)?;
            self.files()?.touch()?;
            if !lock(&self.view).has_peers && self.files()?.others()?.next().is_some() {
                lock(&self.view).has_peers = true;
            }
        }
        Ok(())
    }

    fn beat(&mut self) -> io::Result<()> {
        match &self.own {
            Some((_, notice, at)) if notice.stage.is_held() && at.elapsed() >= BEAT_EVERY => {
                self.post(notice.clone())
            }
            _ => Ok(()),
        }
    }

    fn post(&mut self, notice: Notice) -> io::Result<()> {
        let (Some((round, old, at)), Some(files)) = (&mut self.own, &self.files) else { return Ok(()) };
        (*old, *at) = (Notice { beat: old.beat + 1, ..notice }, Instant::now());
        files.post(*round, old)
    }

    fn obey(&mut self, order: Order) -> io::Result<()> {
        match order {
            Order::Call { own, notice, hurry, progress } => self.call(*own, notice, &hurry, &progress)?,
            Order::Post(notice) => self.post(notice)?,
            Order::Answer(round, snapshot) if round == self.acknowledged => {
                self.files()?.answer(round, &snapshot)?
            }
            Order::ClaimFault(reply) => {
                self.check_rank(true)?;
                let _ = reply.send(self.files()?.claim_fault(AFTERMATH)?);
            }
            Order::Errand(errand) => errand(self.files()?),
            Order::Move(group) => self.move_to(group),
            Order::Answer(..) | Order::Leave(..) => {}
        }
        Ok(())
    }

    fn call(
        &mut self,
        own: Snapshot,
        notice: Notice,
        hurry: &AtomicBool,
        progress: &Sender<Progress>,
    ) -> io::Result<()> {
        let began = Instant::now();
        self.check_rank(true)?;
        self.poll()?;
        let is_taken = self.theirs().is_some_and(|round| match round.notice.stage {
            // A new round would hide the order from those that have not seen it yet.
            Stage::Killing => round.is_ours && self.heeds_kills,
            stage => matches!(stage, Stage::Asking | Stage::Stalled),
        });
        let round = self.latest.as_ref().map_or(0, |(round, ..)| round.number).saturating_add(1);
        if is_taken || hurry.load(Relaxed) || !self.files()?.claim(round, &notice)? {
            let _ = progress.send(Progress::Taken);
            return Ok(());
        }
        self.own = Some((round, notice.clone(), Instant::now()));
        lock(&self.view).theirs = None;
        let _ = progress.send(Progress::Won);
        let gathered = self.gather(own, Gathering::new(round, began.elapsed(), self.poll_every), hurry);
        // Nobody will rule on it: the folder has failed, or the main loop has gone on alone.
        if gathered.ok().is_none_or(|whole| progress.send(Progress::Gathered(Box::new(whole))).is_err()) {
            self.post(Notice { stage: Stage::Abandoned, ..notice })?;
        }
        Ok(())
    }

    fn gather(
        &mut self,
        own: Snapshot,
        mut gathering: Gathering,
        hurry: &AtomicBool,
    ) -> io::Result<Snapshot> {
        let now_ms = self.files()?.touch()?;
        // Reading thousands of answers takes longer than a beat may.
        while !gathering.collect(self.files()?, now_ms, BEAT_EVERY / 2)? && !hurry.load(Relaxed) {
            self.beat()?;
            lock(&self.view).seen_at = Some(Instant::now());
        }
        let slack = self.slack_ms();
        gathering.merge(own, self.files()?, slack, now_ms)
    }

    /// A watcher that left before any of those present had joined is of an earlier run, unless one launcher
    /// started them all.
    fn slack_ms(&self) -> u64 {
        if self.member.launch.is_some() { Membership::STAGGER_MS } else { 0 }
    }

    fn resign(&mut self) -> io::Result<()> {
        let left = |notice| Notice { stage: Stage::Left, told: Vec::new(), ..notice };
        match (self.own.clone(), self.theirs()) {
            (Some((_, notice, _)), _) if notice.stage == Stage::Resting => self.post(left(notice)),
            (Some((_, notice, _)), _) if notice.stage.is_held() => {
                self.post(Notice { stage: Stage::Abandoned, ..notice })
            }
            (_, Some(Round { number, notice, .. })) if notice.stage == Stage::Resting => {
                self.files()?.claim(number.saturating_add(1), &left(notice)).map(drop)
            }
            _ => Ok(()),
        }
    }

    fn leave(&mut self, farewell: Snapshot) -> io::Result<Option<Snapshot>> {
        // A job may be ended for a verdict that came after the last poll.
        let _ = self.poll();
        let _ = self.resign();
        let (slack, files) = (self.slack_ms(), self.files.take().ok_or(io::ErrorKind::NotFound)?);
        let Some(now_ms) = gather::leave(&files, &farewell)? else { return Ok(None) };
        let others = files.farewells(files.joined_ms.saturating_sub(slack), now_ms)?;
        let others: Vec<Snapshot> = others.filter(|other| other.watchers != farewell.watchers).collect();
        // Ranks that have yet to start will want to know of those that have ended.
        let size = crate::launch::own_rank_and_size().map_or(0, |(_, size)| size);
        if self.group.is_none() || others.len() + 1 >= size as usize {
            files.remove();
        }
        Ok(Some(Snapshot::merge([farewell].into_iter().chain(others))))
    }
}
