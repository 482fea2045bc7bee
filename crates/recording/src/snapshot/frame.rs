//! A frame of a stack.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::source::mask_stored;

/// One frame of a Python, native or GPU stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default, remote = "Self")]
pub struct Frame {
    /// Demangled, without its parameter list.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The file name of the executable or library, for a native frame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// The text of the line as [`crate::SourceFile`] gives it, where the file was at hand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

impl Serialize for Frame {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

/// Older recordings hold their lines unmasked.
impl<'de> Deserialize<'de> for Frame {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let frame = Self::deserialize(deserializer)?;
        let line = frame.file.as_deref().zip(frame.source.as_deref());
        Ok(Self { source: line.and_then(|(file, line)| mask_stored(file, line)), ..frame })
    }
}
