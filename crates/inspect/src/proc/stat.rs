//! `/proc/PID/stat` and its per-thread twin.

use gpuwhy_recording::snapshot::RunState;

/// The kernel's `PF_FORKNOEXEC`.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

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
}

impl Stat {
    pub fn of_process(pid: u32) -> Option<Self> {
        Self::parse(&super::read(format!("/proc/{pid}/stat")).ok()?)
    }

    pub fn of_thread(pid: u32, tid: u32) -> Option<Self> {
        Self::parse(&super::read(format!("/proc/{pid}/task/{tid}/stat")).ok()?)
    }

    pub fn parse(text: &str) -> Option<Self> {
        // The name may hold spaces and parentheses of its own.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<&str> = rest.split_ascii_whitespace().collect();
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            name: name.to_owned(),
            state: match *fields.first()? {
                "R" => RunState::Running,
                "D" => RunState::Uninterruptible,
                "T" => RunState::Stopped,
                "t" => RunState::Traced,
                "Z" | "X" | "x" => RunState::Ended,
                _ => RunState::Sleeping,
            },
            parent: field(4)?.try_into().ok()?,
            forked: field(9)? & FORKED_WITHOUT_EXEC != 0,
            cpu_ticks: field(14)?.saturating_add(field(15)?),
            reaped_cpu_ticks: field(16)?.saturating_add(field(17)?),
            threads: field(20)?,
            started_ticks: field(22)?,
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
            let stat = Stat::parse(&format!("7 ({name}) D 3 7 7 0 -1 64 0 0 0 0 1 2 3 4 20 0 5 0 99 0\n")).unwrap();
            let state = RunState::Uninterruptible;
            let (cpu_ticks, reaped_cpu_ticks, threads, started_ticks) = (3, 7, 5, 99);
            assert_eq!(stat, Stat { name, state, parent: 3, forked: true, cpu_ticks, reaped_cpu_ticks, threads, started_ticks });
        }
    }
}
