//! What a node's sampler knew at one moment.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub host: String,
    pub updated_unix_ms: u64,
}
