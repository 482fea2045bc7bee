use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

pub const TESTBED: &str = env!("CARGO_BIN_EXE_launcher-testbed");
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn alone(words: &[impl AsRef<OsStr>]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env("TESTBED_WATCHER", "quiet");
    // A test runner started in the background has some signals ignored.
    before_exec(&mut command, || (1..32).for_each(|signal| set_disposition(signal, libc::SIG_DFL)));
    command
}

pub fn launched(words: &[impl AsRef<OsStr>]) -> Command {
    let mut command = alone(&[TESTBED, "run"]);
    command.args(words);
    command
}

/// `prepare` must only make system calls.
pub fn before_exec(command: &mut Command, prepare: impl Fn() + Send + Sync + 'static) {
    // SAFETY: every caller keeps to the rule above.
    unsafe {
        command.pre_exec(move || {
            prepare();
            Ok(())
        })
    };
}

pub fn set_disposition(signal: i32, disposition: libc::sighandler_t) {
    // SAFETY: the tests pass only SIG_DFL and SIG_IGN.
    unsafe { libc::signal(signal, disposition) };
}

pub fn kill(target: i32, signal: i32) {
    // SAFETY: takes no pointer.
    assert_eq!(unsafe { libc::kill(target, signal) }, 0, "signal {signal} to {target}");
}

/// For what no pipe can announce, such as another process's state.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn proc_file(pid: i32, name: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default()
}

pub fn status_field(pid: i32, name: &str) -> String {
    let status = proc_file(pid, "status");
    status.lines().find_map(|line| line.strip_prefix(&format!("{name}:\t"))).unwrap_or_default().into()
}

pub fn is_stopped(pid: i32) -> bool {
    status_field(pid, "State").starts_with('T')
}

pub fn is_dead(pid: i32) -> bool {
    matches!(status_field(pid, "State").chars().next(), None | Some('Z'))
}

pub fn children(pid: i32) -> Vec<i32> {
    let list = proc_file(pid, &format!("task/{pid}/children"));
    list.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

pub fn witness_of(launcher: i32) -> i32 {
    let is_witness = |&pid: &i32| {
        proc_file(pid, "comm") == "signal-witness\n"
            && proc_file(pid, "cmdline").starts_with("signal-witness")
    };
    let mut witness = None;
    eventually(|| {
        witness = children(launcher).into_iter().find(is_witness);
        witness.is_some()
    });
    witness.unwrap()
}

pub fn descriptors(pid: i32) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    let targets = entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.map(|target| target.display().to_string()).collect()
}

/// A pipe, socket or terminal that fails the test instead of hanging it.
pub struct Stream(pub File);

impl Stream {
    pub fn new(fd: impl Into<OwnedFd>) -> Self {
        Self(fd.into().into())
    }

    /// What comes before `end`, or before the stream closes if `end` is empty.
    #[track_caller]
    pub fn until(&mut self, end: &str) -> String {
        let mut text = Vec::new();
        while end.is_empty() || !text.ends_with(end.as_bytes()) {
            let mut poll = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: the pointer is to one `pollfd`.
            let ready = unsafe { libc::poll(&mut poll, 1, PATIENCE.as_millis() as i32) };
            assert_eq!(ready, 1, "no {end:?} after {:?}", String::from_utf8_lossy(&text));
            let mut byte = [0];
            if self.0.read(&mut byte).unwrap_or(0) == 0 {
                assert!(end.is_empty(), "closed with no {end:?} after {:?}", String::from_utf8_lossy(&text));
                break;
            }
            text.extend(byte);
        }
        String::from_utf8_lossy(&text[..text.len() - end.len()]).into()
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        self.until("\n")
    }

    #[track_caller]
    pub fn rest(&mut self) -> String {
        self.until("")
    }

    pub fn write(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn ask(&mut self, order: &str) -> String {
        self.write(&format!("{order}\n"));
        self.line()
    }
}

/// A command in a process group of its own, which is killed on drop.
pub struct Running {
    child: Child,
    pub pid: i32,
    pub stdout: Stream,
    pub stderr: Stream,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let stdout = Stream::new(child.stdout.take().unwrap());
        let stderr = Stream::new(child.stderr.take().unwrap());
        Self { pid: child.id() as i32, child, stdout, stderr }
    }

    /// With a watcher that does only what it is asked, and exits when its stream is dropped.
    pub fn watched(mut command: Command) -> (Self, Stream) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("watcher");
        let listener = UnixListener::bind(&path).unwrap();
        command.env("TESTBED_WATCHER", path);
        (Self::start(command), Stream::new(listener.accept().unwrap().0))
    }

    /// The job's first line, which is its pid.
    #[track_caller]
    pub fn job(&mut self) -> i32 {
        self.stdout.line().parse().unwrap()
    }

    pub fn witness(&self) -> i32 {
        witness_of(self.pid)
    }

    /// Checks that a `listen` job gets these signals and no more. The launcher works in order, so a
    /// repeat would come before a marker sent afterwards.
    #[track_caller]
    pub fn expect_signals(&mut self, signals: &[i32]) {
        for signal in signals {
            assert_eq!(self.stdout.line(), format!("signal {signal}"));
        }
        kill(self.pid, libc::SIGRTMAX());
        assert_eq!(self.stdout.line(), format!("signal {}", libc::SIGRTMAX()));
    }

    pub fn stdin(&mut self) -> Stream {
        Stream::new(self.child.stdin.take().unwrap())
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually(|| self.has_ended());
        self.child.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_ended() {
            kill(-self.pid, libc::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
