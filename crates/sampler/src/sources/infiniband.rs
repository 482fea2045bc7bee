//! InfiniBand and RoCE ports, from `class/infiniband`. Counters keep the names of their files.

use std::path::{Path, PathBuf};

use super::files::{entries, number, text};
use crate::source::{Context, Count, Device, Outcome, Report, Unfit};

/// Each read is a command to the adapter's firmware, so the list is short.
const COUNTERS: &[&str] = &[
    "port_xmit_data",
    "port_rcv_data",
    "port_xmit_packets",
    "port_rcv_packets",
    "port_xmit_wait",
    "port_xmit_discards",
    "port_rcv_errors",
    "symbol_error",
    "link_downed",
    "link_error_recovery",
    "local_ack_timeout_err",
    "packet_seq_err",
    "rnr_nak_retry_err",
    "out_of_sequence",
    "out_of_buffer",
    "roce_adp_retrans",
];
const ACTIVE: u64 = 4;

pub fn initialize(context: &Context) -> Outcome {
    let (names, mut outcome) = (context.counters(COUNTERS), Err(Unfit::Absent));
    for (adapter, folder) in entries(context.sysfs().join("class/infiniband")) {
        let verbs = entries(folder.join("device/infiniband_verbs")).into_iter();
        let file = verbs
            .map(|(name, _)| format!("dev/infiniband/{name}"))
            .find(|f| context.beside_sysfs(f).is_some());
        for (port, folder) in entries(folder.join("ports")) {
            let name = format!("{adapter}:{port}");
            context.report(Report::Device(Device {
                name: name.clone(),
                file: file.clone(),
                ..Device::default()
            }));
            let counters = find_counters(&folder, &names);
            context.sample(&name, move |batch, _| {
                batch.flag("link_up", number(folder.join("state")).map(|state| state == ACTIVE));
                batch.gauge("rate", "bytes_per_second", rate(&folder));
                for (name, path) in &counters {
                    // Data is counted in words of four bytes. Older adapters and drivers count in 32 bits.
                    let is_data = name.starts_with("port_xmit_data") || name.starts_with("port_rcv_data");
                    let (unit, scale) = if is_data { ("bytes", 4.0) } else { ("", 1.0) };
                    batch.counter(name.clone(), unit, number(path), Count { bits: 32, scale });
                }
            });
            outcome = Ok(None);
        }
    }
    outcome
}

fn find_counters(port: &Path, names: &[String]) -> Vec<(String, PathBuf)> {
    let all =
        ["counters", "hw_counters", "counters_ext"].into_iter().flat_map(|folder| entries(port.join(folder)));
    // `lifespan` is a setting.
    all.filter(|(name, _)| {
        names.iter().any(|wanted| wanted == name || (wanted == "all" && name != "lifespan"))
    })
    .collect()
}

/// From "400 Gb/sec (4X NDR)".
fn rate(port: &Path) -> Option<f64> {
    Some(text(port.join("rate"))?.split(' ').next()?.parse::<f64>().ok()? * 1e9 / 8.0)
}
