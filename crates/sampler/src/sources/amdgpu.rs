//! AMD's GPUs, from `class/drm` and their hwmon folders.

use std::path::Path;

use super::files::{entries, field, number, text};
use crate::scheduler::Occasion;
use crate::source::{Batch, Context, Count, Device, Outcome, Report, Unfit, scaled};

/// A metric, its unit, the files that may hold it, and what one count of theirs is.
type Gauge = (&'static str, &'static str, &'static [&'static str], f64);

const OF_DEVICE: [Gauge; 4] = [
    ("utilization", "ratio", &["gpu_busy_percent"], 1e-2),
    ("memory_utilization", "ratio", &["mem_busy_percent"], 1e-2),
    ("memory_used", "bytes", &["mem_info_vram_used"], 1.0),
    ("memory_total", "bytes", &["mem_info_vram_total"], 1.0),
];

const OF_HWMON: [Gauge; 5] = [
    ("power", "watts", &["power1_average", "power1_input"], 1e-6),
    ("power_limit", "watts", &["power1_cap"], 1e-6),
    // An MI300 has no sensor at its edge, which is the first.
    ("temperature", "celsius", &["temp1_input", "temp2_input"], 1e-3),
    ("clock", "hertz", &["freq1_input"], 1.0),
    ("memory_clock", "hertz", &["freq2_input"], 1.0),
];

pub fn initialize(context: &Context) -> Outcome {
    let mut outcome = Err(Unfit::Absent);
    for (name, card) in entries(context.sysfs().join("class/drm")) {
        let folder = card.join("device");
        // A connector such as card0-DP-1 is no card.
        let is_card = name.strip_prefix("card").is_some_and(|number| number.parse::<u32>().is_ok());
        let is_amd = || match text(folder.join("uevent")) {
            Some(uevent) => uevent.lines().any(|line| line == "DRIVER=amdgpu"),
            None => OF_DEVICE.iter().any(|(_, _, files, _)| folder.join(files[0]).exists()),
        };
        if !is_card || !is_amd() {
            continue;
        }
        let mut files = entries(folder.join("drm")).into_iter().map(|(name, _)| format!("dev/dri/{name}"));
        let file = files.find(|file| file.contains("renderD") && context.beside_sysfs(file).is_some());
        let model = text(folder.join("product_name")).filter(|model| !model.is_empty());
        context.report(Report::Device(Device { name: name.clone(), is_gpu: true, model, file, cuda: None }));
        let hwmon = entries(folder.join("hwmon")).into_iter().next().map(|(_, path)| path);
        let mut reads = 0u64;
        context.sample(&name, move |batch, occasion| {
            // Reading a sleeping GPU would keep it awake.
            if text(folder.join("power/runtime_status")).is_some_and(|status| status == "suspended") {
                return;
            }
            read(batch, &folder, &OF_DEVICE);
            hwmon.iter().for_each(|hwmon| read(batch, hwmon, &OF_HWMON));
            // The driver asks the hardware for these.
            reads += 1;
            if reads % 10 != 1 && occasion == Occasion::Due {
                return;
            }
            let errors = text(folder.join("ras/umc_err_count")).unwrap_or_default();
            batch.counter("ecc_corrected", "", field(&errors, "ce"), Count::PLAIN);
            batch.counter("ecc_uncorrected", "", field(&errors, "ue"), Count::PLAIN);
            batch.counter("pcie_replays", "", number(folder.join("pcie_replay_count")), Count::PLAIN);
        });
        outcome = Ok(None);
    }
    outcome
}

fn read(batch: &mut Batch, folder: &Path, gauges: &[Gauge]) {
    for &(metric, unit, files, scale) in gauges {
        let value = files.iter().find_map(|file| text(folder.join(file))?.parse::<i64>().ok());
        batch.gauge(metric, unit, value.map(|value| scaled(value as f64, scale)));
    }
}
