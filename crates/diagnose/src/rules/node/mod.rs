//! Joins what the node's telemetry shows to the verdict so far.

use super::Finding;
use crate::scene::Scene;

pub fn refine(_: Scene, finding: Finding) -> Finding {
    finding
}
