//! Groups host threads by role, call and stack.

use std::collections::HashMap;

use gpuwhy_recording::snapshot::{Frame, Gil};

use crate::coalesce::{coalesce, distinct};
use crate::scene::{Actor, ActorId, Scene, stack_of};
use crate::verdict::{HostGroup, Role};

/// Culprits first, then victims, then the rest. Within a role, small groups come first: the odd one matters.
pub fn host_groups<'a>(scene: Scene<'a>, cast: &[(ActorId, Role)]) -> Vec<HostGroup> {
    let roles: HashMap<_, _> = cast.iter().rev().copied().collect();
    let key = |actor: &Actor<'a>| {
        let syscall = || Some(actor.thread.syscall.as_ref()?.name.as_str());
        let role = roles.get(&actor.id()).copied().unwrap_or(Role::Bystander);
        (role, actor.wait().map(|wait| &*wait.call).or_else(syscall), stack_of(actor.thread))
    };
    let mut groups: Vec<HostGroup> =
        coalesce(scene.actors(), key).into_iter().map(|(key, actors)| group(scene, key, &actors)).collect();
    groups.sort_by_key(|group| (group.role, group.threads));
    groups
}

fn group(scene: Scene, (role, call, frames): (Role, Option<&str>, &[Frame]), actors: &[Actor]) -> HostGroup {
    let first = actors[0].thread;
    let note = |text: &str, holds: fn(&Actor) -> bool| actors.iter().any(holds).then(|| text.to_owned());
    let notes = [
        note("holds the GIL", |actor| actor.thread.gil == Some(Gil::Holds)),
        note("waits for the GIL", |actor| actor.thread.gil == Some(Gil::Waits)),
        note("collects garbage", |actor| actor.thread.collecting),
        first.syscall.as_ref().and_then(|call| Some(format!("on {}", call.file.as_ref()?))),
    ];
    HostGroup {
        ranks: distinct(actors.iter().filter_map(|actor| actor.process.rank)),
        threads: actors.len(),
        call: call.map(Into::into),
        own_frames: frames
            .iter()
            .enumerate()
            .filter(|(_, frame)| scene.is_own(frame))
            .map(|(index, _)| index)
            .collect(),
        frames: frames.to_vec(),
        native_frames: if first.python.is_empty() { Vec::new() } else { first.native.clone() },
        pids: distinct(actors.iter().map(|actor| actor.process.host.pid)),
        thread_name: (actors.len() == 1 && !actors[0].is_main()).then(|| actors[0].name()),
        cpu: (actors.iter().map(|actor| f64::from(actor.thread.cpu)).sum::<f64>() * 100.0).round() / 100.0,
        role,
        notes: notes.into_iter().flatten().collect(),
    }
}
