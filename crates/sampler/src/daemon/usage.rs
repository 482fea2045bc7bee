//! Which of the node's devices are the job's, so that another's fault is not laid on it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use gpuwhy_recording::snapshot::{NodeEvent, NodeEventKind, NodeGpu, Usage};

use super::readings::Readings;
use crate::source::Device;
use crate::wire::{Join, Presence, pid_namespace};

/// Reading the descriptors of a large job is spaced out so that it takes this small a part of a core.
const SCAN_SHARE: u32 = 1000;
const MOST_PIDS: usize = 64;
const MOST_OTHERS: usize = 8;
/// An out-of-memory kill is the job's if the job lost a process this close to it.
const CLOSE_MS: u64 = 10_000;

pub struct Tracked {
    pub source: String,
    pub device: Device,
    /// Those that the driver lists now, with their bytes.
    pub users: Vec<(u32, u64)>,
    /// The job's among all that it has listed.
    pub pids: Vec<u32>,
    was_opened: bool,
}

impl Tracked {
    /// The largest few that are not the job's.
    pub fn other_processes(&self) -> Vec<(u32, u64)> {
        let mut others = self.users.clone();
        others.retain(|(pid, bytes)| *bytes > 0 && !self.pids.contains(pid));
        others.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        others.truncate(MOST_OTHERS);
        others
    }
}

pub struct Job {
    is_absent: bool,
    /// With whether their process ids are ours.
    links: BTreeMap<u64, (bool, Presence)>,
    watchers: BTreeSet<u64>,
    pub devices: Vec<Tracked>,
    /// What the sampler before knew.
    inherited: Vec<NodeGpu>,
    has_gpu: bool,
    /// Each link's `CUDA_VISIBLE_DEVICES`.
    visible: BTreeSet<Option<String>>,
    has_scanned: bool,
    /// Some process's descriptors could not be read.
    is_opaque: bool,
    next_scan: Instant,
    losses: VecDeque<u64>,
}

impl Job {
    pub fn new(is_absent: bool, inherited: &[NodeGpu]) -> Self {
        let (links, devices, visible, losses, has_gpu, has_scanned, is_opaque) = Default::default();
        let (inherited, next_scan) = (inherited.to_vec(), Instant::now());
        Self {
            is_absent,
            links,
            watchers: BTreeSet::new(),
            devices,
            inherited,
            has_gpu,
            visible,
            has_scanned,
            is_opaque,
            next_scan,
            losses,
        }
    }

    pub fn join(&mut self, link: u64, join: &Join) {
        let is_ours = join.pid_namespace == pid_namespace();
        self.is_absent &= join.settings.alone;
        self.is_opaque |= !is_ours;
        self.links.insert(link, (is_ours, Presence::default()));
        self.watchers.extend((!join.settings.alone).then_some(link));
        self.visible.insert(join.visible_gpus.clone());
    }

    pub fn is_absent(&self) -> bool {
        self.is_absent
    }

    /// Whether the link is a watcher's, and has not left.
    pub fn is_watched_by(&self, link: u64) -> bool {
        self.watchers.contains(&link)
    }

    pub fn update(&mut self, link: u64, presence: Presence) {
        let Some((_, old)) = self.links.get_mut(&link) else { return };
        let has_lost = old.pids.iter().any(|pid| presence.pids.binary_search(pid).is_err());
        self.has_gpu |= presence.has_gpu;
        let has_changed = std::mem::replace(old, presence).pids != old.pids;
        self.note_loss(has_lost);
        if has_changed {
            self.match_users();
        }
    }

    pub fn leave(&mut self, link: u64) {
        self.watchers.remove(&link);
        let was_there = self.links.remove(&link).is_some();
        self.note_loss(was_there);
    }

    fn note_loss(&mut self, has_lost: bool) {
        let now = crate::unix_ms();
        if has_lost && self.losses.front().is_none_or(|last| last.abs_diff(now) > 1000) {
            self.losses.push_front(now);
            self.losses.truncate(32);
        }
    }

    pub fn vitals(&self) -> impl Iterator<Item = &gpuwhy_recording::live::Vitals> {
        self.links.values().flat_map(|(_, presence)| &presence.vitals)
    }

    pub fn stalled_ms(&self) -> u64 {
        self.links.values().map(|(_, presence)| presence.stalled_ms).max().unwrap_or(0)
    }

