//! The job's GPU core dumps: arming them, asking for them, and keeping them within `--keep`.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpuwhy_debugger::dump;
use gpuwhy_inspect::parallel;
use gpuwhy_recording::Folder;
use gpuwhy_recording::snapshot::{CoreDump, Cupti, DumpCause, Gap, Process, Snapshot};

use crate::warps::{self, worth_reading};
use crate::{Settings, host_name};

const CORES_FOLDER: &str = "cores";
/// A full chip takes 7 s.
const DUMP_DEADLINE: Duration = Duration::from_secs(60);

/// Makes the folders for the dumps that the settings ask for, and gives the job's variables.
pub fn arm_dumps(settings: &mut Settings) -> Result<Vec<(OsString, OsString)>, Gap> {
    // The driver's trigger also turns every fault into an abort, so `--kill-after` alone must not arm it.
    if !std::mem::take(&mut settings.dump_on_fault) {
        return Ok(Vec::new());
    }
    let on_request = settings.kill_after.is_some();
    dump::check_mps()?;
    let cannot_make = |folder: &Path| {
        let folder = folder.display().to_string();
        move |error| Gap::new("a GPU core dump", format!("{folder} cannot be made: {error}"))
    };
    let cores = Path::new(&settings.output).join(CORES_FOLDER);
    Folder::make(settings.output.as_ref(), &[CORES_FOLDER]).map_err(cannot_make(&cores))?;
    if on_request {
        // CUDA fails to start where the FIFO's folder is missing, and the variables may be passed on to another
        // node, container or user. So the folder is one that all of those have. The driver makes FIFOs private.
        let make = |folder: &Path| {
            tempfile::Builder::new().prefix("gpuwhy-dump-").rand_bytes(12).tempfile_in(folder)
        };
        let probe = make("/tmp".as_ref()).or_else(|_| make(&std::env::temp_dir()));
        settings.dump_pipes = Some(probe.map_err(cannot_make("a FIFO in /tmp".as_ref()))?.path().into());
    }
    settings.dump_on_fault = true;
    let mut variables = dump::environment(&cores, settings.dump_pipes.as_deref().map(Path::new));
    // For the black box, which holds a thread whose wait returns while a dump is being written.
    variables.push(("GPUWHY_DUMP_ON_FAULT".into(), "1".into()));
    Ok(variables)
}

/// A process that is killed leaves its FIFO behind.
pub fn remove_pipe(settings: &Settings, pid: u32) {
    settings
        .dump_pipes
        .iter()
        .for_each(|pipes| _ = fs::remove_file(dump::pipe(pipes.as_ref(), &pid.to_string())));
}

pub struct Dumps {
    folder: PathBuf,
    keep: u64,
    /// Those of earlier runs in the same folder, whose pids a container gives out again.
    earlier: Vec<PathBuf>,
    /// This run's, with their sizes, the oldest first.
    kept: VecDeque<(PathBuf, u64)>,
}

impl Dumps {
    pub fn new(settings: &Settings) -> Self {
        let folder = Path::new(&settings.output).join(CORES_FOLDER);
        let earlier = if settings.dump_on_fault { dump::cores(&folder) } else { Vec::new() };
        Self { folder, keep: settings.keep, earlier, kept: VecDeque::new() }
    }

    fn new_cores(&self, pid: u32) -> impl Iterator<Item = PathBuf> {
        let start = format!("{}.{pid}.", host_name());
        dump::cores(&self.folder).into_iter().filter(move |core| {
            let is_known = self.earlier.contains(core) || self.kept.iter().any(|(kept, _)| kept == core);
            !is_known && core.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&start))
        })
    }

    pub fn is_being_written(&self, pid: u32) -> bool {
        let is_fresh = |core: PathBuf| {
            core.metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|at| at.elapsed().unwrap_or_default() < DUMP_DEADLINE)
        };
        self.new_cores(pid).any(is_fresh)
    }

    /// The core that a fault has made this process write, whole or not. Each is returned once.
    pub fn take_new(&mut self, pid: u32, ranks: usize) -> Option<PathBuf> {
        let core = self.new_cores(pid).next()?;
        self.kept.push_back((core.clone(), core.metadata().map_or(0, |file| file.len())));
        // A test suite or a tuner may fault thousands of times. The first core is the one that was explained.
        while self.kept.len() > 2
            && self.kept.iter().map(|(_, bytes)| bytes).sum::<u64>() > self.keep.saturating_mul(ranks as u64)
        {
            self.kept.remove(1).map(|(core, _)| fs::remove_file(core));
        }
        Some(core)
    }
}

/// Reads a core into the snapshot.
pub fn add_core(snapshot: &mut Snapshot, pid: u32, core: PathBuf, cause: DumpCause) {
    if let Some(process) =
        snapshot.processes.iter_mut().rfind(|process| process.node.is_none() && process.host.pid == pid)
    {
        process.core = Some(CoreDump { path: core.display().to_string(), cause });
    }
    warps::add_to(snapshot, pid, &warps::from_core(core));
}

pub fn is_dumpable(process: &Process, attached: &[u32]) -> bool {
    obstacle(process, attached).is_none() && dump::is_armed(process.host.pid).is_ok()
}

pub fn can_dump(snapshot: &Snapshot, attached: &[u32]) -> bool {
    worth_reading(snapshot).into_iter().any(|process| is_dumpable(process, attached))
}

/// Dumps the processes that wait for their GPUs, which ends them. They go at once, because a rank that ends
/// has its launcher kill the others.
pub fn dump_waiters(snapshot: &mut Snapshot, attached: &[u32]) {
    let mut waiters = worth_reading(snapshot);
    let obstacle = |process: &&Process| obstacle(process, attached);
    let gap = waiters.iter().filter(|process| process.gpu.is_none()).find_map(obstacle);
    waiters.retain(|process| obstacle(process).is_none());
    let pids: Vec<u32> = waiters.iter().map(|process| process.host.pid).collect();
    snapshot.gaps.splice(0..0, gap);
    for (pid, core) in parallel::map_on(pids.len(), pids, |pid| (pid, dump::trigger(pid, DUMP_DEADLINE))) {
        match core {
            Ok(core) => add_core(snapshot, pid, core, DumpCause::Request),
            Err(gap) => warps::add_to(snapshot, pid, &Err(gap)),
        }
    }
}

/// Why this process's driver writes no core. `attached` are the processes that a debugger has read.
pub fn obstacle(process: &Process, attached: &[u32]) -> Option<Gap> {
    let why = match process.activity.as_ref()?.cupti {
        Cupti::Started => {
            "the driver writes none once CUPTI has started, as it does for a profiler and for --trace"
        }
        _ if attached.contains(&process.host.pid) => {
            "the driver writes none once a debugger has attached (--gpu-look)"
        }
        _ => return None,
    };
    Some(Gap::new("a GPU core dump", why))
}
