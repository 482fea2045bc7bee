//! A frame of a stack.

use serde::{Deserialize, Serialize};

/// One frame of a Python, native or GPU stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    /// Demangled, without its parameter list.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The file name of the executable or library, for a native frame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// The text of the line, trimmed, where the file was at hand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}
