//! `status.json`: the job's present verdict, and when that last held.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::folder::modified_ms;
use crate::{Folder, STATUS_FILE, json};

/// The time comes first, so that it can be renewed in place.
const START: &str = r#"{"updated_unix_ms":"#;
/// A watcher that another has relieved looks at the file only at one refresh in this many.
const STANDBY: u32 = 6;
const MOST_BYTES: u64 = 1 << 20;

fn stamped(verdict: &impl Serialize, updated_unix_ms: u64) -> io::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Status<T> {
        updated_unix_ms: u64,
        #[serde(flatten)]
        verdict: T,
    }
    json::to_vec(&Status { updated_unix_ms, verdict })
}

fn open(job: &Folder) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(job.at(STATUS_FILE).as_ref(), flags, Mode::empty())?.into())
}

/// One watcher's part in keeping the file up to date.
#[derive(Default)]
pub(crate) struct StatusFile {
    /// The time that the file had when this watcher last wrote or read it.
    known_ms: Option<u64>,
    refreshes_to_skip: u32,
}

impl StatusFile {
    /// Leaves in place what was written after `unless_after_ms`, by the folder's clock.
    pub fn save(
        &mut self,
        [job, own]: [&Folder; 2],
        verdict: &impl Serialize,
        now_ms: u64,
        unless_after_ms: Option<u64>,
    ) -> io::Result<()> {
        const DRAFT: &str = "draft-of-status";
        let (json, path) = (stamped(verdict, now_ms)?, || job.at(STATUS_FILE));
        if unless_after_ms.is_none() || own.add(DRAFT, path(), &json).is_err() {
            let written_ms = || fs::symlink_metadata(path()).and_then(|file| modified_ms(&file));
            if unless_after_ms.is_some_and(|limit| written_ms().is_ok_and(|written| written > limit)) {
                return Ok(());
            }
            own.replace(DRAFT, path(), &json)?;
        }
        *self = Self { known_ms: Some(now_ms), refreshes_to_skip: 0 };
        Ok(())
    }

    /// Renews the time, if nobody else has since this watcher last saw it. So the verdict's author does, and one of
    /// the others once that has gone. A write in place needs no free space, and cannot undo a newer verdict.
    pub fn refresh(&mut self, job: &Folder, now_ms: u64) -> io::Result<()> {
        if let Some(left) = self.refreshes_to_skip.checked_sub(1) {
            self.refreshes_to_skip = left;
            return Ok(());
        }
        let (file, now) = (open(job)?, format!("{now_ms},"));
        let mut head = vec![0; START.len() + now.len()];
        file.read_exact_at(&mut head, 0)?;
        let found = str::from_utf8(&head)
            .ok()
            .and_then(|head| head.strip_prefix(START)?.strip_suffix(',')?.parse().ok());
        if found.is_some() && found == self.known_ms {
            file.write_all_at(now.as_bytes(), START.len() as u64)?;
            self.known_ms = Some(now_ms);
        } else {
            *self = Self { known_ms: found, refreshes_to_skip: STANDBY - 1 };
        }
        Ok(())
    }
}

/// A status that tells of a hang or a fault.
pub struct Trouble {
    pub job: Option<String>,
    pub is_lasting: bool,
    /// By the folder's clock.
    pub written_ms: u64,
    /// Some of that job's watchers have not left, or were killed.
    pub has_watchers: bool,
}

fn read(file: &File) -> io::Result<Map<String, Value>> {
    Ok(serde_json::from_reader(io::BufReader::new(file.take(MOST_BYTES)))?)
}

fn is_calm(status: &Map<String, Value>) -> bool {
    matches!(status.get("kind").and_then(Value::as_str), Some("healthy" | "idle" | "paused"))
}

pub(crate) fn trouble(folder: &Folder) -> Option<Trouble> {
    let file = open(folder).ok()?;
    let status = read(&file).ok().filter(|status| !is_calm(status))?;
    let job = status.get("job").and_then(Value::as_str);
    Some(Trouble {
        job: job.map(Into::into),
        is_lasting: status.get("lasting") == Some(&Value::Bool(true)),
        written_ms: modified_ms(&file.metadata().ok()?).ok()?,
        has_watchers: job.is_some_and(|job| crate::rendezvous::has_members(folder, job)),
    })
}

/// For a process that outlives the job or its watcher: a status that tells of no trouble becomes `unknown`, with
/// this summary.
pub fn withdraw_status(job: &Path, summary: &str, now_ms: u64) -> io::Result<()> {
    withdraw(&Folder::of_job(job)?, summary, now_ms)
}

pub(crate) fn withdraw(job: &Folder, summary: &str, now_ms: u64) -> io::Result<()> {
    let mut status = read(&open(job)?)?;
    if !is_calm(&status) {
        return Ok(());
    }
    status.remove("updated_unix_ms");
    let changes = [("kind", "unknown"), ("confidence", "guess"), ("summary", summary)];
    status.extend(changes.map(|(key, text)| (key.into(), text.into())));
    let draft = format!(".status-{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
    job.replace(&draft, job.at(STATUS_FILE), &stamped(&status, now_ms)?)
}
