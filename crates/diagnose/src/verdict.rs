//! The verdict. Its JSON keys are a promise to scripts: add freely, never rename or remove.

use gpuwhy_recording::snapshot::{Frame, Gap};
use serde::Serialize;

pub use crate::gpu::GpuGroup;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Verdict {
    pub schema: u32,
    pub kind: Kind,
    /// One sentence that names the culprit, without its full stop.
    pub summary: String,
    pub confidence: Confidence,
    pub culprits: Vec<u32>,
    /// Whole sentences, the strongest first.
    pub evidence: Vec<String>,
    /// Whole sentences, the most useful first.
    pub next_steps: Vec<String>,
    pub host_groups: Vec<HostGroup>,
    pub gpu_groups: Vec<GpuGroup>,
    pub last_launches: Vec<LastLaunch>,
    pub gaps: Vec<Gap>,
    /// What the others wait for is working: the job is slow rather than deadlocked.
    pub busy: bool,
    /// How long the longest wait had lasted.
    pub stall_seconds: Option<f64>,
    /// The phases that the job is stuck in or ended in, the outermost first.
    pub phases: Vec<String>,
}

impl Verdict {
    pub fn new(kind: Kind, confidence: Confidence, summary: impl Into<String>) -> Self {
        Self {
            schema: 1,
            kind,
            summary: summary.into(),
            confidence,
            culprits: Vec::new(),
            evidence: Vec::new(),
            next_steps: Vec::new(),
            host_groups: Vec::new(),
            gpu_groups: Vec::new(),
            last_launches: Vec::new(),
            gaps: Vec::new(),
            busy: false,
            stall_seconds: None,
            phases: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Healthy,
    Idle,
    Paused,
    RankAbsent,
    RankExited,
    CollectiveMismatch,
    GpuWait,
    GridNotResident,
    GpuFault,
    DriverWait,
    HostWait,
    NodeFault,
    Unknown,
}

impl Kind {
    /// Whether this is a hang or a fault.
    pub fn is_trouble(self) -> bool {
        !matches!(self, Self::Healthy | Self::Idle | Self::Paused)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Confidence {
    Guess,
    Likely,
    Certain,
}

/// Host threads with the same stack.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HostGroup {
    pub ranks: Vec<u32>,
    pub threads: usize,
    /// The driver call, or else the system call, that they are in.
    pub call: Option<String>,
    /// The Python stack where there is one, else the native stack.
    pub frames: Vec<Frame>,
    /// Which of `frames` are the user's own code.
    pub own_frames: Vec<usize>,
    /// The native stack beneath a Python stack.
    pub native_frames: Vec<Frame>,
    pub pids: Vec<u32>,
    /// For a single thread that is not its process's main one.
    pub thread_name: Option<String>,
    /// Cores in use.
    pub cpu: f64,
    pub role: Role,
    /// What else is known of these threads, such as "holds the GIL".
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Culprit,
    Victim,
    Bystander,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LastLaunch {
    pub rank: u32,
    pub kernel: Option<String>,
    pub pid: u32,
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub stream: u64,
}
