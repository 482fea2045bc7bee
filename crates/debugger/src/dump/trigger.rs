//! Asks a process's driver for a core dump.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use gpuwhy_recording::snapshot::Gap;
use rustix::fs::{Mode, OFlags, open};

use super::files::{entries, is_complete};
use super::{FILE, ON_REQUEST, PIPE, no_dump, under_mps};
use crate::freeze::has_ended;
use crate::{check_environment, mps, variable_of};

const NOT_LISTENING: &str =
    "the driver is not listening for a request: CUDA has not started, or CUPTI has turned dumps off";
/// Where the driver puts them unless it is told otherwise, in the working folder.
const USUAL_PIPE: &str = "corepipe_%h_%p";
const USUAL_FILE: &str = "core_%t_%h_%p.nvcudmp";
const TICK: Duration = Duration::from_millis(20);

/// Whether a request would be heard. It does not make one.
pub fn is_armed(pid: u32) -> Result<(), Gap> {
    check_environment(pid).map_err(no_dump)?;
    if variable_of(pid, ON_REQUEST).is_none_or(|value| value == "0") {
        let fix =
            format!("start the job with {ON_REQUEST}=1, or with gpuwhy run --dump-on-fault --kill-after");
        return Err(no_dump("dumps were not armed when the process started").fix(fix));
    }
    if mps::serves(pid) {
        return Err(under_mps());
    }
    Template::of(pid, FILE)?;
    let is_fifo = |pipe: &PathBuf| pipe.metadata().is_ok_and(|pipe| pipe.file_type().is_fifo());
    Template::of(pid, PIPE)?.matches().iter().any(is_fifo).then_some(()).ok_or_else(|| no_dump(NOT_LISTENING))
}

/// Makes the process write a GPU core dump, which ends it, and waits until the file is complete.
pub fn trigger(pid: u32, deadline: Duration) -> Result<PathBuf, Gap> {
    let start = Instant::now();
    let ended = || has_ended(pid);
    if ended() {
        return Err(no_dump("the process has ended"));
    }
    check_environment(pid).map_err(no_dump)?;
    if mps::serves(pid) {
        return Err(under_mps());
    }
    let (pipe, file) = (Template::of(pid, PIPE)?, Template::of(pid, FILE)?);
    let written =
        |path: &Path| path.metadata().ok().map(|file| (file.mtime(), file.mtime_nsec(), file.len()));
    let before: Vec<_> = file.matches().into_iter().map(|path| (written(&path), path)).collect();
    if !pipe.matches().iter().any(|pipe| request(pipe)) {
        return Err(no_dump(NOT_LISTENING));
    }
    loop {
        let ended = ended();
        let mut new = file.matches();
        new.retain(|path| !before.contains(&(written(path), path.clone())));
        // The end of a compressed core cannot be told, and a cut one still has its uses.
        if let Some(core) = new.into_iter().find(|path| ended || is_complete(path)) {
            return Ok(core);
        }
        if ended {
            return Err(no_dump(format!(
                "the process ended without writing one to {}",
                file.folder.display()
            )));
        }
        if start.elapsed() >= deadline {
            return Err(no_dump(format!(
                "the driver did not finish it within {deadline:?}; it writes none once a debugger has attached"
            )));
        }
        thread::sleep(TICK);
    }
}

fn request(pipe: &Path) -> bool {
    pipe.metadata().is_ok_and(|pipe| pipe.file_type().is_fifo())
        && open(pipe, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
            .is_ok_and(|pipe| rustix::io::write(pipe, b"1").is_ok())
}

/// A path in the driver's notation: `%h` is the host, `%p` the process and `%t` the time in seconds.
struct Template {
    folder: PathBuf,
    /// Only `%t` is left.
    name: String,
}

impl Template {
    fn of(pid: u32, variable: &str) -> Result<Self, Gap> {
        let usual = if variable == PIPE { USUAL_PIPE } else { USUAL_FILE };
        let usual = || variable_of(pid, ON_REQUEST).map(|_| usual.to_owned());
        let template = variable_of(pid, variable).or_else(usual).ok_or_else(|| {
            no_dump(format!("the process was started without {variable}")).fix(
                "start the job with gpuwhy run --dump-on-fault --kill-after, and let its launcher pass CUDA_* variables on",
            )
        })?;
        if template.starts_with('|') {
            return Err(no_dump(format!("{variable} sends it to a program")).fix(format!("unset {variable}")));
        }
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        // The link to the working folder goes when the process ends.
        let folder = std::fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
        let path = folder.join(template.replace("%p", &pid.to_string()).replace("%h", &host));
        Ok(Self {
            folder: path.parent().unwrap_or(&path).to_owned(),
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        })
    }

    fn matches(&self) -> Vec<PathBuf> {
        let mut paths = entries(&self.folder);
        paths.retain(|path| path.file_name().is_some_and(|name| fits(&self.name, &name.to_string_lossy())));
        paths
    }
}

fn fits(template: &str, name: &str) -> bool {
    let Some((before, after)) = template.split_once("%t") else { return template == name };
    let Some(rest) = name.strip_prefix(before) else { return false };
    (1..=rest.bytes().take_while(u8::is_ascii_digit).count()).any(|digits| fits(after, &rest[digits..]))
}
