//! Writes a synthetic week of a node with 8 GPUs and 8 ports, a second at a time: `week DIR [KEEP_MIB]`.
//!
//! Every gauge is noisy, which real ones are not, so this is a bad case for the packing.

use std::path::PathBuf;
use std::sync::Arc;

use gpuwhy_recording::snapshot::Node;
use gpuwhy_recording::telemetry::{self, KEEP_SHARE, Kind, Point, Series, Telemetry, TelemetryStore};
use gpuwhy_recording::{Manifest, Recording, Store};

const WEEK: u64 = 7 * 86_400;
const START_MS: u64 = 1_800_000_000_000;
/// A source, its devices, its period in seconds, and its gauges and counters for each device.
const SOURCES: [(&str, u32, u64, u32, u32); 4] =
    [("host", 1, 1, 7, 11), ("nvml", 8, 4, 11, 0), ("nvml", 8, 40, 9, 8), ("infiniband", 8, 1, 2, 16)];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let job = PathBuf::from(arguments.next().ok_or("usage: week DIR [KEEP_MIB]")?);
    let keep = (arguments.next().map_or(Ok(256.0), |mib| mib.parse::<f64>())? * 1048576.0) as u64;
    let (host, started_unix_ms, updated_unix_ms) = (String::from("node"), START_MS, START_MS + WEEK * 1000);
    let node = Node { host: host.clone(), started_unix_ms, updated_unix_ms, alone: true, ..Node::default() };
    let manifest = Manifest { host, started_unix_ms, updated_unix_ms, ..Manifest::default() };
    Store::create(&job, "watcher", keep)?.save_manifest(&manifest)?;
    let mut store = TelemetryStore::open(&job, "sampler", keep / KEEP_SHARE)?;
    store.save_manifest(&telemetry::Manifest { node, gaps: Vec::new() })?;

    let mut all = Vec::new();
    for (source, devices, period, gauges, counters) in SOURCES {
        for (device, metric) in
            (0..devices).flat_map(|device| (0..gauges + counters).map(move |metric| (device, metric)))
        {
            let (name, kind) =
                (format!("m{period}_{metric}"), if metric < gauges { Kind::Gauge } else { Kind::Counter });
            let series = Series {
                source: source.into(),
                device: device.to_string(),
                metric: name,
                unit: String::new(),
                kind,
            };
            all.push((Arc::new(series), period, u64::from(device), 0.0));
        }
    }
    let (mut state, mut written, mut most_bytes) = (1u64, 0, 0);
    for second in 0..=WEEK {
        let due = all.iter_mut().filter(|(_, period, ..)| second % period == 0);
        let sample = |(series, _, device, value): &mut (Arc<Series>, u64, u64, f64)| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            *value = (state >> 54) as f64 + if series.kind == Kind::Counter { *value } else { 0.0 };
            let jitter_us = (second * 31 + *device * 17).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56;
            (series.clone(), Point { unix_us: (START_MS + second * 1000) * 1000 + jitter_us, value: *value })
        };
        let samples: Vec<_> = due.map(sample).collect();
        store.append(&samples)?;
        written += samples.len();
        if second % 599 == 0 {
            let sizes = job
                .join("telemetry/sampler")
                .read_dir()?
                .map(|file| Ok(file?.metadata()?.len().next_multiple_of(4096)));
            most_bytes = most_bytes.max(sizes.sum::<std::io::Result<u64>>()?);
        }
    }
    store.close()?;

    let (mut kept, mut times) = (0, Vec::new());
    Telemetry::of(&Recording::open(&job)?).read("node", &mut Vec::new(), |series, points| {
        kept += points.len();
        times.extend(
            points.iter().filter(|_| *series == *all[0].0).map(|point| point.unix_us / 1000 - START_MS),
        );
    });
    println!("{} series, {written} samples written, {kept} kept.", all.len());
    println!("At most {} KiB on disk, of {} KiB.", most_bytes >> 10, (keep / KEEP_SHARE) >> 10);
    println!(
        "The first series is kept from second {} to second {}.",
        times[0] / 1000,
        times[times.len() - 1] / 1000
    );
    for (name, age) in [("an hour", 3600), ("a day", 86_400), ("a week", WEEK - 3600)] {
        let at = times.partition_point(|ms| *ms <= (WEEK - age) * 1000);
        println!("After {name}: one sample in {:.0} s.", (times[at] - times[at - 1]) as f64 / 1e3);
    }
    Ok(())
}
