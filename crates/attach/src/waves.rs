//! What rocgdb is asked, whether gpuwhy runs it or is run from inside it.
//!
//! Each question covers all waves, so their number does not add round trips. No setting is left changed.

use std::time::{Duration, Instant};

use gpuwhy_backtraces::Transcript;
use gpuwhy_debugger::Debugger;
use gpuwhy_debugger::rocgdb::{Failure, Rocgdb};
use gpuwhy_diagnose::coalesce::{coalesce, distinct};
use gpuwhy_diagnose::hints::Hints;
use gpuwhy_diagnose::waves::progress;
use gpuwhy_recording::snapshot::{Attached, Gap, GpuProgress, Outcome, Process};

use crate::answer::without_gpu;
use crate::ask::{Ask, why};
use crate::counters;
use crate::request::{CANCEL, Depth, Request};

const WAVES_AT_ONCE: usize = 512;
/// How long the job runs between the two debugger attaches.
const INTERVAL: Duration = Duration::from_millis(300);

fn backtraces(arguments: &str) -> String {
    format!(
        "with width 0 -- thread apply all -ascending -c backtrace -no-filters -frame-info location \
         -entry-values no -frame-arguments {arguments} 128"
    )
}

/// Once the backtraces are in, a failure costs only what was still to come.
pub fn collect(ask: Ask<'_>, depth: Depth, hints: &Hints) -> Result<Process, Failure> {
    let mut answers = ask(&backtraces("scalars"))?;
    let mut transcript = Transcript::of_debugger(&answers);
    if !transcript.has_stacks() {
        let said = answers.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("it printed nothing");
        return Err(Failure::Other(format!(
            "the debugger gave no backtrace: {}",
            said.chars().take(200).collect::<String>()
        )));
    }
    let counters = depth.stats.then(|| counters::read(ask, transcript.host_thread()));
    let mut gap = None;
    if depth.check_lanes {
        gap = add_lanes(ask, &transcript, hints, &mut answers)
            .err()
            .map(|why| Gap::new("the arguments of some lanes", why));
        transcript = Transcript::of_debugger(&answers);
    }
    let mut process = transcript.into_process(hints);
    process.gpu.iter_mut().for_each(|gpu| gpu.gaps.extend(gap.clone()));
    process.attached.get_or_insert_default().counters = counters;
    Ok(process)
}

/// A wave's active lanes are at one address, so only the frame of the call is printed for each.
fn add_lanes(
    ask: Ask<'_>,
    transcript: &Transcript,
    hints: &Hints,
    answers: &mut String,
) -> Result<(), String> {
    for (level, waves) in coalesce(transcript.waves_in_calls(hints), |(_, level)| *level) {
        for waves in waves.chunks(WAVES_AT_ONCE) {
            let ids = waves.iter().map(|(id, _)| *id).collect::<Vec<_>>().join(" ");
            let answer = ask(&format!(
                "with width 0 -- with print frame-arguments scalars -- with print entry-values no -- \
                 thread apply {ids} -c lane apply all -active frame apply level {level} echo"
            ));
            let answer = answer.map_err(|failure| why(&failure, None))?;
            if !answer.contains("AMDGPU Lane") {
                return Err("this debugger does not list lanes".into());
            }
            answers.extend(["\n", &answer]);
        }
    }
    Ok(())
}

