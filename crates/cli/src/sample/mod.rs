//! `gpuwhy sample`, and the options of `run` that concern the node sampler.

use std::process::ExitCode;

use anyhow::{Result, bail};

pub const SDK_FILES: &[crate::sdk::File] = &[];

#[derive(clap::Args)]
pub struct Options {}

#[derive(clap::Args)]
pub struct RunOptions {}

impl RunOptions {
    pub fn settings(&self) -> gpuwhy_watcher::node::Settings {
        gpuwhy_watcher::node::Settings {}
    }
}

/// The hidden commands that the sampler runs.
#[derive(clap::Subcommand)]
pub enum Helper {}

pub fn sample(_: &Options) -> Result<ExitCode> {
    bail!("sample is not built yet")
}

pub fn help(command: Helper) -> Result<ExitCode> {
    match command {}
}
