//! One watcher's use of the meeting's folder. Any call may block for as long as the file system does.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Notice;
use super::series::{self, found, names};
use crate::folder::{Folder, modified_ms};
use crate::reader::MAX_DOCUMENT_BYTES;
use crate::snapshot::Snapshot;

const MAX_NOTICE_BYTES: u64 = 1 << 20;
/// In the job's folder.
pub const ROOT: &str = "meeting";
const RANKS: &str = "ranks";
const SEATS: &str = "seats";
const FLOOR: &str = "floor";
const FAULTS: &str = "faults";
const LEFT: &str = "left";

pub struct Room {
    job: PathBuf,
    /// Of the group's folder, if it has one of its own.
    group: Option<String>,
    seat: Member,
    /// By the folder's clock, like every time here.
    pub joined_ms: u64,
}

/// A watcher's file. Its name says all that the merging watcher has to poll, so one listing shows everyone's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: String,
    pub joined_ms: u64,
    /// The latest round that it has heard of.
    pub round: u64,
    /// The file holds its snapshot for that round.
    pub has_answered: bool,
}

impl Member {
    fn name(&self) -> String {
        let state = if self.has_answered { "answered" } else { "heard" };
        format!("{}.{}.{}.{state}", self.id, self.joined_ms, self.round)
    }

    fn parse(name: &str) -> Option<Self> {
        let [id, joined_ms, round, state] = name.split('.').collect::<Vec<_>>()[..] else { return None };
        let (joined_ms, round) = (joined_ms.parse().ok()?, round.parse().ok()?);
        Some(Self { id: id.into(), joined_ms, round, has_answered: state == "answered" })
    }
}

impl Room {
    /// `id` and `group` become parts of file names, and `id` has no dot.
    pub fn join(job: &Path, group: Option<&str>, id: &str) -> io::Result<Self> {
        let seat = Member { id: id.into(), joined_ms: 0, round: 0, has_answered: false };
        let mut room = Self { job: job.into(), group: group.map(Into::into), seat, joined_ms: 0 };
        let (seats, now) = room.write_draft(&[])?;
        (room.joined_ms, room.seat.joined_ms) = (now, now);
        room.take_seat(&seats, &room.seat.name())?;
        // It is polled from now on, and NFS would remember that it is missing.
        room.make(FLOOR)?;
        Ok(room)
    }

    fn path<'a>(&'a self, part: Option<&'a str>) -> Vec<&'a str> {
        [Some(ROOT), self.group.as_deref(), part].into_iter().flatten().collect()
    }

    fn whole(&self) -> io::Result<Folder> {
        Folder::open(&self.job, &self.path(None))
    }

    /// NFS denies a name that it once missed until it checks the parent anew. Opening that for reading makes it
    /// do so, and `O_PATH` does not.
    fn open(&self, part: &str) -> io::Result<Folder> {
        let open = || Folder::open(&self.job, &self.path(Some(part)));
        open().or_else(|_| fs::read_dir(self.whole()?.at("")).and_then(|_| open()))
    }

    /// The last watcher to leave takes the folders away.
    fn make(&self, part: &str) -> io::Result<Folder> {
        self.open(part).or_else(|_| Folder::make(&self.job, &self.path(Some(part))))
    }

    fn draft(&self) -> String {
        format!("{}.draft", self.seat.id)
    }

    /// Gives the folder of seats, in which it is, and the time there.
    fn write_draft(&self, bytes: &[u8]) -> io::Result<(Folder, u64)> {
        let create = || self.make(SEATS).and_then(|seats| Ok((seats.create(&self.draft())?, seats)));
        let (mut file, seats) = create().or_else(|_| create())?;
        file.write_all(bytes)?;
        Ok((seats, modified_ms(&file.metadata()?)?))
    }

    /// Shows that this watcher is alive, and gives the folder's time.
    pub fn touch(&mut self) -> io::Result<u64> {
        // A new file gets the server's time. It replaces the answer, which must have been read by now.
        self.seat_with(self.seat.round, None)
    }

    fn take_seat(&self, seats: &Folder, old: &str) -> io::Result<()> {
        let new = self.seat.name();
        fs::rename(seats.at(&self.draft()), seats.at(&new))?;
        if old != new {
            seats.remove(old);
        }
        Ok(())
    }

    /// The latest round and its notice. One that is still being written reads as a question.
    pub fn floor(&self) -> io::Result<Option<(u64, Notice)>> {
        let Some(floor) = found(self.open(FLOOR))? else { return Ok(None) };
        let Some(round) = series::latest(&floor)? else { return Ok(None) };
        let mut text = Vec::new();
        if let Some(file) = found(File::open(floor.at(&round.to_string())))? {
            file.take(MAX_NOTICE_BYTES).read_to_end(&mut text)?;
        }
        Ok(Some((round, serde_json::from_slice(&text).unwrap_or_default())))
    }

    /// Of all that try for a round, exactly one gets it.
    pub fn claim(&self, round: u64, notice: &Notice) -> io::Result<bool> {
        series::claim(&self.make(FLOOR)?, round, &serde_json::to_vec(notice)?)
    }

    pub fn post(&self, round: u64, notice: &Notice) -> io::Result<()> {
        let (seats, _) = self.write_draft(&serde_json::to_vec(notice)?)?;
        fs::rename(seats.at(&self.draft()), self.open(FLOOR)?.at(&round.to_string()))
    }