/// The process with its waves, and with the debugger's host stacks where it has none of its own.
pub fn read(process: &Process, rocgdb: &Debugger, request: &Request, hints: &Hints) -> Process {
    let (pid, start) = (process.host.pid, Instant::now());
    let deadline = request.rocgdb_timeout.map(|timeout| start + timeout);
    let (mut seen, failure) = match Rocgdb::attach(rocgdb, pid, deadline, &CANCEL) {
        Err(failure) => (None, Some(failure)),
        Ok(mut session) => match collect(&mut |command| session.ask(command), request.depth, hints) {
            Ok(seen) => match missed_gpu(&session, &seen) {
                Some(failure) => (None, Some(failure)),
                None => (Some((seen, packets(&mut session))), None),
            },
            Err(failure) => (so_far(&session, hints).map(|seen| (seen, None)), Some(failure)),
        },
    };
    if let (Some((Process { gpu: Some(first), .. }, packets_before)), None) = (&mut seen, &failure)
        && !first.kernels.is_empty()
    {
        let has_time = request.rocgdb_timeout.is_none_or(|timeout| start.elapsed() < timeout / 2);
        std::thread::sleep(INTERVAL);
        match if has_time { attach_again(rocgdb, pid, deadline, hints) } else { Err(Failure::TimedOut) } {
            Ok((second, packets)) => {
                let found = progress(first, &second.gpu.unwrap_or_default(), hints);
                let has_launched =
                    packets.zip(packets_before.take()).is_some_and(|(now, before)| now != before);
                let found = if has_launched { GpuProgress::Advancing } else { found };
                first.kernels.iter_mut().for_each(|kernel| kernel.progress = found);
            }
            Err(failure) => first.gaps.push(Gap::new("whether the waves move", why(&failure, None))),
        }
    }
    let mut process = match &failure {
        Some(failure) => failed(process, failure, request.rocgdb_timeout, seen.is_some()),
        None => process.clone(),
    };
    seen.into_iter().for_each(|(seen, _)| add(&mut process, seen));
    process
}

fn failed(process: &Process, failure: &Failure, timeout: Option<Duration>, has_some: bool) -> Process {
    let gap = Gap::new(if has_some { "some GPU waves" } else { "GPU waves" }, why(failure, timeout));
    let (outcome, gap) = match failure {
        Failure::Gone => (Outcome::Skipped, gap),
        Failure::TimedOut => (Outcome::TimedOut, gap.fix("raise --timeout or ROCSHMEM_GDB_TIMEOUT")),
        Failure::Denied => (Outcome::Failed, gap.fix(gpuwhy_debugger::AS_ROOT)),
        _ if has_some => (Outcome::Analyzed, gap),
        _ => (Outcome::Failed, gap),
    };
    let mut process = without_gpu(process, gap);
    process.attached.get_or_insert_default().outcome = outcome;
    process
}

/// The waves that a debugger printed before it ran out of time or died.
fn so_far(session: &Rocgdb<'_>, hints: &Hints) -> Option<Process> {
    let transcript = Some(Transcript::of_debugger(&session.unfinished())).filter(Transcript::has_waves)?;
    let mut process = transcript.into_process(hints);
    process.gpu.iter_mut().for_each(|gpu| gpu.partial = true);
    Some(process)
}

fn attach_again(
    rocgdb: &Debugger,
    pid: u32,
    deadline: Option<Instant>,
    hints: &Hints,
) -> Result<(Process, Option<Vec<String>>), Failure> {
    let mut session = Rocgdb::attach(rocgdb, pid, deadline, &CANCEL)?;
    let transcript =
        Some(Transcript::of_debugger(&session.ask(&backtraces("none"))?)).filter(Transcript::has_stacks);
    let transcript = transcript.ok_or_else(|| Failure::Other("the debugger gave no backtrace".into()))?;
    let seen = transcript.into_process(hints);
    match missed_gpu(&session, &seen) {
        Some(failure) => Err(failure),
        None => Ok((seen, packets(&mut session))),
    }
}

/// A debugger that could not get at the GPU shows no waves, although there may be some.
fn missed_gpu(session: &Rocgdb<'_>, seen: &Process) -> Option<Failure> {
    let said = session.complaint.as_ref().filter(|_| seen.gpu.iter().all(|gpu| gpu.kernels.is_empty()))?;
    Some(Failure::Other(format!("rocgdb did not reach the GPU: {said}")))
}

/// The queues' own numbers for the running launches. They tell a new launch from one that looks the same.
fn packets(session: &mut Rocgdb<'_>) -> Option<Vec<String>> {
    let table = session.ask("info dispatches").ok()?;
    Some(distinct(table.split("(PKID ").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0.to_owned()))))
}

fn add(process: &mut Process, seen: Process) {
    let Attached { printed, calls, arguments, counters, .. } = seen.attached.unwrap_or_default();
    let own = process.attached.take().unwrap_or_default();
    process.attached = Some(Attached { printed, calls, arguments, counters, ..own });
    process.gpu = seen.gpu;
    for thread in seen.host.threads {
        match process.host.threads.iter_mut().find(|own| own.tid == thread.tid) {
            Some(own) if own.native.is_empty() => own.native = thread.native,
            Some(_) => {}
            None => process.host.threads.push(thread),
        }
    }
}
