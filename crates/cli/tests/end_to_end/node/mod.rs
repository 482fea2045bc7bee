//! The node sampler: its life, its plugins, its sources and the verdicts that it makes possible.

mod life;
mod peers;
mod plugins;
mod sources;
pub mod support;
mod tasks;
mod verdicts;
