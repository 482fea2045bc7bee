//! `host-wait`: a host callback does not return, and holds up its stream.

use gpuwhy_recording::snapshot::WaitKind;

use super::Finding;
use crate::scene::{Scene, actor_of};
use crate::verdict::{Confidence, Kind, Role};
use crate::words;

pub fn find(scene: Scene) -> Option<Finding> {
    // The thread that waits for the stream can reach `--stall` a moment before the callback does.
    let waits = scene.stalled_waits();
    let (process, callback) = waits.iter().find_map(|(process, _)| {
        let mut own = crate::scene::waits_of(process).iter();
        Some((
            *process,
            own.find(|wait| {
                wait.kind == WaitKind::Callback && wait.lasted_ms >= scene.snapshot.stall_ms / 2
            })?,
        ))
    })?;
    let actor = actor_of(process, callback.tid);
    let place = actor.map_or_else(String::new, |actor| scene.whereabouts(actor.thread));
    let summary = format!("a host callback of {} has not returned: it is{place}", scene.name(process));
    let mut finding =
        Finding::new(Kind::HostWait, Confidence::Certain, summary.trim_end_matches(": it is").into());
    finding.blame(process);
    finding.lasted(waits[0].1.lasted_ms);
    finding.evidence(format!(
        "It has run for {}, and its stream waits for it.",
        words::duration(callback.lasted_ms)
    ));
    if actor.is_some_and(|actor| actor.thread.moved) {
        finding.is_busy("the callback is still working");
    }
    finding.advise("Keep callbacks short, and let them take no lock (the GIL included) that a thread holds while it waits for the GPU.");
    finding.cast(actor, Role::Culprit);
    waits.iter().for_each(|(process, wait)| finding.cast(actor_of(process, wait.tid), Role::Victim));
    Some(finding)
}
