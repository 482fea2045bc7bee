//! What the node's sampler records.

/// Under `gpuwhy run`, a node's telemetry takes one part in this many of `--keep`.
pub const KEEP_SHARE: u64 = 8;

pub fn nodes(_: &crate::Recording) -> Vec<crate::snapshot::Node> {
    Vec::new()
}
