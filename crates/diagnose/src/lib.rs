//! Turns snapshots into a verdict. Pure: it reads no file, clock or process.
#![forbid(unsafe_code)]

pub mod coalesce;
pub mod gpu;
pub mod hints;
pub mod verdict;
pub mod words;
