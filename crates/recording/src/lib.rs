//! The on-disk format: segments, incidents and snapshots. `docs/format.md` describes it.
//!
//! This crate knows no driver and no live process.
#![forbid(unsafe_code)]

pub mod snapshot;
