//! Slingshot's Cassini adapters, from `class/cxi`. Names that begin with `rh:` are the retry handler's counters.

use std::path::{Path, PathBuf};

use super::files::{entries, number, text};
use crate::source::{Context, Count, Device, Outcome, Report, Unfit};

const COUNTERS: &[&str] = &[
    "pct_req_ordered",
    "pct_req_unordered",
    "pct_responses_received",
    "pct_sct_timeouts",
    "pct_spt_timeouts",
    "pct_tct_timeouts",
    "pct_retry_srb_requests",
    "pct_bad_seq_nacks",
    "pct_no_mst_nacks",
    "pct_no_tct_nacks",
    "pct_no_trs_nacks",
    "pct_resource_busy",
    "pct_rsp_err_rcvd",
    "pct_mem_cor_err_cntr",
    "pct_mem_ucor_err_cntr",
    "rh:nacks",
    "rh:sct_timeouts",
    "rh:spt_timeouts",
    "rh:connections_cancelled",
];

pub fn initialize(context: &Context) -> Outcome {
    let (names, mut outcome) = (context.counters(COUNTERS), Err(Unfit::Absent));
    for (name, folder) in entries(context.sysfs().join("class/cxi")) {
        let folder = folder.join("device");
        let file = Some(format!("dev/{name}")).filter(|file| context.beside_sysfs(file).is_some());
        context.report(Report::Device(Device { name: name.clone(), file, ..Device::default() }));
        let handler = context.beside_sysfs(&format!("run/cxi/{name}"));
        let counters = find_counters(&folder.join("telemetry"), handler.as_deref(), &names);
        // The place differs between the adapter's two generations.
        let link = ["port/link", "port/0/link/state"]
            .map(|file| folder.join(file))
            .into_iter()
            .find(|f| f.is_file());
        context.sample(&name, move |batch, _| {
            batch.flag("link_up", link.as_ref().and_then(text).map(|state| state == "up"));
            for (name, path) in &counters {
                let bits = if name.starts_with("rh:") { 32 } else { 56 };
                batch.counter(name.clone(), "", number(path), Count { bits, scale: 1.0 });
            }
        });
        outcome = Ok(None);
    }
    outcome
}

fn find_counters(telemetry: &Path, handler: Option<&Path>, names: &[String]) -> Vec<(String, PathBuf)> {
    let of_handler = handler.into_iter().flat_map(entries).map(|(name, path)| (format!("rh:{name}"), path));
    let all = entries(telemetry).into_iter().chain(of_handler);
    all.filter(|(name, _)| names.iter().any(|wanted| wanted == name || wanted == "all")).collect()
}
