//! Writes `status.json`, which independent jobs may share. One that is well does not hide another's trouble.

use std::io;
use std::time::{Duration, Instant};

use gpuwhy_present::verdict::Verdict;
use gpuwhy_recording::Store;
use serde::Serialize;

use crate::unix_ms;

/// A job that is still there renews its status within this time.
const RENEWED_WITHIN: Duration = Duration::from_secs(12);

/// Who writes a status.
#[derive(Clone)]
pub struct Author {
    /// The names that its job has had, the present one last.
    pub jobs: Vec<String>,
    /// By the folder's clock, once that is known.
    pub joined_ms: Option<u64>,
    pub started_at: Instant,
}

pub struct Status {
    pub verdict: Verdict,
    pub author: Author,
    pub occasion: Occasion,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// It gives way to whatever another watcher has written since this one joined.
    Start,
    Change,
    /// It holds although the job goes on, as wrong data does.
    Lasting,
}

#[derive(Serialize)]
struct Written<'a> {
    #[serde(flatten)]
    verdict: &'a Verdict,
    job: Option<&'a String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    lasting: bool,
}

impl Status {
    /// Gives false if it is to be tried again.
    pub fn write(&self, store: &mut Store) -> io::Result<bool> {
        let Self { verdict, author, occasion } = self;
        let joined_ms = author.joined_ms.unwrap_or(u64::MAX);
        if let Some(trouble) = (!verdict.kind.is_trouble()).then(|| store.standing_trouble()).flatten() {
            let is_ours = trouble.job.as_ref().is_none_or(|job| author.jobs.contains(job));
            if trouble.written_ms > joined_ms && (trouble.is_lasting || !is_ours) {
                return Ok(true);
            }
            if !is_ours && trouble.has_watchers && author.started_at.elapsed() < RENEWED_WITHIN {
                return Ok(false);
            }
        }
        let written = Written { verdict, job: author.jobs.last(), lasting: *occasion == Occasion::Lasting };
        match occasion {
            Occasion::Start => store.save_first_status(&written, unix_ms(), joined_ms)?,
            Occasion::Change | Occasion::Lasting => store.save_status(&written, unix_ms())?,
        }
        Ok(true)
    }
}
