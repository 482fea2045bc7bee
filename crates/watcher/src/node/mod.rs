//! The watcher's link to its node's sampler.

use gpuwhy_recording::snapshot::Node;
use serde::{Deserialize, Serialize};

use crate::voice::Voice;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {}

pub(crate) struct Link {}

impl Link {
    pub fn start(_: &crate::Settings, _: Voice) -> Self {
        Self {}
    }

    pub fn describe(&self) -> Vec<Node> {
        Vec::new()
    }
}
