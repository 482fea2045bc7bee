//! `paused`: someone stopped a process on purpose, so whatever waits for it is not hung.

use gpuwhy_recording::snapshot::{Process, RunState};

use super::Finding;
use crate::hints::HintRole;
use crate::scene::{Scene, actors_of, main_actor};
use crate::verdict::{Confidence, Kind, Role};

pub fn find(scene: Scene) -> Option<Finding> {
    // A stopped helper that never used the GPU does not explain a wait for the GPU.
    let gpu_is_awaited = !scene.stalled_waits().is_empty();
    let matters = |process: &&Process| process.activity.is_some() || !gpu_is_awaited;
    scene.processes().filter(matters).find_map(|process| {
        let at_prompt = actors_of(process).find(|actor| scene.has_role(actor.thread, HintRole::Paused));
        let (how, advice) = match (process.host.state, at_prompt) {
            (RunState::Stopped, _) => {
                ("is stopped by a signal", format!("Continue it with `kill -CONT {}`.", process.host.pid))
            }
            (RunState::Traced, _) => {
                ("is stopped by a debugger", "Continue or detach in the debugger.".into())
            }
            (_, Some(_)) => ("is at a debugger's prompt", "Type `continue` at the prompt.".into()),
            _ => return None,
        };
        let actor = at_prompt.or_else(|| main_actor(process));
        let place = actor.map_or_else(String::new, |actor| scene.whereabouts(actor.thread));
        let mut finding =
            Finding::new(Kind::Paused, Confidence::Certain, format!("{} {how}{place}", scene.name(process)));
        finding.cast(actor, Role::Culprit);
        finding.advise(&advice);
        Some(finding)
    })
}
