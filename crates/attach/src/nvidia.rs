//! A process's warps, on request: through cuda-gdb where that is safe, or from a core dump.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpuwhy_debugger::{SafeToAttach, Signs, cupti_signs, dump};
use gpuwhy_inspect::parallel;
use gpuwhy_inspect::proc::pulse;
use gpuwhy_recording::snapshot::{CoreDump, DumpCause, Gap, Outcome, Process, RunState, Snapshot};

use crate::answer::without_gpu;
use crate::request::{CANCEL, Request};

pub fn read(process: &Process, request: &Request) -> Process {
    let proof = SafeToAttach::prove_from_outside(process, request.assume_no_cupti);
    if let (Ok(_), Some(offer)) = (&proof, &request.offer) {
        return without_gpu(process, offer.clone());
    }
    let (debugger, proof) = match proof.and_then(|proof| Ok((gpuwhy_debugger::find()?, proof))) {
        Ok(ready) => ready,
        Err(gap) => return without_gpu(process, or_dump(gap, process)),
    };
    let (start, timeout) = (Instant::now(), request.timeout.unwrap_or(Duration::MAX));
    let mut sources = |file: &str| gpuwhy_inspect::source_text(file.as_ref());
    match gpuwhy_debugger::read_warps(&debugger, proof, timeout, &CANCEL, &mut sources) {
        Ok(warps) => Process { gpu: Some(warps), ..process.clone() },
        Err(gap) => {
            let mut process = without_gpu(process, or_dump(gap, process));
            process.attached.get_or_insert_default().outcome = match pulse(process.host.pid) {
                _ if start.elapsed() >= timeout => Outcome::TimedOut,
                Some(pulse) if pulse.state != RunState::Ended => Outcome::Failed,
                _ => Outcome::Skipped,
            };
            process
        }
    }
}

fn or_dump(gap: Gap, process: &Process) -> Gap {
    match gap.fix {
        None if can_dump(process).is_ok() => gap.fix("--dump shows the warps, and ends the job"),
        _ => gap,
    }
}

fn can_dump(process: &Process) -> Result<(), Gap> {
    dump::is_armed(process.host.pid)?;
    match cupti_signs(process.host.pid) {
        Signs::Started => {
            Err(Gap::new("a GPU core dump", "a profiler has started CUPTI, which turns dumps off"))
        }
        _ => Ok(()),
    }
}

/// The pids that `--dump` applies to. For the other ranks, it adds a gap.
pub fn to_dump(
    request: &Request,
    snapshot: &mut Snapshot,
    is_nvidias: impl Fn(&Process) -> bool,
) -> Vec<u32> {
    let mut pids = Vec::new();
    for process in snapshot.processes.iter().filter(|process| request.dump && process.attached.is_some()) {
        let armed = if is_nvidias(process) {
            can_dump(process)
        } else {
            Err(Gap::new("a GPU core dump", "the process has no NVIDIA GPU"))
        };
        match armed {
            Ok(()) => pids.push(process.host.pid),
            Err(gap) => snapshot.gaps.push(gap),
        }
    }
    pids
}

/// All at once, because a launcher ends the other ranks when the first has died.
pub fn dump(processes: &[&Process], request: &Request) -> Vec<Process> {
    if CANCEL.load(Relaxed) {
        return Vec::new();
    }
    parallel::map_on(processes.len(), processes, |&process| {
        let path = match dump::trigger(process.host.pid, request.timeout.unwrap_or(Duration::MAX)) {
            Ok(path) => path,
            Err(gap) => return failed(process, gap),
        };
        let core = Some(CoreDump { path: path.display().to_string(), cause: DumpCause::Request });
        match gpuwhy_watcher::read_core_file(&path) {
            Ok(warps) => Process { gpu: Some(warps), core, ..process.clone() },
            Err(error) => Process {
                core,
                ..failed(process, Gap::new(Gap::WARPS, format!("the core dump cannot be read: {error}")))
            },
        }
    })
}

fn failed(process: &Process, why: Gap) -> Process {
    let mut process = without_gpu(process, why);
    process.attached.get_or_insert_default().outcome = Outcome::Failed;
    process
}
