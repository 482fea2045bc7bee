//! One watcher's use of the meeting's folder. Any call may block for as long as the file system does.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use super::Notice;
use super::series::{Series, make_folder, names, private};
use crate::reader::MAX_DOCUMENT_BYTES;
use crate::snapshot::Snapshot;

const MAX_NOTICE_BYTES: u64 = 1 << 20;

pub struct Room {
    folder: PathBuf,
    floor: Series,
    seat: Seat,
    /// By the folder's clock, like every time here.
    pub joined_ms: u64,
}

/// A watcher's file. Its name says all that the merging watcher has to poll, so one listing shows everyone's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    pub id: String,
    pub joined_ms: u64,
    /// The latest round that it has heard of.
    pub round: u64,
    /// The file holds its snapshot for that round.
    pub has_answered: bool,
}

impl Seat {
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

fn modified_ms(file: &fs::Metadata) -> io::Result<u64> {
    Ok(file.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
}

impl Room {
    /// `id` and `launch` become parts of file names, and `id` has no dot.
    pub fn join(job: &Path, launch: Option<&str>, id: &str) -> io::Result<Self> {
        let folder = job.join(launch.map_or_else(|| "meeting".into(), |launch| format!("meeting-{launch}")));
        let seat = Seat { id: id.into(), joined_ms: 0, round: 0, has_answered: false };
        let mut room = Self { floor: Series(folder.join("floor")), folder, seat, joined_ms: 0 };
        room.joined_ms = room.write_draft(&[])?;
        room.seat.joined_ms = room.joined_ms;
        fs::rename(room.draft(), room.path(&room.seat))?;
        Ok(room)
    }

    fn seats_folder(&self) -> PathBuf {
        self.folder.join("seats")
    }

    fn path(&self, seat: &Seat) -> PathBuf {
        self.seats_folder().join(seat.name())
    }

    fn draft(&self) -> PathBuf {
        self.seats_folder().join(format!("{}.draft", self.seat.id))
    }

    /// Gives the folder's time.
    fn write_draft(&self, bytes: &[u8]) -> io::Result<u64> {
        let create = || private().create(true).truncate(true).open(self.draft());
        // The last watcher to leave takes the folders away.
        let mut file = create().or_else(|_| make_folder(&self.seats_folder()).and_then(|()| create()))?;
        file.write_all(bytes)?;
        modified_ms(&file.metadata()?)
    }

    /// Shows that this watcher is alive, and gives the folder's time.
    pub fn touch(&mut self) -> io::Result<u64> {
        // A new file gets the server's time. It replaces the answer, which must have been read by now.
        let now = self.write_draft(&[])?;
        let old = self.path(&self.seat);
        self.seat.has_answered = false;
        self.take_seat(&old).map(|()| now)
    }

    fn take_seat(&self, old: &Path) -> io::Result<()> {
        let new = self.path(&self.seat);
        fs::rename(self.draft(), &new)?;
        if old != new {
            let _ = fs::remove_file(old);
        }
        Ok(())
    }

    /// The latest round and its notice. One that is still being written reads as a question.
    pub fn floor(&self) -> io::Result<Option<(u64, Notice)>> {
        let Some(round) = self.floor.latest()? else { return Ok(None) };
        let mut text = Vec::new();
        match File::open(self.floor.path(round)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            file => drop(file?.take(MAX_NOTICE_BYTES).read_to_end(&mut text)?),
        }
        Ok(Some((round, serde_json::from_slice(&text).unwrap_or_default())))
    }

    /// Of all that try for a round, exactly one gets it.
    pub fn claim(&self, round: u64, notice: &Notice) -> io::Result<bool> {
        self.floor.claim(round, &serde_json::to_vec(notice)?)
    }

    pub fn post(&self, round: u64, notice: &Notice) -> io::Result<()> {
        self.write_draft(&serde_json::to_vec(notice)?)?;
        fs::rename(self.draft(), self.floor.path(round))
    }

    /// Whether this watcher is the first to tell of a fault since it joined, or within `aftermath`.
    pub fn claim_fault(&mut self, aftermath: Duration) -> io::Result<bool> {
        let (faults, now) = (Series(self.folder.join("faults")), self.write_draft(&[])?);
        fs::remove_file(self.draft())?;
        let latest = faults.latest()?;
        if let Some(number) = latest {
            let told_ms = modified_ms(&fs::metadata(faults.path(number))?)?;
            if told_ms >= self.joined_ms && u128::from(now.saturating_sub(told_ms)) < aftermath.as_millis() {
                return Ok(false);
            }
        }
        faults.claim(latest.map_or(1, |number| number.saturating_add(1)), &[])
    }

    /// Says that an answer is on its way.
    pub fn acknowledge(&mut self, round: u64) -> io::Result<()> {
        self.seat_with(round, None)
    }

    pub fn answer(&mut self, round: u64, snapshot: &Snapshot) -> io::Result<()> {
        self.seat_with(round, Some(&pack(snapshot)?))
    }

    fn seat_with(&mut self, round: u64, answer: Option<&[u8]>) -> io::Result<()> {
        self.write_draft(answer.unwrap_or_default())?;
        let old = self.path(&self.seat);
        (self.seat.round, self.seat.has_answered) = (round, answer.is_some());
        self.take_seat(&old)
    }

    /// The other watchers that have not left, those that were killed included. It reads as it is iterated.
    pub fn others(&self) -> io::Result<impl Iterator<Item = Seat>> {
        let seats = names(&self.seats_folder())?.filter_map(|name| Seat::parse(&name));
        Ok(seats.filter(|seat| seat.id != self.seat.id))
    }

    pub fn touched_ms(&self, seat: &Seat) -> io::Result<u64> {
        modified_ms(&fs::metadata(self.path(seat))?)
    }

    /// Takes away the seat of a watcher that is long dead. A live one would make it anew.
    pub fn clear(&self, seat: &Seat) {
        let _ = fs::remove_file(self.path(seat));
    }

    pub fn read(&self, seat: &Seat) -> io::Result<Snapshot> {
        unpack(&self.path(seat))
    }

    /// The last snapshots of the watchers that have left since then, with their ranks' ends timed from now.
    pub fn farewells(
        &self,
        since_ms: u64,
        now_ms: u64,
    ) -> io::Result<impl Iterator<Item = Snapshot> + use<>> {
        let folder = self.folder.join("left");
        Ok(names(&folder)?.filter_map(move |name| {
            let path = folder.join(name);
            let left_ms = modified_ms(&fs::metadata(&path).ok()?).ok().filter(|left| *left >= since_ms)?;
            let mut snapshot = unpack(&path).ok()?;
            for exit in snapshot.processes.iter_mut().filter_map(|process| process.exit.as_mut()) {
                exit.ago_ms = exit.ago_ms.saturating_add(now_ms.saturating_sub(left_ms));
            }
            Some(snapshot)
        }))
    }

    /// Leaves its last snapshot for the others. Exactly one watcher is the last, and gets the folder's time.
    pub fn leave(&self, farewell: &Snapshot) -> io::Result<Option<u64>> {
        let left = self.folder.join("left");
        let written = self.write_draft(&pack(farewell)?).and_then(|now| {
            make_folder(&left)?;
            fs::rename(self.draft(), left.join(&self.seat.id)).map(|()| now)
        });
        let _ = fs::remove_file(self.draft());
        let _ = fs::remove_file(self.path(&self.seat));
        let is_last = fs::remove_dir(self.seats_folder()).is_ok();
        written.map(|now| is_last.then_some(now))
    }

    /// For the last to leave, once no rank is still to come.
    pub fn remove(self) {
        for part in ["left", "floor", "faults"] {
            let _ = fs::remove_dir_all(self.folder.join(part));
        }
        let _ = fs::remove_dir(&self.folder);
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
