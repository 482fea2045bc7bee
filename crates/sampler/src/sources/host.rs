//! The node's CPU, memory and pressure, and the limits of the job's cgroup, of version 1 or 2.

use std::path::{Path, PathBuf};

use super::files::{field, number, text};
use crate::source::{Batch, Context, Count, Outcome};

const MICROSECONDS: Count = Count::of(1e-6);
/// Version 1 writes "no limit" as nearly 2⁶³.
const UNLIMITED: u64 = 1 << 60;

pub fn initialize(context: &Context) -> Outcome {
    let cgroup =
        Cgroup::find(&context.sysfs().join("fs/cgroup"), &text("/proc/self/cgroup").unwrap_or_default());
    let mut before = None;
    context.sample("node", move |batch, _| {
        // The kernel counts in hundredths of a second, so a shorter time would give noise.
        match (before, cpu_ticks()) {
            (Some((busy, all)), Some(now)) if now.1 >= all + 10 => {
                let share = now.0.saturating_sub(busy) as f64 / (now.1 - all) as f64;
                batch.gauge("cpu_utilization", "ratio", Some((share.min(1.0) * 1e4).round() / 1e4));
                before = Some(now);
            }
            (None, now) => before = now,
            _ => {}
        }
        read_node(batch);
        batch.turn_to("cgroup");
        cgroup.read(batch);
    });
    Ok(None)
}

/// Busy, and in all.
fn cpu_ticks() -> Option<(u64, u64)> {
    let stat = text("/proc/stat")?;
    let ticks: Vec<u64> =
        stat.split_whitespace().skip(1).take(8).map_while(|word| word.parse().ok()).collect();
    let all: u64 = ticks.iter().sum();
    Some((all - ticks.get(3)? - ticks.get(4)?, all))
}

fn read_node(batch: &mut Batch) {
    let memory = text("/proc/meminfo").unwrap_or_default();
    let bytes = |name| field(&memory, name).map(|kib| kib as f64 * 1024.0);
    let difference = |a, b| Some(bytes(a)? - bytes(b)?);
    batch.gauge("memory_total", "bytes", bytes("MemTotal"));
    batch.gauge("memory_used", "bytes", difference("MemTotal", "MemAvailable"));
    batch.gauge("swap_used", "bytes", difference("SwapTotal", "SwapFree"));
    for (metric, file) in [("cpu_pressure", "cpu"), ("memory_pressure", "memory"), ("io_pressure", "io")] {
        batch.counter(metric, "seconds", pressure(Path::new("/proc/pressure").join(file)), MICROSECONDS);
    }
    let kills = text("/proc/vmstat").and_then(|vmstat| field(&vmstat, "oom_kill"));
    batch.counter("oom_kills", "", kills, Count::PLAIN);
}

/// The microseconds in which some task was kept waiting.
fn pressure(path: PathBuf) -> Option<u64> {
    text(path)?.lines().find(|line| line.starts_with("some"))?.rsplit_once("total=")?.1.parse().ok()
}

/// For each resource, the innermost cgroup that limits it. Slurm sets limits above each task's own.
struct Cgroup {
    cpu: Option<PathBuf>,
    memory: Option<PathBuf>,
}

fn memory_limit(folder: &Path) -> Option<u64> {
    let limit = number(folder.join("memory.max")).or_else(|| number(folder.join("memory.limit_in_bytes")));
    limit.filter(|limit| *limit < UNLIMITED)
}

impl Cgroup {
    fn find(root: &Path, memberships: &str) -> Self {
        let find = |controller: &str, marks: &[&str], is_limited: fn(&Path) -> bool| {
            let lineage = |listed: &str, mount: PathBuf| {
                let path = memberships.lines().find_map(|line| {
                    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                    controllers.split(',').any(|name| name == listed).then_some(path)
                });
                // In a container, the root that is mounted may be the job's own cgroup.
                let ancestors = Path::new(path.unwrap_or_default().trim_start_matches('/')).ancestors();
                ancestors.map(|path| mount.join(path)).collect::<Vec<_>>()
            };
            let mut folders = [lineage("", root.into()), lineage(controller, root.join(controller))].concat();
            folders.retain(|folder| marks.iter().any(|mark| folder.join(mark).exists()));
            folders.iter().find(|folder| is_limited(folder)).or(folders.first()).cloned()
        };
        let has_quota =
            |folder: &Path| ["cpu.max", "cpu.cfs_quota_us"].iter().any(|f| number(folder.join(f)).is_some());
        Self {
            cpu: find("cpu", &["cpu.stat"], has_quota),
            memory: find("memory", &["memory.events", "memory.oom_control"], |folder| {
                memory_limit(folder).is_some()
            }),
        }
    }

    fn read(&self, batch: &mut Batch) {
        if let Some(stat) = self.cpu.as_ref().and_then(|folder| text(folder.join("cpu.stat"))) {
            let throttled =
                field(&stat, "throttled_usec").or_else(|| Some(field(&stat, "throttled_time")? / 1000));
            batch.counter("cpu_time", "seconds", field(&stat, "usage_usec"), MICROSECONDS);
            batch.counter("cpu_throttled", "seconds", throttled, MICROSECONDS);
            batch.counter("cpu_periods", "", field(&stat, "nr_periods"), Count::PLAIN);
            batch.counter("cpu_throttled_periods", "", field(&stat, "nr_throttled"), Count::PLAIN);
        }
        if let Some(folder) = &self.memory {
            let used = number(folder.join("memory.current"))
                .or_else(|| number(folder.join("memory.usage_in_bytes")));
            let events =
                text(folder.join("memory.events")).or_else(|| text(folder.join("memory.oom_control")));
            batch.gauge("memory_used", "bytes", used.map(|bytes| bytes as f64));
            batch.gauge("memory_limit", "bytes", memory_limit(folder).map(|bytes| bytes as f64));
            batch.counter(
                "memory_pressure",
                "seconds",
                pressure(folder.join("memory.pressure")),
                MICROSECONDS,
            );
            batch.counter(
                "oom_kills",
                "",
                events.and_then(|events| field(&events, "oom_kill")),
                Count::PLAIN,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_limit_wins_in_both_versions() {
        let root = tempfile::tempdir().unwrap();
        for (file, content) in [
            ("job/step/task/memory.events", ""),
            ("job/step/task/memory.max", "max"),
            ("job/step/memory.events", ""),
            ("job/step/memory.max", "4096"),
            ("job/memory.events", ""),
            ("job/memory.max", "8192"),
            ("cpu/pod/box/cpu.stat", ""),
            ("cpu/pod/box/cpu.cfs_quota_us", "-1"),
            ("cpu/pod/cpu.stat", ""),
            ("cpu/pod/cpu.cfs_quota_us", "50000"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        let cgroup = Cgroup::find(root.path(), "3:cpu,cpuacct:/pod/box\n0::/job/step/task");
        assert_eq!(cgroup.memory, Some(root.path().join("job/step")));
        assert_eq!(cgroup.cpu, Some(root.path().join("cpu/pod")));
    }
}
