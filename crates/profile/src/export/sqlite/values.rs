//! Rust's values as the database holds them.

use serde::Serialize;

pub fn integer(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// A kind as JSON spells it.
pub fn word(kind: impl Serialize) -> Option<String> {
    serde_json::to_value(kind).ok()?.as_str().map(Into::into)
}
