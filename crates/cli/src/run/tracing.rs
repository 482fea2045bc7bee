//! The options that choose the tracer, and the variables that load it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use clap::builder::BoolishValueParser;
use gpuwhy_ring::trace::TRACE_VARIABLE;

use super::Variables;
use super::environment::is_free;
use crate::library::{TRACER, unpack};
use crate::{say, values};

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
}

impl Options {
    /// Choosing any of them means `--trace`.
    pub fn is_on(&self) -> bool {
        self.trace || self.kinds.is_some() || self.graph_nodes
    }

    /// `None` if the tracer is not wanted, or after one line on why it cannot run.
    pub(super) fn variables(&self) -> Option<Variables> {
        let found = self.is_on().then(|| self.try_variables())?;
        found.inspect_err(|error| say(&format!("--trace is off: {error}"))).ok()
    }

    fn try_variables(&self) -> Result<Variables> {
        const INJECTION: &str = "CUDA_INJECTION64_PATH";
        const KERNELS_COPIES_AND_SETS: u32 = 0b111;
        ensure!(
            is_free(INJECTION),
            "{INJECTION} is set, as nsys and ncu do, and CUPTI serves one tool at a time"
        );
        let kinds = self.kinds.unwrap_or(KERNELS_COPIES_AND_SETS);
        let choice = format!("{kinds}{}", if self.graph_nodes { ":nodes" } else { "" });
        Ok(vec![
            (INJECTION.into(), unpack(&TRACER)?.into()),
            (OsStr::from_bytes(TRACE_VARIABLE.to_bytes()).into(), choice.into()),
        ])
    }
}
