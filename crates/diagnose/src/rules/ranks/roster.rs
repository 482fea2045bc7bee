//! The job's ranks: one process that stands for each, and what its host is doing.

use std::collections::BTreeMap;

use gpuwhy_recording::snapshot::{Communicator, Ending, Process, RunState, Wait, WaitKind};

use crate::hints::Hint;
use crate::scene::{Actor, Scene, actor_of, main_actor, waits_of};

#[derive(Clone, Copy)]
pub struct Rank<'a> {
    pub number: u32,
    pub process: &'a Process,
}

/// A wait of the host that only other ranks can end.
#[derive(Clone, Copy)]
pub enum PeerWait<'a> {
    Nccl(&'a Wait),
    Known(&'a Hint),
}

/// In order. Every process with a communicator is one, so a number can come twice.
pub fn of(scene: Scene<'_>) -> Vec<Rank<'_>> {
    let mut families: BTreeMap<u32, Vec<Rank>> = BTreeMap::new();
    for process in scene.processes() {
        // torchrun asks the driver how many GPUs there are, which does not make it a rank.
        let starts_ranks =
            scene.index.children(process).any(|child| child.rank.is_some() && child.rank != process.rank);
        let is_member = process.activity.as_ref().is_some_and(|activity| !activity.communicators.is_empty());
        if let Some(number) = process.rank.filter(|_| is_member || !starts_ranks) {
            families.entry(number).or_default().push(Rank { number, process });
        }
    }
    let mut ranks = Vec::new();
    for mut family in families.into_values() {
        // A rank that is started again is a new process, perhaps under the same script.
        let live = || family.iter().filter(|rank| !rank.has_ended()).map(|rank| rank.process);
        let runs_the_job = |process: &&Process| process.activity.is_some() || has_python(process);
        let age = |process: &Process| process.host.age_ms;
        let started = live().filter(runs_the_job).map(age).min().or(live().map(age).max());
        family.retain(|rank| rank.process.exit.zip(started).is_none_or(|(exit, age)| exit.ago_ms <= age));
        let before = ranks.len();
        ranks.extend(family.iter().filter(|rank| !rank.communicators().is_empty()));
        if ranks.len() == before {
            ranks.extend(family.iter().min_by_key(|rank| rank.fitness(scene)));
        }
    }
    ranks
}

fn has_python(process: &Process) -> bool {
    main_actor(process).is_some_and(|actor| !actor.thread.python.is_empty())
}

impl<'a> Rank<'a> {
    /// The smallest stands for its rank: rather than a wrapper script, a data loader or a helper that has ended.
    fn fitness(self, scene: Scene<'a>) -> impl Ord {
        let is_shell = matches!(self.process.host.program.split(' ').next(), Some("sh" | "bash" | "dash"));
        (
            self.has_ended() && !self.has_failed(),
            self.process.activity.is_none(),
            self.has_ended(),
            self.peer_wait(scene).is_none(),
            !has_python(self.process),
            is_shell,
            std::cmp::Reverse(self.process.host.age_ms),
        )
    }

    pub fn communicators(self) -> &'a [Communicator] {
        self.process.activity.as_ref().map_or(&[], |activity| &activity.communicators)
    }

    pub fn has_ended(self) -> bool {
        self.process.host.state == RunState::Ended
    }

    pub fn has_failed(self) -> bool {
        self.process.exit.is_some_and(|exit| exit.how.is_some_and(|how| how != Ending::Status(0)))
    }

    /// How long its longest wait has lasted, whichever thread's it is.
    pub fn waited_ms(self) -> u64 {
        waits_of(self.process).iter().map(|wait| wait.lasted_ms).max().unwrap_or(0)
    }

    /// The longest call that keeps it from going on. A watchdog's polls do not.
    pub fn blocking_wait(self) -> Option<&'a Wait> {
        let runs_the_job = |tid| {
            tid == self.process.host.pid
                || actor_of(self.process, tid).is_some_and(|actor| !actor.thread.python.is_empty())
        };
        let mut waits = waits_of(self.process).iter().filter(|_| !self.has_ended());
        waits.find(|wait| wait.polls == 0 || runs_the_job(wait.tid))
    }

    pub fn peer_wait(self, scene: Scene<'a>) -> Option<PeerWait<'a>> {
        let in_nccl = |wait: &&Wait| {
            matches!(wait.kind, WaitKind::Collective | WaitKind::Creating | WaitKind::Destroying)
        };
        let known = || {
            let thread = main_actor(self.process)?.thread;
            // A loop that passes through the wait keeps calling the driver, or is seen at other lines.
            let stays = !thread.moved || thread.cpu < 0.02;
            scene.hint(thread).filter(|hint| hint.is_for_peers() && stays).map(PeerWait::Known)
        };
        self.blocking_wait().filter(in_nccl).map(PeerWait::Nccl).or_else(known)
    }

    /// The thread that shows where it is.
    pub fn actor(self) -> Option<Actor<'a>> {
        let waiter = self.blocking_wait().and_then(|wait| actor_of(self.process, wait.tid));
        // Autograd's thread has no Python stack, and the main one is in `backward()` meanwhile.
        let main = main_actor(self.process);
        let has_python = |actor: &Actor| !actor.thread.python.is_empty();
        waiter.filter(has_python).or(main.filter(has_python)).or(waiter).or(main)
    }
}

impl PeerWait<'_> {
    pub fn lasted_ms(self, rank: Rank) -> u64 {
        match self {
            Self::Nccl(wait) => wait.lasted_ms,
            Self::Known(_) => rank.process.silent_ms,
        }
    }

    /// It completes "waits for".
    pub fn awaited(self) -> String {
        match self {
            Self::Nccl(wait) => match wait.kind {
                WaitKind::Creating => format!("other ranks to create a communicator, in {}", wait.call),
                WaitKind::Destroying => format!("other ranks to destroy a communicator, in {}", wait.call),
                _ => format!("other ranks to connect, in {}", wait.call),
            },
            Self::Known(hint) => hint.waits_for.clone().unwrap_or_default(),
        }
    }
}
