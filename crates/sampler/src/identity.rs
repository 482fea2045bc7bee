//! Tells whether the process that writes a recording is still alive.

use gpuwhy_recording::ProcessIdentity;
use procfs::process::Process;

/// A pid means something only until the next boot, and in its own namespace.
fn pid_scope() -> Option<String> {
    Some(format!("{} {}", procfs::sys::kernel::random::boot_id().ok()?, crate::wire::pid_namespace()?))
}

pub fn own_identity() -> Option<ProcessIdentity> {
    let stat = Process::myself().ok()?.stat().ok()?;
    Some(ProcessIdentity { pid_scope: pid_scope()?, pid: stat.pid, start_ticks: stat.starttime })
}

/// `false` where that cannot be told, as on another node, or of another user's process that `/proc` hides.
pub fn has_ended(process: &ProcessIdentity) -> bool {
    let is_gone = || match Process::new(process.pid).and_then(|found| found.stat()) {
        Ok(stat) => stat.starttime != process.start_ticks || matches!(stat.state, 'Z' | 'X'),
        Err(_) => rustix::process::Pid::from_raw(process.pid.max(0))
            .is_some_and(|pid| rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH)),
    };
    pid_scope().is_some_and(|scope| scope == process.pid_scope) && is_gone()
}
