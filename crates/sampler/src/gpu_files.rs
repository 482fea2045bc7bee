//! Which of the node's NVIDIA GPUs a process may use, by the numbers of their files under `/dev`.
//!
//! Under `srun --gpus-per-task`, Slurm gives each task a device cgroup of its own. NVML then shows a process only
//! its task's GPUs, and counts them from 0.

use std::collections::BTreeSet;
use std::path::Path;

use rustix::fs::{Access, access};

use crate::Options;

pub type GpuFiles = BTreeSet<u32>;

/// None outside a step of Slurm's.
pub fn of_this_task(options: &Options) -> GpuFiles {
    if std::env::var_os("SLURM_STEP_ID").is_none() {
        return GpuFiles::new();
    }
    let beside = options.sysfs.as_ref().and_then(|sysfs| Some(Path::new(sysfs).parent()?.join("dev")));
    let files = beside.filter(|dev| dev.is_dir()).unwrap_or("/dev".into()).read_dir();
    let usable = |file: std::fs::DirEntry| {
        let number = file.file_name().to_str()?.strip_prefix("nvidia")?.parse().ok()?;
        // This asks the cgroup too, and unlike opening the file it does not wake the GPU.
        access(file.path(), Access::READ_OK | Access::WRITE_OK).ok().map(|()| number)
    };
    files.into_iter().flatten().flatten().filter_map(usable).collect()
}
