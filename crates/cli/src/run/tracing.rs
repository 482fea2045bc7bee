//! The options that choose the tracer, and the variables that load it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use gpuwhy_ring::trace::{TIER_VARIABLE, TRACE_VARIABLE, Tier, row};

use super::environment::{Variables, is_free};
use crate::console::say;
use crate::library::{TRACER, unpack};
use crate::values;

#[derive(clap::Args)]
#[group(id = "tracing")]
pub struct Options {
    /// Also record when each kernel, copy and graph ran on the GPU, through CUPTI
    #[arg(long, env = "GPUWHY_TRACE", value_parser = BoolishValueParser::new())]
    trace: bool,
    /// CUPTI's kinds of activity to trace, with commas between, or `all` [default: kernel,memcpy,memset]
    #[arg(long, value_name = "LIST", env = "GPUWHY_KINDS", value_parser = values::kinds)]
    kinds: Option<u32>,
    /// Trace graphs node by node rather than whole
    #[arg(long, env = "GPUWHY_GRAPH_NODES", value_parser = BoolishValueParser::new())]
    graph_nodes: bool,
    /// Trace, and also sample which lines of the kernels take the time and why
    #[arg(long, value_name = "TIER", env = "GPUWHY_PC")]
    pc: Option<Pc>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Pc {
    /// All the time, without changing how kernels run; it also explains a hang
    Continuous,
    /// In short bursts of one kernel at a time, with each sample tied to its launch
    Serialized,
}

impl Options {
    /// Choosing any of them means `--trace`.
    pub fn is_on(&self) -> bool {
        self.trace || self.kinds.is_some() || self.graph_nodes || self.pc.is_some()
    }

    /// `None` if the tracer is not wanted, or after one line on why it cannot run.
    pub(super) fn variables(&self) -> Option<Variables> {
        let found = self.is_on().then(|| self.try_variables())?;
        found
            .inspect_err(|error| {
                say(&format!("{} is off: {error}", if self.pc.is_some() { "--pc" } else { "--trace" }))
            })
            .ok()
    }

    fn try_variables(&self) -> Result<Variables> {
        const INJECTION: &str = "CUDA_INJECTION64_PATH";
        const KERNELS_COPIES_AND_SETS: u32 = 0b111;
        ensure!(
            is_free(INJECTION),
            "{INJECTION} is set, as nsys and ncu do, and CUPTI serves one tool at a time"
        );
        let tier = match self.pc {
            None => Tier::Off,
            Some(Pc::Continuous) => Tier::Continuous,
            Some(Pc::Serialized) => Tier::Serialized,
        };
        // Sampling needs the kernels' records, whichever kinds were chosen.
        let kinds =
            self.kinds.unwrap_or(KERNELS_COPIES_AND_SETS) | u32::from(self.pc.is_some()) << row::KERNEL;
        let choice = format!("{kinds}{}", if self.graph_nodes { ":nodes" } else { "" });
        Ok(vec![
            (INJECTION.into(), unpack(&TRACER)?.into()),
            (OsStr::from_bytes(TRACE_VARIABLE.to_bytes()).into(), choice.into()),
            (TIER_VARIABLE.into(), tier.word().into()),
        ])
    }
}
