//! Reads the job's processes on this node: first their hosts, then all their GPUs at once.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, anyhow};
use gpuwhy_debugger::{Debugger, rocgdb};
use gpuwhy_diagnose::hints::Hints;
use gpuwhy_inspect::parallel;
use gpuwhy_inspect::proc::environment;
use gpuwhy_recording::snapshot::{Attached, Gap, HostProcess, Outcome, Process, RunState, Snapshot};
use gpuwhy_watcher::ask_watcher;

use crate::answer::{Answer, without_gpu};
use crate::request::{CANCEL, Request};
use crate::targets::{self, Family, Gpu};
use crate::{nvidia, progress, stacks, waves};

const MOST_DEBUGGERS: usize = 64;
const WATCHER_PATIENCE: Duration = Duration::from_secs(12);
/// Whoever attaches has waited already, whatever `--stall` was.
const STALL_MS: u64 = 2000;

/// `before_dump` is told how many processes are about to be ended, and may set [`CANCEL`].
pub fn collect(request: &Request, before_dump: impl FnOnce(usize)) -> Result<Answer> {
    let mut hints = Hints::built_in();
    request.hints.as_deref().map(|text| hints.extend(text)).transpose()?;
    let roots = request.name.as_deref().map_or_else(|| request.pids.clone(), targets::by_name);
    let family = Family::of(&roots);
    let rocgdb = if request.no_gpu { None } else { choose_rocgdb(&family)? };
    // A debugger is about to stop the whole job anyway.
    let may_stop = request.offer.is_none() || rocgdb.is_some();
    let mut snapshot = hosts(&family, may_stop);
    let advancing = progress::find(&mut snapshot, request.stall, &hints, || hosts(&family, may_stop));
    let share = mark_ranks(&mut snapshot, &family, &roots, rocgdb.is_some());

    let is_wanted = |process: &&Process| {
        process.attached.as_ref().is_some_and(|attached| attached.outcome == Outcome::Analyzed)
            && !is_calling_driver(process)
    };
    let gpu_of = |process: &Process| family.0.get(&process.host.pid).and_then(|member| member.gpu);
    let dumped = nvidia::to_dump(request, &mut snapshot, |process| gpu_of(process) == Some(Gpu::Nvidia));
    let wanted: Vec<&Process> = snapshot
        .processes
        .iter()
        .filter(is_wanted)
        .filter(|process| !dumped.contains(&process.host.pid))
        .collect();
    let read = parallel::map_on(MOST_DEBUGGERS, &wanted, |&process| match (gpu_of(process), &rocgdb) {
        (None, None) => process.clone(),
        _ if request.no_gpu => without_gpu(process, Gap::new("the GPU", "--no-gpu was given")),
        (Some(Gpu::Nvidia), _) | (_, None) if advancing.contains(&process.host.pid) => process.clone(),
        (Some(Gpu::Nvidia), _) | (_, None) => nvidia::read(process, request),
        (_, Some(rocgdb)) => waves::read(process, rocgdb, request, &hints),
    });
    replace(&mut snapshot, read);
    if !dumped.is_empty() && !CANCEL.load(Relaxed) {
        let processes: Vec<_> =
            snapshot.processes.iter().filter(|process| dumped.contains(&process.host.pid)).collect();
        before_dump(processes.len());
        let read = nvidia::dump(&processes, request);
        replace(&mut snapshot, read);
    }
    Ok(Answer { snapshot, share: if request.name.is_some() { share } else { 0.0 } })
}

fn replace(snapshot: &mut Snapshot, read: Vec<Process>) {
    let mut read: BTreeMap<_, _> = read.into_iter().map(|process| (process.host.pid, process)).collect();
    for process in snapshot.processes.iter_mut().filter(|process| process.attached.is_some()) {
        read.remove(&process.host.pid).into_iter().for_each(|new| *process = new);
    }
}

/// Its black box shows that it is at work, so a debugger could only do harm.
fn is_calling_driver(process: &Process) -> bool {
    let lasts = |ms| ms >= STALL_MS / 2;
    process.activity.as_ref().is_some_and(|calls| {
        !lasts(process.silent_ms) && !calls.waits.iter().any(|wait| lasts(wait.lasted_ms))
    })
}

