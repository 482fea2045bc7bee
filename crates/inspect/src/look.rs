//! Two looks at each process, and what their difference shows.

use std::time::Duration;

use gpuwhy_recording::snapshot::HostProcess;

use crate::proc::{self, Stat};
use crate::{Look, Target};

/// Looks at the targets twice, `interval` apart.
pub fn look(targets: &[Target], interval: Duration) -> Look {
    let cpu_ticks = |stat: &Stat| stat.cpu_ticks + stat.reaped_cpu_ticks;
    let first: Vec<_> = targets.iter().filter_map(|t| Some((t.pid, Stat::of_process(t.pid)?))).collect();
    std::thread::sleep(interval);
    let processes = first.into_iter().filter_map(|(pid, before)| {
        let now = Stat::of_process(pid)?;
        Some(HostProcess {
            pid,
            parent: now.parent,
            state: proc::process_state(pid, &now),
            forked: now.forked,
            cpu: (cpu_ticks(&now).saturating_sub(cpu_ticks(&before)) * proc::NS_PER_TICK) as f32
                / interval.as_nanos() as f32,
            program: now.name,
            ..HostProcess::default()
        })
    });
    Look { processes: processes.collect(), gaps: Vec::new() }
}
