//! Starts a debugger that attaches at once, and that detaches when its input ends.
//!
//! The end of input is how every session ends, also one whose caller is killed. But cuda-gdb must get no
//! input at all while it attaches: release 13.2 then reads it from within `attach`, can run that command a
//! second time, and kills the job. So `attach` is an argument, and a small process, the keeper, holds the
//! input open until the debugger says that it is past that command.
//!
//! The debugger speaks its command line. With `--interpreter=mi`, release 13.0 crashes while it attaches,
//! and takes the job with it.

use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::{env, io, thread};

use crate::{Debugger, sys, variable_of};

/// Ends each reply. It is longer than a thread's name, which the job chooses and gdb prints as it is.
pub const END: &str = "gpuwhy-end-of-reply";

const SETTINGS: &[&str] = &[
    "set prompt",
    "set auto-load off",
    "set debuginfod enabled off",
    "set exec-file-mismatch off",
    "set confirm off",
    "set editing off",
    "set width 0",
    "set height 0",
    "set print thread-events off",
    "set print frame-info location",
    // SIGINT and SIGURG are missing because cuda-gdb sends them to the job itself.
    "handle SIGHUP SIGQUIT SIGTERM SIGUSR1 SIGUSR2 SIGPIPE SIGXCPU SIGXFSZ SIGPWR SIGCONT nostop noprint pass",
];

pub const CUDA_GDB: &[&str] = &[
    "set debug-file-directory",
    // cuda-gdb loads the driver's symbols regardless. --readnever would crash it.
    "set auto-solib-add off",
    "set print frame-arguments none",
];

/// Reads the debugger's pid, and holds its own output open until the debugger writes an empty line. An attach
/// that fails leaves release 13.2 asleep with the job stopped: it gives up after five seconds, but only if a
/// signal wakes it.
const KEEPER: &str = r#"read pid; [ -n "$pid" ] || exit
(sleep 5; while kill -s CHLD "$pid" && sleep 1; do :; done) >/dev/null &
read line; kill 0"#;

/// It gives two replies unasked: one just before it stops the process, and one once it has attached.
pub struct Launched {
    pub child: Child,
    // Sockets, because writing to a pipe whose reader has crashed raises SIGPIPE.
    pub input: UnixStream,
    pub output: UnixStream,
}

pub fn launch(debugger: &Debugger, pid: u32, settings: &[&str]) -> io::Result<Launched> {
    let (input, its_input) = UnixStream::pair()?;
    let (output, its_output) = UnixStream::pair()?;
    let (opened, gate) = io::pipe()?;
    let mut keeper = Command::new("/bin/sh");
    keeper.args(["-c", KEEPER, "gpuwhy-keeper"]).env_remove("LD_PRELOAD").stderr(Stdio::null());
    keeper.stdin(opened).stdout(OwnedFd::from(input.try_clone()?));
    sys::shield(&mut keeper, None);
    reap_later(keeper.spawn()?);
    let commands = [
        format!("file /proc/{pid}/exe"),
        format!("echo \\n{END}\\n"),
        format!("attach {pid}"),
        format!("dump binary value /proc/self/fd/{} (char) 10", gate.as_raw_fd()),
        format!("echo \\n{END}\\n"),
    ];
    let mut command = Command::new(debugger.path());
    command.args(["-nx", "-q"]).args(SETTINGS.iter().chain(settings).flat_map(|setting| ["-iex", setting]));
    command.args(commands.iter().flat_map(|command| ["-ex", command]));
    command.stdin(OwnedFd::from(its_input));
    command.stderr(OwnedFd::from(its_output.try_clone()?)).stdout(OwnedFd::from(its_output));
    let dumps =
        env::vars_os().map(|(name, _)| name).filter(|name| name.to_string_lossy().contains("COREDUMP"));
    let others = ["LD_PRELOAD", "DEBUGINFOD_URLS", "PYTHONHOME", "PYTHONPATH", "TMPDIR"].map(Into::into);
    for name in dumps.chain(others) {
        command.env_remove(name);
    }
    // The debugger and the driver meet at FIFOs there.
    command.envs(variable_of(pid, "TMPDIR").map(|folder| ("TMPDIR", folder))).env("LC_ALL", "C");
    sys::shield(&mut command, Some(gate.as_raw_fd()));
    let child = command.spawn()?;
    // `keeper` still holds the other end, so this raises no SIGPIPE.
    let _ = (&gate).write_all(format!("{}\n", child.id()).as_bytes());
    Ok(Launched { child, input, output })
}

pub fn reap_later(mut child: Child) {
    let _ = thread::Builder::new().spawn(move || child.wait());
}
