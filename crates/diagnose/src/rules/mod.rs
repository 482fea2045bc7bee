//! The diagnoses, one to a file. The first rule that recognises the scene gives the verdict.

mod attached;
mod callback;
mod deadlock;
mod driver_call;
mod fault;
mod known_wait;
mod lazy_load;
pub(crate) mod node;
mod paused;
mod quiet;
mod ranks;
mod warps;

pub use ranks::is_teardown;

use crate::scene::{Actor, ActorId, Scene};
use crate::verdict::{Confidence, Kind, Role, Verdict};
use crate::words;
use gpuwhy_recording::snapshot::{Ending, Process};

const RULES: [fn(Scene) -> Option<Finding>; 8] = [
    fault::find,
    paused::find,
    ranks::find,
    deadlock::find,
    callback::find,
    lazy_load::find,
    driver_call::find,
    known_wait::find,
];

pub fn find(scene: Scene) -> Finding {
    let from_host = RULES.iter().find_map(|rule| rule(scene)).unwrap_or_else(|| quiet::describe(scene));
    node::refine(scene, attached::refine(scene, warps::refine(scene, from_host)))
}

/// SIGHUP, SIGINT or SIGTERM, directly or as a shell passes it on.
fn was_asked_to_end(ending: Ending) -> bool {
    [1, 2, 15].iter().any(|signal| [Ending::Signal(*signal), Ending::Status(128 + signal)].contains(&ending))
}

/// A verdict so far, and the threads that have a part in it.
pub struct Finding {
    pub verdict: Verdict,
    pub cast: Vec<(ActorId, Role)>,
}

impl Finding {
    fn new(kind: Kind, confidence: Confidence, summary: String) -> Self {
        Self { verdict: Verdict::new(kind, confidence, words::capitalised(&summary)), cast: Vec::new() }
    }

    fn blame(&mut self, process: &Process) {
        self.verdict.culprits.extend(process.rank);
    }

    /// A thread keeps the first role that it is given.
    fn cast(&mut self, actor: Option<Actor>, role: Role) {
        self.cast.extend(actor.map(|actor| (actor.id(), role)));
    }

    fn evidence(&mut self, sentence: String) {
        self.verdict.evidence.push(words::capitalised(&sentence));
    }

    fn advise(&mut self, sentence: &str) {
        self.verdict.next_steps.push(sentence.to_owned());
    }

    fn lasted(&mut self, ms: u64) {
        self.verdict.stall_seconds = Some(ms as f64 / 1000.0);
    }

    fn is_busy(&mut self, doing: &str) {
        self.verdict.busy = true;
        self.verdict.evidence.insert(0, format!("It is busy, not deadlocked: {doing}."));
    }
}
