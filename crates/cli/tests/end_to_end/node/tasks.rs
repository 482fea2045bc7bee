//! Under `srun --gpus-per-task`, each task may use only its own GPU.

use std::path::PathBuf;

use super::support::*;
use crate::job::{Job, run};

/// Its `dev` stands for what its device cgroup allows.
fn task(gpu: u32, output: &str) -> Job {
    let nvml = PathBuf::from(library("libnvidia-ml-task.c", "nvml-task/libnvidia-ml.so.1", &[]));
    let (file, watts) = (format!("dev/nvidia{gpu}"), format!("{gpu}000"));
    let folder = folder_with(&[("sys/empty", ""), (&file, ""), ("nvml/0.power", &watts)]);
    let mut command = run(&format!("--stall 10m --sysfs sys --period 100ms -o {output}"), &["cat"]);
    command.env("LD_LIBRARY_PATH", nvml.parent().unwrap()).env("SLURM_STEP_ID", "0");
    Job::start_in(folder, command.env("TASK_GPU", gpu.to_string()))
}

#[test]
fn every_tasks_gpu_is_sampled_under_its_own_name() {
    let mut first = task(2, "out");
    await_value(&mut first, "nvml gpu2 power", 2.0);
    let mut second = task(5, first.path("out").to_str().unwrap());
    await_value(&mut first, "nvml gpu5 power", 5.0);
    put(second.path("nvml/0.xid"), 79);
    await_node(&mut first, "the Xid", |node| node.events.iter().any(|event| event.device == "gpu5"));
    assert!(helpers(&second, "sampler").is_empty());
    assert!(second.end().success());
    second.wait_for("the end of its source", |job| are_all_gone(job).then_some(()));
    assert!(first.end().success());
    await_node(&mut first, "one source without trouble", |node| {
        node.sources.iter().filter(|source| source.name == "nvml").map(|it| &it.trouble).eq([&None])
    });
}
