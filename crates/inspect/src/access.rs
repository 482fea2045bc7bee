//! Why a process's memory cannot be read, and what to do about it.

use gpuwhy_recording::snapshot::Gap;

/// Whether a process that a job has named with `PR_SET_PTRACER` will be able to read its stacks.
pub fn access() -> Result<(), Gap> {
    match crate::proc::read("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default().trim() {
        scope @ ("2" | "3") => {
            Err(Gap::new("Python and native stacks", format!("kernel.yama.ptrace_scope is {scope}")))
        }
        _ => Ok(()),
    }
}