/// A job with no GPU of either kind gets rocgdb too if there is one, as it does from the scripts.
fn choose_rocgdb(family: &Family) -> Result<Option<Debugger>> {
    let has = |gpu| family.0.values().any(|member| member.gpu == Some(gpu));
    let is_named = std::env::var_os(rocgdb::CHOICE).is_some_and(|name| !name.is_empty());
    match rocgdb::find() {
        _ if has(Gpu::Nvidia) && !has(Gpu::Amd) => Ok(None),
        Ok(rocgdb) => Ok(Some(rocgdb)),
        Err(why) if has(Gpu::Amd) || (is_named && !family.0.is_empty()) => {
            Err(anyhow!("{why}, or add --no-gpu for host stacks alone"))
        }
        Err(_) => Ok(None),
    }
}

/// From each watcher that the processes have, and by a stack sample of our own for the rest.
fn hosts(family: &Family, may_stop: bool) -> Snapshot {
    let variable = gpuwhy_ring::WATCHER_VARIABLE.to_str().unwrap_or_default();
    let watched: BTreeMap<_, _> =
        family.0.keys().filter_map(|&pid| Some((environment(pid, &[variable]).pop()?.1, pid))).collect();
    let asked =
        parallel::map_on(MOST_DEBUGGERS, watched.into_values(), |pid| ask_watcher(pid, WATCHER_PATIENCE));
    let own = Snapshot {
        host: gpuwhy_sampler::host_name(),
        taken_unix_ms: gpuwhy_sampler::unix_ms(),
        stall_ms: STALL_MS,
        ..Snapshot::default()
    };
    let answer = |asked: Result<Snapshot, Gap>| {
        asked.unwrap_or_else(|gap| Snapshot { gaps: vec![gap], ..own.clone() })
    };
    let mut snapshot =
        Snapshot::merge([own.clone()].into_iter().chain(asked.into_iter().flatten().map(answer)));
    // A watcher cannot see where a thread spins outside the driver.
    let is_known =
        |process: &Process| process.activity.is_some() || !family.0.contains_key(&process.host.pid);
    snapshot.processes.retain(is_known);
    let is_new = |pid: &u32| {
        !snapshot
            .processes
            .iter()
            .any(|process| process.host.pid == *pid && process.host.state != RunState::Ended)
    };
    let new: Vec<u32> = family.0.keys().copied().filter(is_new).collect();
    let sample = stacks::sample(&new, may_stop);
    snapshot.gaps.extend(sample.gaps);
    let mut seen: BTreeMap<_, _> = sample.processes.into_iter().map(|host| (host.pid, host)).collect();
    for pid in new {
        let host = seen.remove(&pid).unwrap_or_else(|| HostProcess {
            pid,
            parent: family.0[&pid].parent,
            ..HostProcess::default()
        });
        snapshot.processes.push(Process::default().with_host(host));
    }
    snapshot
}

/// Gives each rank its `attached`, and its workers its number. Returns this node's share of the job.
fn mark_ranks(snapshot: &mut Snapshot, family: &Family, roots: &[u32], has_rocgdb: bool) -> f64 {
    let ranks = family
        .ranks(|pid| snapshot.processes.iter().any(|process| process.host.pid == pid && process.host.forked));
    let number = |pid: u32| Some(family.0.get(&pid)?.launched?.rank);
    let mut share = 0.0;
    for process in snapshot.processes.iter_mut().filter(|process| family.0.contains_key(&process.host.pid)) {
        let pid = process.host.pid;
        let has_ended = process.host.state == RunState::Ended || gpuwhy_inspect::proc::pulse(pid).is_none();
        if process.activity.is_none() {
            process.rank = [pid]
                .into_iter()
                .chain(family.ancestors(pid))
                .find(|pid| ranks.contains(pid))
                .and_then(number);
        }
        if ranks.contains(&pid) || process.activity.is_some() {
            let size = process.rank.and_then(|rank| targets::size_of_job(pid, rank));
            share = size.map_or(share, |(_, share)| share);
            process.attached = Some(Attached {
                rocgdb: has_rocgdb && family.0[&pid].gpu != Some(Gpu::Nvidia),
                outcome: if has_ended { Outcome::Skipped } else { Outcome::Analyzed },
                world_size: size.map(|(size, _)| size),
                ..Attached::default()
            });
        }
    }
    let gone = roots.iter().filter(|pid| !family.0.contains_key(pid)).map(|&pid| Process {
        host: HostProcess { pid, state: RunState::Ended, ..HostProcess::default() },
        attached: Some(Attached { rocgdb: has_rocgdb, outcome: Outcome::Skipped, ..Attached::default() }),
        ..Process::default()
    });
    snapshot.processes.extend(gone);
    share
}
