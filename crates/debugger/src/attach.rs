//! Attaches, and lets go again whatever happens in between.

use std::time::{Duration, Instant};

use gpuwhy_inspect::proc::pulse;
use gpuwhy_recording::snapshot::{GpuDevice, RunState};
use rustix::process::{Pid, Signal, kill_process};

use crate::launch::{launch, reap_later};
use crate::session::{Limit, Session, Stop, last_words};
use crate::{Debugger, tables};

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
    let mut session = launch(debugger, pid)
        .and_then(|launched| Session::new(launched, limit))
        .map_err(|error| Stop::Failed(format!("{} cannot be started: {error}", debugger.path().display())))?;
    let mut stopped = Instant::now();
    let result = session.reply().and_then(|_| {
        stopped = Instant::now();
        let devices = attach(&mut session)?;
        read(&mut session, devices)
    });
    let released = release(session, pid, debugger.grace);
    pauses.push(stopped.elapsed());
    released.and(result)
}

fn attach(session: &mut Session<'_>) -> Result<Vec<GpuDevice>, Stop> {
    let said = session.reply()?;
    // From release 13.1, the command returns after five seconds even if the driver has not answered yet.
    while said.contains("Failed to attach in time") && is_running(session)? {
        session.limit.sleep(Duration::from_millis(50))?;
    }
    let version = session.ask("show version")?;
    let devices = session.query("-cuda-info-devices")?.ok().and_then(|table| tables::devices(&table));
    let devices = devices.filter(|devices| !devices.is_empty());
    // By default gdb swallows a SIGINT, such as the one that a Ctrl-C has left pending.
    if release_of(&version).is_none_or(|release| release <= LAST_QUIET_RELEASE)
        && (devices.is_some() || !stopped_by_debugger(session)?)
    {
        session.ask(PASS_SIGINT)?;
    }
    devices.ok_or_else(|| Stop::Failed(refusal(&said)))
}

fn is_running(session: &mut Session<'_>) -> Result<bool, Stop> {
    let threads = session.query("-thread-info")?.ok();
    let threads = threads.as_ref().and_then(|results| results.get("threads"));
    Ok(threads.is_some_and(|all| all.items().any(|thread| thread.text("state") == Some("running"))))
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

fn release(mut session: Session<'_>, pid: u32, grace: Duration) -> Result<(), Stop> {
    let state = || pulse(pid).map(|pulse| pulse.state);
    let exited = session.close(grace);
    if !exited {
        // cuda-gdb borrows a thread of the job to call the driver. If it dies meanwhile, that thread returns
        // to a breakpoint and the job dies too. So it is killed only if it holds the job frozen.
        if state() != Some(RunState::Traced) {
            reap_later(session.child);
            return Err(Stop::Failed(
                "cuda-gdb waits for the driver, and will detach when that answers".into(),
            ));
        }
        let _ = session.child.kill();
        session.close(grace);
    }
    let clean = matches!(session.child.try_wait(), Ok(Some(status)) if status.success());
    reap_later(session.child);
    // The SIGSTOP that begins an attach outlives a debugger that dies before it arrives.
    if !clean {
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