    pub fn add_device(&mut self, source: &str, device: Device) {
        // Another task may take over a GPU.
        if self.devices.iter().any(|known| known.source == source && known.device.name == device.name) {
            return;
        }
        let before = self.inherited.iter().find(|gpu| gpu.source == source && gpu.device == device.name);
        let pids = before.map(|gpu| gpu.pids.clone()).unwrap_or_default();
        self.devices.push(Tracked {
            source: source.into(),
            device,
            users: Vec::new(),
            pids,
            was_opened: false,
        });
    }

    pub fn set_users(&mut self, source: &str, device: &str, users: Vec<(u32, u64)>) {
        if let Some(tracked) = self.devices.iter_mut().find(|t| t.source == source && t.device.name == device)
        {
            tracked.users = users;
        }
        self.match_users();
    }

    fn pids(&self) -> BTreeSet<u32> {
        let ours = self.links.values().filter(|(is_ours, _)| *is_ours);
        ours.flat_map(|(_, presence)| presence.pids.iter().copied()).collect()
    }

    fn match_users(&mut self) {
        let job = self.pids();
        for tracked in &mut self.devices {
            let new: Vec<u32> = tracked
                .users
                .iter()
                .map(|(pid, _)| *pid)
                .filter(|pid| job.contains(pid) && !tracked.pids.contains(pid))
                .collect();
            tracked.pids.extend(new);
            tracked.pids.drain(..tracked.pids.len().saturating_sub(MOST_PIDS));
        }
    }

    pub fn scan_if_due(&mut self) {
        let began = Instant::now();
        if began < self.next_scan
            || self.devices.iter().all(|t| t.device.file.is_none() || t.was_opened || !t.pids.is_empty())
        {
            return;
        }
        for pid in self.pids() {
            // procfs would also ask for each descriptor's mode, which doubles the cost.
            let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd"));
            self.is_opaque |=
                descriptors.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
                    && std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| !words.is_empty());
            self.has_scanned |= descriptors.is_ok();
            for file in
                descriptors.into_iter().flatten().filter_map(|entry| entry.ok()?.path().read_link().ok())
            {
                for tracked in &mut self.devices {
                    tracked.was_opened |= tracked.device.file.as_ref().is_some_and(|own| file.ends_with(own));
                }
            }
        }
        self.next_scan = began + (began.elapsed() * SCAN_SHARE).min(Duration::from_secs(60));
    }

    /// The best evidence decides: the driver's list of processes, then open files, then the job's variables.
    pub fn usage(&self, tracked: &Tracked, readings: &Readings) -> Usage {
        let Tracked { source, device, .. } = tracked;
        let is_closed = device.file.is_some() && !tracked.was_opened && self.has_scanned && !self.is_opaque;
        let peers = || self.devices.iter().filter(|other| other.source == *source);
        match &device.cuda {
            _ if self.is_absent => Usage::Unknown,
            _ if !tracked.pids.is_empty() => Usage::Used,
            Some(_) if peers().any(|other| !other.pids.is_empty()) => Usage::Unused,
            // CUDA opens GPUs that it does not use, and may have opened this one since the last scan.
            Some(_) if is_closed && peers().any(|other| other.was_opened) => Usage::Unused,
            Some(_) if !self.has_gpu && !tracked.was_opened => Usage::Unused,
            Some((index, uuid)) if !self.visible.iter().any(|list| is_visible(list, *index, uuid)) => {
                Usage::Unused
            }
            Some(_) => Usage::Unknown,
            None if is_closed => Usage::Unused,
            // NCCL opens every adapter, and ROCm every GPU.
            None if tracked.was_opened && !device.is_gpu => {
                let sent = readings.entry(source, &device.name, "port_xmit_data");
                if sent.is_some_and(|sent| sent.last.value == sent.first) {
                    Usage::Unused
                } else {
                    Usage::Used
                }
            }
            None => Usage::Unknown,
        }
    }

    pub fn usage_of_event(&self, event: &NodeEvent, readings: &Readings) -> Usage {
        if event.kind == NodeEventKind::OomKill {
            let has_lost = self.losses.iter().any(|at| at.abs_diff(event.last_unix_ms) <= CLOSE_MS);
            return if has_lost && !self.is_absent { Usage::Used } else { event.usage };
        }
        let tracked = self.devices.iter().find(|t| t.source == event.source && t.device.name == event.device);
        tracked.map_or(event.usage, |tracked| self.usage(tracked, readings))
    }
}

/// A MIG instance's name does not say which GPU it is part of.
fn is_visible(list: &Option<String>, index: u32, uuid: &str) -> bool {
    let names = |word: &str| {
        word.parse() == Ok(index)
            || word.starts_with("MIG-")
            || (word.starts_with("GPU-") && uuid.starts_with(word))
    };
    list.as_ref().is_none_or(|list| list.split(',').map(str::trim).any(names))
}
