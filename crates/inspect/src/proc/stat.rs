//! `/proc/PID/stat` and its per-thread twin.

use gpuwhy_recording::snapshot::RunState;
use procfs_core::FromRead;
use procfs_core::process::StatFlags;

use super::files::read;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stat {
    pub name: String,
    pub state: RunState,
    pub parent: u32,
    pub forked: bool,
    pub cpu_ticks: u64,
    pub reaped_cpu_ticks: u64,
    pub threads: u64,
    pub started_ticks: u64,
    pub stack_top: u64,
    /// As `waitpid` would give it.
    pub exit_status: Option<i32>,
}

impl Stat {
    pub fn of_process(pid: u32) -> Option<Self> {
        Self::parse(&read(format!("/proc/{pid}/stat")).ok()?)
    }

    pub fn of_thread(pid: u32, tid: u32) -> Option<Self> {
        Self::parse(&read(format!("/proc/{pid}/task/{tid}/stat")).ok()?)
    }

    fn parse(text: &str) -> Option<Self> {
        let stat = procfs_core::process::Stat::from_read(text.as_bytes()).ok()?;
        Some(Self {
            name: stat.comm,
            state: match stat.state {
                'R' => RunState::Running,
                'D' => RunState::Uninterruptible,
                'T' => RunState::Stopped,
                't' => RunState::Traced,
                'Z' | 'X' | 'x' => RunState::Ended,
                _ => RunState::Sleeping,
            },
            parent: stat.ppid.try_into().ok()?,
            forked: stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0,
            cpu_ticks: stat.utime.saturating_add(stat.stime),
            reaped_cpu_ticks: stat.cutime.saturating_add(stat.cstime).try_into().ok()?,
            threads: stat.num_threads.try_into().ok()?,
            started_ticks: stat.starttime,
            stack_top: stat.startstack,
            exit_status: stat.exit_code,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_name_survives(name in "[a-zS0-9() \n]{0,15}") {
            let rest = " 0".repeat(30);
            let stat = Stat::parse(&format!("7 ({name}) D 3 7 7 0 -1 64 0 0 0 0 1 2 3 4 20 0 5 0 99{rest}\n")).unwrap();
            assert_eq!((stat.name, stat.state, stat.parent, stat.forked), (name, RunState::Uninterruptible, 3, true));
            assert_eq!((stat.cpu_ticks, stat.reaped_cpu_ticks, stat.threads, stat.started_ticks), (3, 7, 5, 99));
        }
    }
}
