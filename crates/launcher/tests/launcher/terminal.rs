//! An interactive bash on a real pseudo-terminal. Each story is played alone and under the launcher.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};

use crate::support::*;

const PROMPT: &str = "ready> ";

struct Terminal {
    leader: Child,
    screen: Stream,
}

impl Terminal {
    fn start(mut command: Command) -> Self {
        let master =
            File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx").unwrap();
        // SAFETY: neither call takes a pointer, and nothing else owns the new descriptor.
        let slave = unsafe {
            libc::unlockpt(master.as_raw_fd());
            let fd = libc::ioctl(
                master.as_raw_fd(),
                libc::TIOCGPTPEER,
                libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC,
            );
            assert!(fd >= 0);
            File::from_raw_fd(fd)
        };
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        // SAFETY: neither call takes a pointer.
        before_exec(&mut command, || unsafe {
            libc::setsid();
            libc::ioctl(0, libc::TIOCSCTTY, 0);
        });
        Self { leader: command.spawn().unwrap(), screen: Stream(master) }
    }

    /// Types, and returns what appears before the next prompt.
    #[track_caller]
    fn enter(&mut self, keys: &str) -> String {
        self.screen.write(keys);
        self.screen.until(PROMPT)
    }

    /// Starts a command that prints its pid first.
    #[track_caller]
    fn job(&mut self, line: &str) -> i32 {
        self.screen.ask(line).trim().parse().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Ok(None) = self.leader.try_wait() {
            for child in children(self.leader.id() as i32) {
                // SAFETY: takes no pointer.
                unsafe { libc::kill(child, libc::SIGKILL) };
            }
            let _ = self.leader.kill();
            let _ = self.leader.wait();
        }
    }
}

fn in_both_shells(story: impl Fn(&mut Terminal)) {
    for run in [String::new(), format!("{TESTBED} run")] {
        let mut command = alone(&["bash", "--norc", "--noprofile", "--noediting", "-i"]);
        command.env("PS1", PROMPT).env("HISTFILE", "").env("LC_ALL", "C").env_remove("PROMPT_COMMAND");
        command.env("RUN", run).env("TESTBED", TESTBED);
        let mut terminal = Terminal::start(command);
        terminal.enter("");
        terminal.enter("stty -echo\n");
        story(&mut terminal);
    }
}

#[test]
fn ctrl_c_ends_the_job_and_the_rest_of_the_line() {
    in_both_shells(|terminal| {
        terminal.job("$RUN sh -c 'echo $$; exec cat'; echo went on");
        assert_eq!(terminal.enter("\x03"), "\r\n");
        assert_eq!(terminal.enter("echo $?\n"), "130\r\n");
    });
}

#[test]
fn each_key_is_one_signal() {
    in_both_shells(|terminal| {
        terminal.job("$RUN $TESTBED listen");
        let first = children(terminal.leader.id() as i32)[0];
        for (key, signal) in [("\x03", libc::SIGINT), ("\x1c", libc::SIGQUIT), ("\x1a", libc::SIGTSTP)] {
            terminal.screen.write(key);
            assert_eq!(terminal.screen.line(), format!("signal {signal}\r"));
            kill(first, 40);
            assert_eq!(terminal.screen.line(), "signal 40\r");
        }
    });
}

#[test]
fn ctrl_z_bg_and_fg() {
    in_both_shells(|terminal| {
        let job = terminal.job("$RUN sh -c 'echo $$; read line; exit $line'");
        assert!(terminal.enter("\x1a").contains("Stopped"));
        assert_eq!(terminal.enter("echo $?\n"), "148\r\n");
        assert!(is_stopped(job));
        terminal.enter("bg\n");
        eventually(|| terminal.enter("jobs -l\n").contains("Stopped (tty input)"));
        terminal.screen.ask("fg");
        terminal.enter("7\n");
        assert_eq!(terminal.enter("echo $?\n"), "7\r\n");
    });
}

#[test]
fn a_stopped_job_can_be_killed_from_the_shell() {
    in_both_shells(|terminal| {
        let job = terminal.job("$RUN sh -c 'echo $$; exec cat' | cat");
        assert!(terminal.enter("\x1a").contains("Stopped"));
        terminal.enter("kill %1\n");
        eventually(|| is_dead(job) && children(terminal.leader.id() as i32).into_iter().all(is_dead));
    });
}

#[test]
fn a_job_that_makes_its_own_group_still_reads_the_terminal() {
    in_both_shells(|terminal| {
        terminal.job(r#"$RUN perl -e '$| = 1; setpgrp; print "$$\n"; exit <STDIN>'"#);
        terminal.enter("7\n");
        assert_eq!(terminal.enter("echo $?\n"), "7\r\n");
    });
}

#[test]
fn a_hangup_reaches_a_job_that_would_have_led_the_session() {
    let words = ["sh", "-c", "echo started; exec sleep 1000"];
    for command in [alone(&words), launched(&words)] {
        let mut terminal = Terminal::start(command);
        terminal.screen.line();
        terminal.screen = Stream(File::open("/dev/null").unwrap());
        eventually(|| terminal.leader.try_wait().unwrap().is_some());
        assert_eq!(terminal.leader.wait().unwrap().signal(), Some(libc::SIGHUP));
    }
}