    /// Whether this watcher is the first to tell of a fault since it joined, or within `aftermath`.
    pub fn claim_fault(&mut self, aftermath: Duration) -> io::Result<bool> {
        let (seats, now) = self.write_draft(&[])?;
        seats.remove(&self.draft());
        let faults = self.make(FAULTS)?;
        let latest = series::latest(&faults)?;
        if let Some(number) = latest {
            let told_ms = modified_ms(&fs::metadata(faults.at(&number.to_string()))?)?;
            if told_ms >= self.joined_ms && u128::from(now.saturating_sub(told_ms)) < aftermath.as_millis() {
                return Ok(false);
            }
        }
        series::claim(&faults, latest.map_or(1, |number| number.saturating_add(1)), &[])
    }

    /// Puts this watcher's id on a rank, over any that an earlier run has left there.
    pub fn claim_rank(&self, rank: u32) -> io::Result<()> {
        let (seats, _) = self.write_draft(self.seat.id.as_bytes())?;
        fs::rename(seats.at(&self.draft()), self.make(RANKS)?.at(&rank.to_string()))
    }

    /// Whether another watcher has claimed the rank since this one did.
    pub fn is_contested(&self, rank: u32) -> io::Result<bool> {
        let file = self.open(RANKS).and_then(|ranks| File::open(ranks.at(&rank.to_string())));
        let Some(file) = found(file)? else { return Ok(false) };
        let mut id = Vec::new();
        file.take(MAX_NOTICE_BYTES).read_to_end(&mut id)?;
        Ok(!id.is_empty() && id != self.seat.id.as_bytes())
    }

    /// Says that an answer is on its way.
    pub fn acknowledge(&mut self, round: u64) -> io::Result<()> {
        self.seat_with(round, None).map(drop)
    }

    pub fn answer(&mut self, round: u64, snapshot: &Snapshot) -> io::Result<()> {
        self.seat_with(round, Some(&pack(snapshot)?)).map(drop)
    }

    fn seat_with(&mut self, round: u64, answer: Option<&[u8]>) -> io::Result<u64> {
        let ((seats, now), old) = (self.write_draft(answer.unwrap_or_default())?, self.seat.name());
        (self.seat.round, self.seat.has_answered) = (round, answer.is_some());
        self.take_seat(&seats, &old).map(|()| now)
    }

    /// The other watchers that have not left, those that were killed included. It reads as it is iterated.
    pub fn others(&self) -> io::Result<impl Iterator<Item = Member>> {
        let seats = names(found(self.open(SEATS))?.as_ref())?.filter_map(|name| Member::parse(&name));
        Ok(seats.filter(|seat| seat.id != self.seat.id))
    }

    pub fn touched_ms(&self, seat: &Member) -> io::Result<u64> {
        modified_ms(&fs::metadata(self.open(SEATS)?.at(&seat.name()))?)
    }

    /// Takes away the seat of a watcher that is long dead. A live one would make it anew.
    pub fn clear(&self, seat: &Member) {
        let _ = self.open(SEATS).map(|seats| seats.remove(&seat.name()));
    }

    pub fn read(&self, seat: &Member) -> io::Result<Snapshot> {
        unpack(self.open(SEATS)?.at(&seat.name()).as_ref())
    }

    /// The last snapshots of the watchers that have left since then, with their ranks' ends timed from now.
    pub fn farewells(
        &self,
        since_ms: u64,
        now_ms: u64,
    ) -> io::Result<impl Iterator<Item = Snapshot> + use<>> {
        let folder = found(self.open(LEFT))?;
        Ok(names(folder.as_ref())?.filter_map(move |name| {
            let path = folder.as_ref()?.at(&name);
            let left_ms = modified_ms(&fs::metadata(&path).ok()?).ok().filter(|left| *left >= since_ms)?;
            let mut snapshot = unpack(path.as_ref()).ok()?;
            for exit in snapshot.processes.iter_mut().filter_map(|process| process.exit.as_mut()) {
                exit.ago_ms = exit.ago_ms.saturating_add(now_ms.saturating_sub(left_ms));
            }
            Some(snapshot)
        }))
    }

    /// Leaves its last snapshot for the others. Exactly one watcher is the last, and gets the folder's time.
    pub fn leave(&self, farewell: &Snapshot) -> io::Result<Option<u64>> {
        let written = self.write_draft(&pack(farewell)?).and_then(|(seats, now)| {
            fs::rename(seats.at(&self.draft()), self.make(LEFT)?.at(&self.seat.id)).map(|()| now)
        });
        let is_last = self.withdraw();
        written.map(|now| is_last.then_some(now))
    }

    /// Leaves without a last snapshot, and gives whether it was the last.
    pub fn withdraw(&self) -> bool {
        let _ =
            self.open(SEATS).map(|seats| [self.draft(), self.seat.name()].map(|name| seats.remove(&name)));
        self.whole().and_then(|all| fs::remove_dir(all.at(SEATS))).is_ok()
    }

    /// For the last to leave, once no rank is still to come.
    pub fn remove(self) {
        if let Ok(all) = self.whole() {
            let _ = [LEFT, FLOOR, FAULTS, RANKS].map(|part| fs::remove_dir_all(all.at(part)));
        }
        if let (Some(group), Ok(root)) = (&self.group, Folder::open(&self.job, &[ROOT])) {
            let _ = fs::remove_dir(root.at(group));
        }
        let _ = fs::remove_dir(self.job.join(ROOT));
    }
}

fn pack(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    zstd::bulk::compress(&serde_json::to_vec(snapshot)?, 3)
}

fn unpack(path: &Path) -> io::Result<Snapshot> {
    let mut json = Vec::new();
    zstd::Decoder::new(File::open(path)?)?.take(MAX_DOCUMENT_BYTES).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}
