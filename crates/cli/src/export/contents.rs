//! What an export holds, in words.

use gpuwhy_present::words::{count, number};
use gpuwhy_profile::export::Written;

/// "8 kernels, 2 copies, 12 driver calls"
pub fn contents(written: &Written) -> String {
    let totals = &written.totals;
    let copies = format!("{} {}", number(totals.copies), if totals.copies == 1 { "copy" } else { "copies" });
    let counts = [
        (totals.kernels, "kernel"),
        (totals.graphs, "graph"),
        (totals.calls, "driver call"),
        (written.phases, "phase"),
        (written.pc_samples, "PC sample"),
        (written.samples, "sample"),
    ];
    let mut counts: Vec<String> =
        counts.into_iter().filter(|(n, _)| *n > 0).map(|(n, noun)| count(n, noun)).collect();
    if totals.copies > 0 {
        counts.insert(usize::from(totals.kernels > 0), copies);
    }
    if counts.is_empty() { "no record".into() } else { counts.join(", ") }
}
