//! Reads warps, from a debugger or a core dump, in a short-lived process: cubins can be hundreds of megabytes.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use gpuwhy_debugger::SafeToAttach;
use gpuwhy_diagnose::verdict::{Kind, Verdict};
use gpuwhy_recording::snapshot::{Gap, GpuLook, Process, RunState, Snapshot};
use serde::{Deserialize, Serialize};

use crate::child::{in_memory, ourselves};
use crate::read_core_file;

const DEBUGGER_DEADLINE: Duration = Duration::from_secs(90);

pub type Warps = Result<GpuLook, Gap>;

#[derive(Serialize, Deserialize)]
enum Source {
    Live(Box<Process>),
    Core(std::ffi::OsString),
}

pub fn gpu_is_suspect(verdict: &Verdict) -> bool {
    matches!(verdict.kind, Kind::GpuWait | Kind::GridNotResident | Kind::DriverWait | Kind::Unknown)
}

/// At most two: the process that has waited longest, and one that waits for something else if there is one.
pub fn worth_reading(snapshot: &Snapshot) -> Vec<&Process> {
    let live = snapshot.processes.iter().filter(|process| process.host.state != RunState::Ended);
    let mut waiting: Vec<_> =
        live.filter_map(|process| Some((process, process.activity.as_ref()?.waits.first()?))).collect();
    waiting.retain(|(_, wait)| wait.lasted_ms >= snapshot.stall_ms / 2);
    waiting.sort_by_key(|(_, wait)| std::cmp::Reverse(wait.lasted_ms));
    if let [(_, longest), others @ ..] = &mut waiting[..] {
        let oldest = |wait: &gpuwhy_recording::snapshot::Wait| {
            wait.behind.work.first().map(|work| work.kernel.clone())
        };
        others.sort_by_key(|(_, wait)| oldest(wait) == oldest(longest));
    }
    waiting.into_iter().map(|(process, _)| process).take(2).collect()
}

/// Why a debugger cannot read this process, as far as that is known without trying.
pub fn obstacle(process: &Process) -> Option<Gap> {
    SafeToAttach::prove(process).and_then(|_| gpuwhy_debugger::find()).err()
}

pub fn add_to(snapshot: &mut Snapshot, pid: u32, warps: &Warps) {
    match (warps, snapshot.processes.iter_mut().rfind(|process| process.host.pid == pid)) {
        (Ok(look), Some(process)) => process.gpu = Some(look.clone()),
        (Err(gap), _) if !snapshot.gaps.contains(gap) => snapshot.gaps.insert(0, gap.clone()),
        _ => {}
    }
}

pub fn from_core(path: PathBuf) -> Warps {
    ask(&Source::Core(path.into()), &AtomicBool::new(false))
}

/// Debuggers at work, one for each process. Dropping this calls them off.
pub struct LiveLook {
    readers: Vec<(u32, JoinHandle<Warps>)>,
    cancel: Arc<AtomicBool>,
}

impl LiveLook {
    pub fn start(processes: Vec<&Process>) -> Self {
        let cancel = Arc::<AtomicBool>::default();
        let reader = |process: &Process| {
            let (source, cancel) = (Source::Live(Box::new(process.clone())), cancel.clone());
            (process.host.pid, thread::spawn(move || ask(&source, &cancel)))
        };
        Self { readers: processes.into_iter().map(reader).collect(), cancel }
    }

    pub fn reads(&self, pid: u32) -> bool {
        self.readers.iter().any(|(read, _)| *read == pid)
    }

    pub fn call_off(&self) {
        self.cancel.store(true, Relaxed);
    }

    pub fn is_over(&self) -> bool {
        self.readers.iter().all(|(_, reader)| reader.is_finished())
    }

    /// Waits until every debugger has detached.
    pub fn results(mut self) -> Vec<(u32, Warps)> {
        self.readers.drain(..).filter_map(|(pid, reader)| Some((pid, reader.join().ok()?))).collect()
    }
}

impl Drop for LiveLook {
    fn drop(&mut self) {
        self.call_off();
    }
}

/// The reader is never killed, because it must detach. The end of its input tells it to.
fn ask(source: &Source, cancel: &AtomicBool) -> Warps {
    let run = || {
        let mut answer = in_memory(&[])?;
        let mut reader = ourselves("warps").stdin(Stdio::piped()).stdout(answer.try_clone()?).spawn()?;
        let question = serde_json::to_string(source)? + "\n";
        // If the reader has died, its status says more than the broken pipe.
        let mut input = reader.stdin.take().filter(|mut input| input.write_all(question.as_bytes()).is_ok());
        let status = loop {
            match reader.try_wait()? {
                Some(status) => break status,
                None => thread::sleep(Duration::from_millis(10)),
            }
            input = input.filter(|_| !cancel.load(Relaxed));
        };
        if !status.success() {
            return Err(io::Error::other(format!("the process that reads them failed ({status})")));
        }
        answer.rewind()?;
        Ok(serde_json::from_reader(BufReader::new(answer))?)
    };
    run().unwrap_or_else(|error| Err(Gap::new("GPU warps", error.to_string())))
}

/// The other end: the hidden command `gpuwhy warps`.
pub fn serve_warps() -> io::Result<()> {
    static CANCEL: AtomicBool = AtomicBool::new(false);
    let mut question = String::new();
    io::stdin().lock().read_line(&mut question)?;
    thread::spawn(|| {
        let _ = io::stdin().read_to_end(&mut Vec::new());
        CANCEL.store(true, Relaxed);
    });
    let warps: Warps = match serde_json::from_str(&question)? {
        Source::Core(path) => read_core_file(path.as_ref())
            .map_err(|error| Gap::new("GPU warps", format!("{} cannot be read: {error}", path.display()))),
        Source::Live(process) => SafeToAttach::prove(&process).and_then(|proof| {
            let mut sources = |file: &str| gpuwhy_inspect::source_text(file.as_ref());
            gpuwhy_debugger::look(&gpuwhy_debugger::find()?, proof, DEBUGGER_DEADLINE, &CANCEL, &mut sources)
        }),
    };
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut out, &warps)?;
    out.flush()
}
