//! What the watcher's short-lived children share.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, getrlimit};

/// A hidden command of this very executable, even if its file has been replaced or deleted.
pub fn ourselves(hidden: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gpuwhy").arg(hidden).stderr(Stdio::null());
    command
}

/// Unlike a pipe, a file never makes us wait for a child.
pub fn in_memory(bytes: &[u8]) -> io::Result<File> {
    // Writing past the limit would end the launcher with SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < bytes.len() as u64) {
        return Err(io::Error::other("`ulimit -f` is too low"));
    }
    let mut file = File::from(memfd_create("gpuwhy-message", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

/// `None` if it took too long.
pub fn wait_or_kill(mut child: Child, patience: Duration) -> io::Result<Option<ExitStatus>> {
    let deadline = Instant::now() + patience;
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill()?;
    // A child in uninterruptible sleep dies only when it wakes.
    let _ = std::thread::Builder::new().spawn(move || child.wait());
    Ok(None)
}
