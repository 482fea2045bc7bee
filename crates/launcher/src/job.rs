//! Starting the job.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::time::Duration;

use crate::sys::channel::{Channel, Received};
use crate::sys::{inherited, process};

/// The command to run.
#[derive(Clone, Debug)]
pub struct Job {
    /// Looked up in `PATH` unless it has a slash.
    pub program: OsString,
    pub args: Vec<OsString>,
    /// Set on top of the launcher's environment.
    pub env: Vec<(OsString, OsString)>,
}

impl Job {
    /// Forks the job's process, which waits for a message on the channel before it does anything.
    /// The channel then closes if the `exec` worked, and carries the error number if not.
    pub(crate) fn fork(&self) -> io::Result<(i32, Channel)> {
        let (ours, theirs) = Channel::pair()?;
        let pid = process::fork(|| {
            if let Received::Words(_) = theirs.receive(Duration::MAX) {
                inherited::restore();
                let Err(error) = process::exec(&self.program, &self.args, &self.env);
                theirs.send(&[error.raw_os_error().unwrap_or(libc::EINVAL)]);
            }
            1
        })?;
        Ok((pid, ours))
    }

    /// Becomes the job, where there is no room for another process.
    pub fn replace_launcher(&self) -> ! {
        inherited::restore();
        let Err(error) = process::exec(&self.program, &self.args, &self.env);
        process::exit(self.report(&error))
    }

    /// Says why the job did not start, and returns the exit code that a shell would give.
    pub(crate) fn report(&self, error: &io::Error) -> i32 {
        let path = Path::new(&self.program);
        let has_slash = self.program.as_encoded_bytes().contains(&b'/');
        let (code, why) = match error.raw_os_error() {
            Some(libc::ENOENT) if !has_slash => (127, "command not found".into()),
            Some(libc::ENOENT) if path.exists() => (127, "its interpreter or loader does not exist".into()),
            Some(libc::ENOENT) => (127, "no such file".into()),
            Some(libc::EACCES) if has_slash && path.is_dir() => (126, "it is a directory".into()),
            Some(libc::EACCES) => (126, "no permission to execute it".into()),
            _ => (126, error.to_string()),
        };
        crate::say(format_args!("cannot run {:?}: {why}", self.program));
        code
    }
}
