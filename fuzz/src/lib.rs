//! What must hold for any look, however damaged the file that it came from.

use std::sync::LazyLock;

use gpuwhy_diagnose::gpu::{analyse, render};
use gpuwhy_diagnose::hints::Hints;
use gpuwhy_recording::snapshot::GpuLook;

const LINES: usize = 12;

static HINTS: LazyLock<Hints> = LazyLock::new(Hints::built_in);

/// Stands for every source file.
pub fn source(_path: &str) -> Option<String> {
    Some("while (*flag == 0) {} // é\n".repeat(40))
}

/// Its indices are valid, it names a gap if it is partial, and its verdict fits the screen.
pub fn check(look: &GpuLook) {
    for lanes in look.kernels.iter().flat_map(|kernel| &kernel.blocks).flat_map(|block| &block.lanes) {
        let site = look.site(lanes.site).expect("lanes refer to a site");
        assert_eq!(look.stack(site).count(), site.stack.len());
    }
    assert!(!look.partial || !look.gaps.is_empty());
    let rows = analyse(&[(0, look)], &HINTS).map_or(Vec::new(), |verdict| render(&verdict.gpu_groups, LINES));
    assert!(rows.len() <= LINES && rows.iter().all(|row| row.chars().count() <= 100));
}
