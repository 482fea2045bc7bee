//! `gpuwhy attach`.

use std::process::ExitCode;

use anyhow::{Result, bail};

pub const SDK_FILES: &[crate::sdk::File] = &[];

#[derive(clap::Args)]
pub struct Options {}

/// The hidden commands that `attach` runs.
#[derive(clap::Subcommand)]
pub enum Helper {}

pub fn attach(_: &Options) -> Result<ExitCode> {
    bail!("attach is not built yet")
}

pub fn help(command: Helper) -> Result<ExitCode> {
    match command {}
}

/// What `gpuwhy run` says at its start on a machine with AMD's GPUs.
pub fn notice_on_amd() -> Option<String> {
    None
}
