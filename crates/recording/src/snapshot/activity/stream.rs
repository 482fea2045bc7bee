//! A process's streams: what each has left to do, and which wait for which.

use serde::{Deserialize, Serialize};

use super::{Activity, Work};

/// Its launches, copies, callbacks and waits are numbered from 1, in the order in which it does them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stream {
    /// No other stream of the process has had it, even if it had the same handle.
    pub id: u32,
    pub handle: u64,
    /// As the process numbers its devices.
    pub device: Option<u32>,
    /// Whether it takes turns with its context's legacy stream. `None` if its creation was not seen.
    pub blocking: Option<bool>,
    /// The last number that is known to have finished.
    pub finished: u64,
    /// The last number that was given out.
    pub enqueued: u64,
    /// The oldest of what is left, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub work: Vec<Run>,
    /// In order: the oldest, and then the latest for each other stream. They include the turns with the legacy stream.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits: Vec<StreamWait>,
    /// The number of its first host callback that has not returned, or of the graph that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub callback: Option<u64>,
}

/// Like work with consecutive numbers. Its `count` says how many.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub first: u64,
    #[serde(flatten)]
    pub work: Work,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamWait {
    /// Its own number.
    pub sequence: u64,
    pub awaits: StreamPoint,
}

/// A stream has finished everything up to and including a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StreamPoint {
    /// Its `id`.
    pub stream: u32,
    pub sequence: u64,
}

impl Activity {
    pub fn stream(&self, id: u32) -> Option<&Stream> {
        self.streams.iter().find(|stream| stream.id == id)
    }

    /// Leaves of the streams only what decides who waits for whom, which is the ways to host callbacks.
    pub fn reduce_streams(&mut self) {
        if self.streams.iter().all(|stream| stream.callback.is_none()) {
            self.streams = Vec::new();
            self.waits.iter_mut().for_each(|wait| wait.awaits = None);
        }
        self.streams.iter_mut().for_each(|stream| stream.work = Vec::new());
    }
}
