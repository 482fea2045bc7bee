//! What a node's sampler knew at one moment.

use serde::{Deserialize, Serialize};

use super::Gap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub host: String,
    pub started_unix_ms: u64,
    pub updated_unix_ms: u64,
    /// It was sampled without a job, so every device counts.
    pub alone: bool,
    pub gpus: Vec<NodeGpu>,
    /// The oldest first. Nothing from before the sampler's start is among them.
    pub events: Vec<NodeEvent>,
    /// Those whose hardware is absent are left out.
    pub sources: Vec<SourceStatus>,
    /// The share of the latest scheduling periods in which the job's cgroup ran out of CPU time.
    pub cpu_throttled: Option<f64>,
    /// The bytes that the job's cgroup may use.
    pub memory_limit: Option<u64>,
}

/// Whether the job has to do with a device or an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Usage {
    Used,
    Unused,
    #[default]
    #[serde(other)]
    Unknown,
}

/// With its latest values, in base units.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeGpu {
    pub source: String,
    pub device: String,
    pub model: Option<String>,
    pub usage: Usage,
    /// The job's processes that the driver has listed on it.
    pub pids: Vec<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// The pid and the bytes of the others that it lists now, the largest first. Inside a PID namespace, the driver's
    /// pids may be those outside: then `pids` is empty, and the job's own are among these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_processes: Vec<(u32, u64)>,
    /// How many the driver lists in all.
    pub processes: usize,
    pub memory_used: Option<f64>,
    pub memory_total: Option<f64>,
    pub utilization: Option<f64>,
    pub power: Option<f64>,
    pub power_limit: Option<f64>,
    pub clock: Option<f64>,
    pub clock_max: Option<f64>,
    pub temperature: Option<f64>,
    /// What holds its clock down: "thermal", "power_brake", "hardware" or "power_cap".
    pub throttled: Vec<String>,
}

/// Repeats that follow each other closely are one event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeEvent {
    pub kind: NodeEventKind,
    pub source: String,
    pub device: String,
    /// The metric that showed it.
    pub metric: String,
    /// An Xid's number.
    pub code: Option<u64>,
    pub count: u64,
    pub first_unix_ms: u64,
    pub last_unix_ms: u64,
    /// The link is up again, or the GPU answers again.
    pub is_over: bool,
    pub usage: Usage,
    /// Where a log tells of it, which then gives no time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_line: Option<super::LogLine>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeEventKind {
    Xid,
    GpuLost,
    /// An error in a GPU's memory that could not be corrected.
    Ecc,
    LinkDown,
    Retries,
    OomKill,
    /// A later gpuwhy recorded it.
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceStatus {
    pub name: String,
    pub is_plugin: bool,
    pub state: SourceState,
    /// What is wrong, or what last was. It completes "…, because".
    pub trouble: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SourceState {
    Starting,
    Slow,
    Stuck,
    /// It could not be loaded or initialised.
    Failed,
    Crashed,
    Finished,
    #[default]
    #[serde(other)]
    Running,
}

impl Node {
    /// One for each source that is or was in trouble.
    pub fn gaps(&self) -> impl Iterator<Item = (&SourceStatus, Gap)> {
        self.sources.iter().filter_map(|source| {
            let (some, kind) = (source.state != SourceState::Failed, source.is_plugin);
            let (some, kind) = (if some { "some " } else { "" }, if kind { "the plugin " } else { "" });
            let what = format!("{some}samples of {kind}{} on {}", source.name, self.host);
            Some((source, Gap::new(what, source.trouble.as_ref()?)))
        })
    }
}
