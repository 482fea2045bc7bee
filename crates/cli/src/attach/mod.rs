//! `gpuwhy attach`. `docs/attach.md` is the manual.

mod counters;
mod envelope;
mod inside;
mod launchers;
mod node;
mod nvidia;
mod options;
mod progress;
mod reports;
mod stacks;
mod targets;
mod via;
mod waves;

use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, bail};
use gpuwhy_diagnose::coalesce::distinct;
use gpuwhy_present::words;
use gpuwhy_recording::snapshot::{Outcome, Process, Snapshot};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};

use crate::explain::{self, Case};
use crate::{driver, hints, say};
use node::{Answer, Request};
pub use options::Options;
pub use reports::Facts;

pub const SDK_FILES: &[crate::sdk::File] =
    &[("share", "rocshmem_deadlock.py", include_bytes!("rocshmem_deadlock.py"))];

const INTERRUPTED: u8 = 130;

/// Set by Ctrl-C and its like. Every debugger then detaches.
static CANCEL: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// The hidden commands that `attach` and its script run.
#[derive(clap::Subcommand)]
pub enum Helper {
    #[command(hide = true)]
    AttachStacks,
    #[command(hide = true)]
    AttachNode { run: String, request: String },
    #[command(hide = true, bin_name = "rocshmem-deadlock-analyze")]
    InsideDebugger(inside::Options),
}

pub fn help(command: Helper) -> Result<ExitCode> {
    match command {
        Helper::AttachStacks => stacks::serve(),
        Helper::AttachNode { run, request } => catch_signals().and_then(|()| via::serve(&run, &request)),
        Helper::InsideDebugger(options) => inside::analyse(&options),
    }
    .map(|()| ExitCode::SUCCESS)
}

pub fn attach(options: &Options) -> Result<ExitCode> {
    catch_signals()?;
    let (request, hints) = (Request::of(options), hints::table(options.showing.hints.file.as_ref())?);
    options.directory.as_deref().map(reports::prepare).transpose()?;
    let answers = match options.via {
        Some(launcher) => via::ask_nodes(launcher, &options.launcher, &request),
        None => node::look(&request, true).map(|answer| (vec![answer], Vec::new())),
    };
    if CANCEL.load(Relaxed) {
        say(if options.dump {
            "interrupted"
        } else {
            "interrupted. The debuggers have let go, and the job runs on."
        });
        return Ok(INTERRUPTED.into());
    }
    let (answers, gaps) = answers?;
    let mut snapshot = join(answers);
    if snapshot.processes.is_empty() {
        let name = options.name.as_deref().unwrap_or_default();
        let others =
            gaps.first().map(|gap| format!(" that answered. {}", gpuwhy_present::render::not_seen(gap)));
        let is_pid = name.parse::<u32>().ok().map(|pid| format!("; for a process id, use --pid {pid}"));
        let place = if options.via.is_some() { "any node" } else { "this node" };
        bail!("no process is called {name:?} on {place}{}", others.or(is_pid).unwrap_or_default());
    }
    let outcomes =
        || snapshot.processes.iter().filter_map(|process| Some(process.attached.as_ref()?.outcome));
    let has_failures = !gaps.is_empty() || outcomes().any(|outcome| outcome != Outcome::Analyzed);
    let is_empty = outcomes().all(|outcome| outcome == Outcome::Skipped);
    let is_blind = !snapshot.processes.iter().any(shows_something);
    snapshot.gaps.splice(0..0, gaps);
    options.showing.reports.cull(&mut snapshot.processes, &hints);
    nvidia::drop_needless_offer(&mut snapshot, &hints);
    let folder = reports::write(&snapshot, options, &hints);
    let heading = reports::heading(&snapshot, folder.as_deref(), &hints);
    if is_empty && !options.showing.json {
        crate::print_lines(heading)?;
        bail!("there is no process left to look at");
    }
    let case = Case {
        heading,
        footer: folder
            .iter()
            .map(|folder| format!("More: gpuwhy explain {} --all", gpuwhy_watcher::shell_word(folder)))
            .collect(),
        snapshot,
        ..Case::default()
    };
    let status = explain::show_with(&case, &options.showing, Some(&Facts::of(&case.snapshot, folder)))?;
    Ok(if is_blind || (has_failures && status == ExitCode::SUCCESS) { ExitCode::FAILURE } else { status })
}

fn shows_something(process: &Process) -> bool {
    let has_stack =
        process.host.threads.iter().any(|thread| !(thread.native.is_empty() && thread.python.is_empty()));
    has_stack || process.gpu.is_some() || process.activity.is_some()
}

/// A second signal ends gpuwhy at once. The debuggers still detach, because their input ends.
fn catch_signals() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register_conditional_shutdown(signal, INTERRUPTED.into(), CANCEL.clone())?;
    }
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGUSR1] {
        signal_hook::flag::register(signal, CANCEL.clone())?;
    }
    Ok(())
}

/// One snapshot of all nodes. Processes that no launcher has ranked are numbered in order.
fn join(answers: Vec<Answer>) -> Snapshot {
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

/// "8 processes on 2 nodes"
pub fn extent(snapshot: &Snapshot) -> String {
    let ranks = || snapshot.processes.iter().filter(|process| process.attached.is_some());
    let place = match distinct(ranks().map(|process| process.node.as_ref().unwrap_or(&snapshot.host)))[..] {
        [only] => only.clone(),
        ref nodes => words::count(nodes.len() as u64, "node"),
    };
    format!("{} on {place}", words::count(ranks().count() as u64, "process"))
}

/// What `gpuwhy run` says at its start on a machine with AMD's GPUs.
pub fn notice_on_amd() -> Option<String> {
    let notice = "on AMD GPUs, only host code is watched: gpuwhy run cannot see the GPU's progress yet. If the job \
                  hangs, `gpuwhy attach NAME` reads its waves.";
    (Path::new("/dev/kfd").exists() && !driver::seems_installed()).then(|| notice.to_owned())
}
