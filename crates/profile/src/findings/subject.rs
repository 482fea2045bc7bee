//! What the kinds of finding are shown of a process.

use super::events::Events;
use super::gpus::Gpu;
use super::steps::Steady;
use crate::names::Names;
use crate::survey::Phase;

/// What is known of a process besides its calls.
pub struct Setting<'a> {
    pub pid: u32,
    pub rank: Option<u32>,
    pub phases: &'a [Phase],
    pub names: &'a Names,
    /// Those that it may have used.
    pub gpus: Vec<&'a Gpu>,
}

/// What a kind of finding looks at.
pub struct Subject<'a> {
    pub events: &'a Events,
    pub steady: &'a Steady,
    pub setting: &'a Setting<'a>,
}
