//! The collectors of `gpuwhy attach`: they make a snapshot of a job that is already running, and print nothing.
#![forbid(unsafe_code)]

mod answer;
mod ask;
mod counters;
mod envelope;
mod launchers;
pub mod node;
mod nvidia;
mod progress;
mod request;
pub mod stacks;
mod targets;
pub mod via;
pub mod waves;

pub use answer::{Answer, join};
pub use ask::why as rocgdb_failure;
pub use launchers::Launcher;
pub use request::{CANCEL, Depth, Request};
