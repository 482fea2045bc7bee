//! What must hold of whatever a reader gives, however damaged its input.

use std::sync::LazyLock;

use gpuwhy_diagnose::hints::Hints;
use gpuwhy_diagnose::render::{Detail, render};
use gpuwhy_diagnose::verdict::Verdict;
use gpuwhy_diagnose::{brief, diagnose, gpu, waves};
use gpuwhy_recording::snapshot::{GpuLook, Process, Snapshot};

const LINES: usize = 12;

pub static HINTS: LazyLock<Hints> = LazyLock::new(Hints::built_in);

/// Stands for every source file.
pub fn source(_path: &str) -> Option<String> {
    Some("while (*flag == 0) {} // é\n".repeat(40))
}

/// Its indices are valid, it names a gap if it is partial, and its verdict fits the screen.
pub fn look(look: &GpuLook) {
    for lanes in look.kernels.iter().flat_map(|kernel| &kernel.blocks).flat_map(|block| &block.lanes) {
        let site = look.site(lanes.site).expect("lanes refer to a site");
        assert_eq!(look.stack(site).count(), site.stack.len());
    }
    assert!(!look.partial || !look.gaps.is_empty());
    let rows = gpu::analyse(&[(0, look)], &HINTS)
        .map_or(Vec::new(), |verdict| gpu::render(&verdict.gpu_groups, LINES));
    assert!(rows.len() <= LINES && rows.iter().all(|row| row.chars().count() <= 100));
}

/// It has a verdict, as JSON and as text in which nothing can steer a terminal.
pub fn verdict(snapshot: &Snapshot, hints: &Hints) -> Verdict {
    let verdict = diagnose(snapshot, hints);
    serde_json::to_writer(std::io::sink(), &verdict).unwrap();
    for line in
        [Detail::OneScreen, Detail::Everything].into_iter().flat_map(|detail| render(&verdict, detail))
    {
        assert!(!line.contains(char::is_control), "{line:?}");
    }
    verdict
}

/// Also as one watcher would send it to another, and as `attach` would report it.
pub fn snapshot(mut snapshot: Snapshot) {
    verdict(&snapshot, &HINTS);
    for process in &snapshot.processes {
        let _ = (waves::report(process, &HINTS, false), waves::summary(process, &HINTS));
        process.gpu.iter().for_each(|look| _ = waves::progress(look, look, &HINTS));
    }
    waves::cull(&mut snapshot.processes, &[], &HINTS);
    brief(&mut snapshot, &HINTS);
    verdict(&snapshot, &HINTS);
}

pub fn processes(processes: Vec<Process>) {
    snapshot(Snapshot { processes, stall_ms: 1000, ..Snapshot::default() });
}
