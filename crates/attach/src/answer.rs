//! What a node answers, and all the answers as one.

use gpuwhy_diagnose::coalesce::distinct;
use gpuwhy_recording::snapshot::{Gap, Process, Snapshot};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub snapshot: Snapshot,
    /// The part of the job's ranks that was started on this node, or 0 if that is unknown.
    pub share: f64,
}

pub fn without_gpu(process: &Process, why: Gap) -> Process {
    let mut process = process.clone();
    process.attached.get_or_insert_default().obstacle = Some(why);
    process
}

/// One snapshot of all nodes. Processes that no launcher has ranked are numbered in order.
pub fn join(answers: Vec<Answer>) -> Snapshot {
    let whole_job = answers.iter().map(|answer| answer.share).sum::<f64>() > 0.9999;
    let mut snapshot = Snapshot::merge(answers.into_iter().map(|answer| answer.snapshot));
    let taken = distinct(snapshot.processes.iter().filter_map(|process| process.rank));
    let mut free = (0..).filter(|rank| taken.binary_search(rank).is_err());
    for process in &mut snapshot.processes {
        process.silent_ms =
            process.silent_ms.max(if process.activity.is_none() { snapshot.stall_ms } else { 0 });
        let Some(attached) = &mut process.attached else { continue };
        (attached.whole_job, attached.unranked) = (whole_job, process.rank.is_none());
        process.rank = process.rank.or_else(|| free.next());
    }
    snapshot
}
