//! Groups host threads by role, call and stack.

use foldhash::HashMap;
use gpuwhy_diagnose::coalesce::{coalesce, distinct};
use gpuwhy_diagnose::job::{Job, ThreadRef, stack_of};
use gpuwhy_recording::snapshot::{Frame, Gil};

use crate::names;
use crate::verdict::{HostGroup, Role};

/// Culprits first, then victims, then the rest. Within a role the user's own code leads, and then small groups do:
/// the odd one matters.
pub fn groups<'a>(job: &Job<'a>, roles: &[(ThreadRef, Role)]) -> Vec<HostGroup> {
    let roles: HashMap<_, _> = roles.iter().rev().map(|(one, role)| (job.thread_id(*one), *role)).collect();
    let key = |one: &ThreadRef<'a>| {
        let syscall = || Some(one.thread.syscall.as_ref()?.name.as_str());
        let role = roles.get(&job.thread_id(*one)).copied().unwrap_or(Role::Bystander);
        (role, one.wait().map(|wait| &*wait.call).or_else(syscall), stack_of(one.thread))
    };
    let mut groups: Vec<HostGroup> =
        coalesce(job.threads(), key).into_iter().map(|(key, threads)| group(job, key, &threads)).collect();
    groups.sort_by_key(|group| {
        (group.role, group.role != Role::Bystander && group.own_frames.is_empty(), group.threads)
    });
    groups
}

fn group(
    job: &Job,
    (role, call, frames): (Role, Option<&str>, &[Frame]),
    threads: &[ThreadRef],
) -> HostGroup {
    let first = threads[0].thread;
    let note = |text: &str, holds: fn(&ThreadRef) -> bool| threads.iter().any(holds).then(|| text.to_owned());
    let notes = [
        note("holds the GIL", |one| one.thread.gil == Some(Gil::Holds)),
        note("waits for the GIL", |one| one.thread.gil == Some(Gil::Waits)),
        note("collects garbage", |one| one.thread.collecting),
        first.syscall.as_ref().and_then(|call| Some(format!("on {}", call.file.as_ref()?))),
    ];
    HostGroup {
        ranks: distinct(threads.iter().filter_map(|one| one.process.rank)),
        threads: threads.len(),
        call: call.map(Into::into),
        own_frames: frames
            .iter()
            .enumerate()
            .take(job.marks(threads[0]).depth)
            .filter(|(_, frame)| job.is_own(frame))
            .map(|(index, _)| index)
            .collect(),
        frames: frames.to_vec(),
        native_frames: if first.python.is_empty() { Vec::new() } else { first.native.clone() },
        pids: distinct(threads.iter().map(|one| one.process.host.pid)),
        thread_name: (threads.len() == 1 && !threads[0].is_main()).then(|| names::thread(threads[0])),
        cpu: (threads.iter().map(|one| f64::from(one.thread.cpu)).sum::<f64>() * 100.0).round() / 100.0,
        role,
        notes: notes.into_iter().flatten().collect(),
    }
}
