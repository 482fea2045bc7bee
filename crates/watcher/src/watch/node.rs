//! What the main loop does about the node's sampler.

use gpuwhy_recording::snapshot::Ending;

use super::Watcher;

impl Watcher {
    /// At every tick.
    pub(super) fn tend_node(&mut self) {}

    /// The job has ended. It runs before the last verdict is given.
    pub(super) fn leave_node(&mut self, _: Ending) {}
}
