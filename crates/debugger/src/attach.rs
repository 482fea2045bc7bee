//! Attaches, and lets go again whatever happens in between.

use std::time::{Duration, Instant};

use gpuwhy_inspect::proc::pulse;
use gpuwhy_recording::snapshot::{GpuDevice, RunState};
use rustix::process::{Pid, Signal, kill_process};

use crate::session::{Limit, Session, Stop, last_words};
use crate::{Debugger, tables};

/// gdb would stop at these. SIGINT and SIGURG are missing because cuda-gdb sends them to the job itself.
const PASS_SIGNALS: &str = "handle SIGHUP SIGQUIT SIGTERM SIGUSR1 SIGUSR2 SIGPIPE SIGXCPU SIGXFSZ SIGPWR SIGCONT \
                            nostop noprint pass";
const PASS_SIGINT: &str = "handle SIGINT nostop noprint pass";
/// Later releases send the job a SIGINT of their own while they detach.
const LAST_QUIET_RELEASE: (u32, u32) = (13, 2);

/// Runs `read` while the process is stopped. The length of the stop is added to `pauses`.
pub fn attached<T>(
    debugger: &Debugger,
    pid: u32,
    limit: Limit<'_>,
    pauses: &mut Vec<Duration>,
    read: impl FnOnce(&mut Session<'_>, Vec<GpuDevice>) -> Result<T, Stop>,
) -> Result<T, Stop> {
    limit.check()?;
    let mut session = Session::start(debugger, pid, limit)
        .map_err(|error| Stop::Failed(format!("{} cannot be started: {error}", debugger.path().display())))?;
    let mut stopped = None;
    let result = prepare(&mut session, pid).and_then(|version| {
        stopped = Some(Instant::now());
        let devices = attach(&mut session, pid, &version)?;
        read(&mut session, devices)
    });
    let released = release(session, pid, debugger.grace, stopped.is_some());
    pauses.extend(stopped.map(|stopped| stopped.elapsed()));
    released.and(result)
}

/// Does what can be done while the job still runs, and returns the debugger's description of itself.
fn prepare(session: &mut Session<'_>, pid: u32) -> Result<String, Stop> {
    session.ask(PASS_SIGNALS)?;
    session.ask(&format!("file /proc/{pid}/exe"))?;
    session.ask("show version")
}

fn attach(session: &mut Session<'_>, pid: u32, version: &str) -> Result<Vec<GpuDevice>, Stop> {
    let said = session.ask(&format!("attach {pid}"))?;
    let devices = session.query("-cuda-info-devices")?.ok().and_then(|table| tables::devices(&table));
    let devices = devices.filter(|devices| !devices.is_empty());
    // By default gdb swallows a SIGINT, such as the one that a Ctrl-C has left pending.
    if release_of(version).is_none_or(|release| release <= LAST_QUIET_RELEASE)
        && (devices.is_some() || !stopped_by_debugger(session)?)
    {
        session.ask(PASS_SIGINT)?;
    }
    devices.ok_or_else(|| Stop::Failed(refusal(&said)))
}

fn stopped_by_debugger(session: &mut Session<'_>) -> Result<bool, Stop> {
    let sender = session.ask("output $_siginfo.si_signo == 2 ? $_siginfo._sifields._kill.si_pid : 0")?;
    Ok(sender.trim().parse() == Ok(session.child.id()))
}

fn release_of(version: &str) -> Option<(u32, u32)> {
    let line = version.lines().find(|line| line.starts_with("NVIDIA (R) cuda-gdb "))?;
    let mut numbers = line.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
    numbers.next().zip(numbers.next())
}

fn refusal(said: &str) -> String {
    let is_frame = |line: &str| line.starts_with("0x") || line.starts_with('#') || line.contains(") at ");
    let words = last_words(said);
    if words.is_empty() || is_frame(&words) {
        "cuda-gdb found no GPU in the process".to_owned()
    } else {
        format!("cuda-gdb did not reach the GPU: {words}")
    }
}

fn release(mut session: Session<'_>, pid: u32, grace: Duration, attached: bool) -> Result<(), Stop> {
    let state = || pulse(pid).map(|pulse| pulse.state);
    session.tell("detach");
    let exited = session.close(grace);
    if !exited {
        // cuda-gdb borrows a thread of the job to call the driver. If it dies meanwhile, that thread returns
        // to a breakpoint and the job dies too. So it is killed only if it holds the job frozen.
        if attached && state() != Some(RunState::Traced) {
            session.abandon();
            return Err(Stop::Failed(
                "cuda-gdb waits for the driver, and will detach when that answers".into(),
            ));
        }
        let _ = session.child.kill();
        session.close(grace);
    }
    let clean = matches!(session.child.try_wait(), Ok(Some(status)) if status.success());
    session.abandon();
    // The SIGSTOP that begins an attach outlives a debugger that dies before it arrives.
    if attached && !clean {
        std::thread::sleep(Duration::from_millis(50));
        if state() == Some(RunState::Stopped) {
            let _ = Pid::from_raw(pid as i32).map(|pid| kill_process(pid, Signal::CONT));
        }
    }
    if exited { Ok(()) } else { Err(Stop::Failed("cuda-gdb stopped answering, and was killed".to_owned())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_is_cuda_gdbs_own() {
        assert_eq!(release_of("NVIDIA (R) cuda-gdb 13.2\nBased on GNU gdb 16.3\n"), Some((13, 2)));
        assert_eq!(release_of("GNU gdb (Debian 13.1-3) 13.1\n"), None);
    }
}
