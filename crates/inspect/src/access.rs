//! Why a process's memory cannot be read, and what to do about it.

use std::os::unix::fs::MetadataExt;

use gpuwhy_recording::snapshot::Gap;

use crate::memory::Memory;
use crate::proc::{field, read};

const STACKS: &str = "Python and native stacks";
const CAP_SYS_PTRACE: u64 = 1 << 19;
const AS_ROOT: &str = "run gpuwhy as root; in Docker, add --cap-add SYS_PTRACE";

/// Whether a process that a job has named with `PR_SET_PTRACER` will be able to read its stacks.
pub fn access() -> Result<(), Gap> {
    let us = Facts::about(std::process::id());
    // Scope 1 lets a named process in, and no process is ever refused its own memory by Yama.
    if us.yama_scope >= 3 || (us.yama_scope == 2 && !us.privileged) {
        return Err(us.gap());
    }
    Memory::open(std::process::id()).map_err(|_| Facts { yama_scope: 0, ..us }.gap())?;
    registers_are_shown()
}

/// Sandboxes such as gVisor have no `syscall` file.
pub(crate) fn registers_are_shown() -> Result<(), Gap> {
    std::fs::metadata("/proc/self/syscall").map(drop).map_err(|_| {
        Gap::new("Native stacks and lock waits of sleeping threads", "this kernel has no /proc/PID/syscall")
    })
}

/// Explains a refusal to read this process. The text names no pid, so that equal causes merge.
pub(crate) fn denied(pid: u32) -> Gap {
    Facts::about(pid).gap()
}

#[derive(Clone, Copy, Default)]
struct Facts {
    privileged: bool,
    other_user: bool,
    undumpable: bool,
    more_capable: bool,
    yama_scope: u8,
    seccomp: bool,
}

impl Facts {
    fn about(pid: u32) -> Self {
        let path = format!("/proc/{pid}/status");
        let (ours, theirs) = (read("/proc/self/status").unwrap_or_default(), read(&path).unwrap_or_default());
        let mask =
            |status, name| field(status, name).and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(0);
        let user =
            field(&theirs, "Uid").and_then(|ids| ids.split_ascii_whitespace().nth(1)?.parse::<u32>().ok());
        let scope = read("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        Self {
            privileged: mask(&ours, "CapEff") & CAP_SYS_PTRACE != 0,
            other_user: ["Uid", "Gid"].iter().any(|ids| field(&ours, ids) != field(&theirs, ids)),
            // The kernel hands the files of such a process to root.
            undumpable: std::fs::metadata(&path).is_ok_and(|file| Some(file.uid()) != user),
            more_capable: mask(&theirs, "CapPrm") & !mask(&ours, "CapPrm") != 0,
            yama_scope: scope.trim().parse().unwrap_or(0),
            seccomp: field(&ours, "Seccomp").is_some_and(|mode| mode != "0"),
        }
    }

    fn gap(self) -> Gap {
        let (why, fix) = match self {
            Self { yama_scope: 3.., .. } => (
                "kernel.yama.ptrace_scope is 3, which lets no process read another",
                "set kernel.yama.ptrace_scope=1 in /etc/sysctl.d and reboot",
            ),
            Self { privileged: false, other_user: true, .. } => (
                "the process belongs to another user or group",
                "run gpuwhy as that user, or as root; in Docker, add --cap-add SYS_PTRACE",
            ),
            Self { privileged: false, undumpable: true, .. } => (
                "the process is not dumpable (it called prctl, changed its user or has file capabilities)",
                AS_ROOT,
            ),
            Self { privileged: false, more_capable: true, .. } => {
                ("the process has capabilities that gpuwhy lacks", AS_ROOT)
            }
            Self { privileged: false, yama_scope: 2, .. } => (
                "kernel.yama.ptrace_scope is 2, which lets only root read a process",
                "sudo sysctl kernel.yama.ptrace_scope=1",
            ),
            Self { privileged: false, yama_scope: 1, .. } => (
                "kernel.yama.ptrace_scope is 1, and the process has not named gpuwhy as its reader",
                "run gpuwhy as root; sudo sysctl kernel.yama.ptrace_scope=0 works too, but lets any program read any other of the same user",
            ),
            Self { seccomp: true, .. } => (
                "a seccomp filter or the container's security profile forbids reading another process",
                "allow process_vm_readv; in Docker, add --cap-add SYS_PTRACE",
            ),
            _ => ("the kernel refused to let gpuwhy read the process", AS_ROOT),
        };
        Gap::new(STACKS, why).fix(fix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_the_cause_that_must_be_removed_first() {
        let yama = |yama_scope| Facts { yama_scope, seccomp: true, ..Facts::default() };
        for (facts, cause) in [
            (yama(0), "seccomp"),
            (yama(1), "is 1"),
            (yama(2), "is 2"),
            (Facts { privileged: true, ..yama(2) }, "seccomp"),
            (Facts { privileged: true, ..yama(3) }, "is 3"),
            (Facts { other_user: true, ..yama(1) }, "another user"),
            (Facts { undumpable: true, ..yama(1) }, "not dumpable"),
        ] {
            assert!(facts.gap().why.contains(cause), "{cause}: {:?}", facts.gap());
        }
    }
}
