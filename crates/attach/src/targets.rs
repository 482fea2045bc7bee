//! Which processes are meant, and which of them are ranks rather than launchers or workers.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use gpuwhy_debugger::rocgdb::{has_amd_gpu, has_rocm};
use gpuwhy_inspect::proc::{descendants, environment, named, open_files, program, pulse};
use gpuwhy_recording::snapshot::RunState;
use gpuwhy_watcher::{Launched, Variables, rank_of};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gpu {
    Nvidia,
    Amd,
}

#[derive(Clone)]
pub struct Member {
    pub parent: u32,
    pub gpu: Option<Gpu>,
    pub launched: Option<Launched>,
    /// It was asked for, and is not below another that was.
    is_root: bool,
}

/// By pid.
pub struct Family(pub BTreeMap<u32, Member>);

/// Not gpuwhy itself or what started it. Other users' processes count only if the user has none of that name.
pub fn by_name(name: &str) -> Vec<u32> {
    let ours: Vec<u32> =
        std::iter::successors(Some(std::process::id()), |&pid| Some(pulse(pid)?.parent)).take(1024).collect();
    let mut found = named(name);
    found.retain(|pid| !ours.contains(pid));
    let is_users = |pid: &u32| {
        std::fs::metadata(format!("/proc/{pid}"))
            .is_ok_and(|folder| folder.uid() == rustix::process::geteuid().as_raw())
    };
    if !rustix::process::geteuid().is_root() && found.iter().any(is_users) {
        found.retain(is_users);
    }
    found
}

impl Family {
    /// The live ones among these processes, and all below them.
    pub fn of(roots: &[u32]) -> Self {
        let below = roots.iter().flat_map(|&root| descendants(root)).filter(|&pid| !is_ours(pid));
        let member = |(pid, is_root)| {
            let parent = pulse(pid).filter(|pulse| pulse.state != RunState::Ended)?.parent;
            Some((pid, Member { parent, gpu: gpu_of(pid), launched: rank_of(pid), is_root }))
        };
        Self(
            roots
                .iter()
                .map(|&pid| (pid, true))
                .chain(below.map(|pid| (pid, false)))
                .filter_map(member)
                .collect(),
        )
    }

    pub fn ancestors(&self, pid: u32) -> impl Iterator<Item = u32> {
        let parent = |pid: &u32| Some(self.0.get(pid)?.parent).filter(|parent| self.0.contains_key(parent));
        std::iter::successors(parent(&pid), parent).take(self.0.len())
    }

    /// A rank has a GPU or a rank of its own, or was asked for. A fork inherits both, and what has ranks below
    /// it and no GPU is their launcher.
    pub fn ranks(&self, is_forked: impl Fn(u32) -> bool) -> Vec<u32> {
        let stands_out = |&(&pid, member): &(&u32, &Member)| match self.0.get(&member.parent) {
            Some(parent) if !member.is_root => {
                (member.gpu.is_some() && !(parent.gpu.is_some() && is_forked(pid)))
                    || (member.launched.is_some() && member.launched != parent.launched)
            }
            _ => true,
        };
        let mut ranks: Vec<u32> = self.0.iter().filter(stands_out).map(|(pid, _)| *pid).collect();
        let above: Vec<u32> = ranks.iter().flat_map(|&pid| self.ancestors(pid)).collect();
        // A launcher may have opened a GPU to count them.
        let is_launcher = |pid: &u32| {
            let has_ranks_below = || {
                self.0.iter().any(|(&other, member)| {
                    member.launched.is_some()
                        && member.launched != self.0[pid].launched
                        && self.ancestors(other).any(|above| above == *pid)
                })
            };
            above.contains(pid) && (self.0[pid].gpu.is_none() || has_ranks_below())
        };
        ranks.retain(|pid| !is_launcher(pid));
        ranks
    }
}

fn is_ours(pid: u32) -> bool {
    pid == std::process::id() || program(pid, "") == "gpuwhy"
}

fn gpu_of(pid: u32) -> Option<Gpu> {
    let is_nvidia = open_files(pid).iter().any(|path| path.starts_with("/dev/nvidia") || path == "/dev/dxg");
    match () {
        _ if has_amd_gpu(pid) => Some(Gpu::Amd),
        _ if is_nvidia => Some(Gpu::Nvidia),
        _ => has_rocm(pid).then_some(Gpu::Amd),
    }
}

/// The size of the process's job, and the part of it that runs on this node.
pub fn size_of_job(pid: u32, rank: u32) -> Option<(u32, f64)> {
    let fits = |size: &u32| rank < *size;
    let mut places = Variables::of_process(pid).places().filter(|place| place.rank == Some(rank));
    let (size, local) = places.find_map(|place| Some((place.size.filter(fits)?, place.local_size)))?;
    let nodes = || environment(pid, &["SLURM_STEP_NUM_NODES"]).pop()?.1.parse::<u32>().ok();
    let of_one_node = || nodes().map(|nodes| 1.0 / f64::from(nodes.max(1)));
    Some((size, local.map(|local| f64::from(local) / f64::from(size)).or_else(of_one_node).unwrap_or(0.0)))
}
