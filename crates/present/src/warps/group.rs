//! A group of lanes as the verdict shows it. Its JSON keys are a promise to scripts.

use gpuwhy_diagnose::diagnosis::Role;
use gpuwhy_diagnose::warps::{Group, LibraryCall, Unit, volume};
use gpuwhy_recording::snapshot::{Frame, GpuKernel, GpuWait};
use serde::Serialize;

use super::lanes;
use crate::words::{count, ranges};

const MOST_RANGES: usize = 32;

/// Lanes of one kernel with the same stack and the same wait.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(remote = "Self")]
pub struct GpuGroup {
    pub ranks: Vec<u32>,
    /// How many of the job's ranks have this pattern, where all were looked at.
    pub spread: Option<Spread>,
    pub kernel: Option<String>,
    pub unit: Unit,
    /// Warps with at least one lane here.
    #[serde(skip)]
    pub warps: u64,
    #[serde(skip)]
    pub threads: u64,
    /// Its share of the PC samples. Samples count no warps, threads or blocks, which are then `null` in JSON.
    pub share: Option<f64>,
    pub wait: WaitKind,
    pub frames: Vec<Frame>,
    /// What the hint table says is waited for.
    pub hint: Option<String>,
    pub role: Role,
    /// A few warps that are where no other block's are.
    pub odd: bool,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    /// Blocks with at least one lane here, or 0 if that is not known.
    #[serde(skip)]
    pub blocks: u64,
    /// Linear block indices, such as "0-6,8-263". Each set is the union over the group.
    pub block_ranges: String,
    /// Warps, counted within their block.
    pub warp_ranges: String,
    /// `None` for whole warps.
    pub lane_ranges: Option<String>,
    /// The three sets in words, such as "warp 3 of block 7".
    pub members: String,
    /// The offset of the instruction in its function, where no line is known.
    pub offset: Option<u64>,
    pub library_call: Option<LibraryCall>,
    /// What else is known, such as "barrier 3, for 96 threads".
    pub notes: Vec<String>,
    /// The index of the frame to name.
    #[serde(skip)]
    pub focus: usize,
    /// What the hint table says to try.
    #[serde(skip)]
    pub advice: Option<String>,
}

impl Serialize for GpuGroup {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Json<'a> {
            #[serde(flatten, with = "GpuGroup")]
            group: &'a GpuGroup,
            warps: Option<u64>,
            threads: Option<u64>,
            blocks: Option<u64>,
        }
        let [warps, threads, blocks] =
            [self.warps, self.threads, self.blocks].map(|count| self.share.is_none().then_some(count));
        let blocks = blocks.filter(|&blocks| blocks > 0 || self.warps == 0);
        Json { group: self, warps, threads, blocks }.serialize(serializer)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Spread {
    Unique,
    Uncommon,
    Common,
}

impl Spread {
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Unique => "unique",
            Self::Uncommon => "uncommon",
            Self::Common => "common",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum WaitKind {
    Spin,
    Barrier,
    WarpSync,
    Mbarrier,
    Fault,
    Running,
    /// `null` in JSON.
    #[serde(untagged)]
    Unknown,
}

impl WaitKind {
    pub(super) fn of(wait: &GpuWait) -> Self {
        match wait {
            GpuWait::Running => Self::Running,
            GpuWait::Spin(_) => Self::Spin,
            GpuWait::Barrier(_) | GpuWait::ClusterBarrier | GpuWait::EarlierKernel => Self::Barrier,
            GpuWait::WarpSync => Self::WarpSync,
            GpuWait::Mbarrier(_) => Self::Mbarrier,
            GpuWait::Fault(_) => Self::Fault,
            GpuWait::Unknown => Self::Unknown,
        }
    }

    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Spin => "spin",
            Self::Barrier => "barrier",
            Self::WarpSync => "warp-sync",
            Self::Mbarrier => "mbarrier",
            Self::Fault => "fault",
            Self::Running => "running",
            Self::Unknown => "unknown",
        }
    }
}

impl GpuGroup {
    pub(super) fn of(group: &Group) -> Self {
        let members = &group.members;
        let placed = || members.iter().filter(|member| member.block.is_placed());
        let common = |size: fn(&GpuKernel) -> [u32; 3]| {
            let first = size(members.first()?.launch.kernel);
            (volume(first) > 0 && members.iter().all(|member| size(member.launch.kernel) == first))
                .then_some(first)
        };
        let odd = (group.odd && group.share.is_none()).then(|| "the odd one".to_owned());
        Self {
            ranks: group.ranks.clone(),
            spread: None,
            kernel: group.kernel.map(Into::into),
            unit: group.unit,
            warps: group.warps,
            threads: group.threads,
            share: group.share,
            wait: WaitKind::of(&group.wait),
            frames: group.frames.iter().copied().cloned().collect(),
            hint: group.hint.and_then(|hint| hint.waits_for.clone()),
            role: group.role,
            odd: group.odd,
            grid: common(|kernel| kernel.grid),
            block: common(|kernel| kernel.block),
            blocks: group.blocks,
            block_ranges: ranges(placed().map(|member| member.launch.linear(member.block)), MOST_RANGES),
            warp_ranges: ranges(placed().flat_map(|member| member.lanes.warp_numbers()), MOST_RANGES),
            lane_ranges: lanes::lanes(members).map(|lanes| ranges(lanes, MOST_RANGES)),
            members: if group.share.is_some() {
                count(group.samples, "sample")
            } else {
                lanes::members(members)
            },
            offset: group.offset,
            library_call: group.library_call.clone(),
            notes: odd.into_iter().chain(lanes::notes(&group.wait, members)).collect(),
            focus: group.focus(),
            advice: group.hint.and_then(|hint| hint.advice.clone()),
        }
    }
}
