//! Makes a snapshot of saved backtraces and reports: files, folders of them, or stdin.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;
use gpuwhy_backtraces::{pid_in_name, rank_in_name};
use gpuwhy_diagnose::hints::Hints;
use gpuwhy_diagnose::words;
use gpuwhy_recording::Error;
use gpuwhy_recording::snapshot::{Gap, Process, Snapshot};
use rustix::pipe::{SpliceFlags, tee};

use super::{Case, latest};
use crate::attach::in_parallel;

/// What `attach` saves beside its reports. It has the host stacks too.
pub const SNAPSHOT_FILE: &str = "snapshot.json";
const MOST_BYTES: u64 = 256 << 20;
const HEAD_BYTES: usize = 4096;
const NOTHING: &str = "it is not a GPU core dump, and holds no backtrace of gdb, rocgdb, cuda-gdb or py-spy and no rocSHMEM report";

/// `None` if the paths are a recording or core dumps. A file that cannot be read is a gap, unless none can.
pub fn open(paths: &[PathBuf], hints: &Hints) -> Result<Option<Case>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
        } else if paths.len() == 1 && path.join(SNAPSHOT_FILE).is_file() {
            return of_attach(&path.join(SNAPSHOT_FILE)).map(Some);
        } else if matches!(latest(path), Err(Error::NotARecording(_))) {
            files.extend(listed(path, 2));
        } else {
            return Ok(None);
        }
    }
    let named = || paths.iter().filter(|path| !path.is_dir() && (path.exists() || *path == Path::new("-")));
    if named().any(|path| !may_be_text(path))
        || (named().count() == 0 && !paths.iter().any(|path| path.is_dir()))
    {
        return Ok(None);
    }
    if let [only] = paths
        && only.ends_with(SNAPSHOT_FILE)
        && only.is_file()
    {
        return of_attach(only).map(Some);
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let read = in_parallel(&files, threads, |path| {
        let found = text_of(path)
            .map(|text| gpuwhy_backtraces::read(&text, hints))
            .map_err(|error| error.to_string())?;
        if found.is_empty() { Err(NOTHING.to_owned()) } else { Ok(found) }
    });
    let (mut found, mut failed) = (Vec::new(), Vec::new());
    for (path, read) in files.iter().zip(read) {
        match read {
            Ok(processes) => found.push((path.as_path(), processes)),
            Err(why) => failed.push(Gap::new(path.display().to_string(), why)),
        }
    }
    match (&found[..], failed.first()) {
        ([], _) if paths.iter().any(|path| path.is_dir()) => return Ok(None),
        ([], Some(Gap { what, why, .. })) => bail!("cannot explain {what}: {why}"),
        _ => {}
    }
    let from = if let [(path, _)] = found[..] {
        path.display().to_string()
    } else {
        words::count(found.len() as u64, "file")
    };
    let processes = ranked(found);
    let heading = vec![format!("gpuwhy: {} in {from}", words::count(processes.len() as u64, "process"))];
    Ok(Some(Case {
        snapshot: Snapshot { processes, gaps: failed, ..Snapshot::default() },
        heading,
        ..Case::default()
    }))
}

fn of_attach(path: &Path) -> Result<Case> {
    let read = || anyhow::Ok(serde_json::from_slice::<Snapshot>(&std::fs::read(path)?)?);
    let snapshot = read().with_context(|| format!("cannot explain {}", path.display()))?;
    let heading = vec![format!("gpuwhy: what attach saw of {}", crate::attach::extent(&snapshot))];
    Ok(Case { snapshot, heading, ..Case::default() })
}

/// Open MPI's `--output-filename` makes a folder for each rank.
fn listed(folder: &Path, depth: u32) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|entry| entry.path())
        .collect();
    paths.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));
    let (files, folders): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| path.is_file());
    let deeper =
        folders.iter().filter(|path| depth > 0 && path.is_dir()).flat_map(|folder| listed(folder, depth - 1));
    if files.is_empty() { deeper.collect() } else { files }
}

fn may_be_text(path: &Path) -> bool {
    let head = || {
        let (file, mut head) = (path.is_file().then(|| File::open(path).ok())??, vec![0; HEAD_BYTES]);
        let length = file.read_at(&mut head, 0).ok()?;
        head.truncate(length);
        if head.starts_with(GZIP) {
            head.clear();
            MultiGzDecoder::new(file).take(HEAD_BYTES as u64).read_to_end(&mut head).ok()?;
        }
        Some(head)
    };
    path == Path::new("-") || head().or_else(|| peek(path)).is_some_and(|head| is_text(&head))
}

/// The start of a pipe that we have inherited, such as `/dev/stdin`, without taking it out: it may be a core dump.
fn peek(path: &Path) -> Option<Vec<u8>> {
    let pipe =
        (path.starts_with("/dev/fd") || path == Path::new("/dev/stdin")).then(|| File::open(path).ok())??;
    let (mut copy, into_copy) = io::pipe().ok()?;
    let mut head = vec![0; tee(&pipe, into_copy, HEAD_BYTES, SpliceFlags::empty()).ok()?];
    copy.read_exact(&mut head).ok().map(|()| head)
}

const GZIP: &[u8] = &[0x1f, 0x8b];

fn is_text(head: &[u8]) -> bool {
    !head.is_empty() && (utf16(head).is_some() || !head.contains(&0))
}

/// How to read its units, if it is UTF-16, as PowerShell writes.
fn utf16(bytes: &[u8]) -> Option<fn([u8; 2]) -> u16> {
    match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, 1..=255, 0, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, 0, 1..=255, ..] => Some(u16::from_be_bytes),
        _ => None,
    }
}

fn text_of(path: &Path) -> io::Result<String> {
    let too_large =
        || io::Error::other(format!("a file of backtraces may have at most {} MiB", MOST_BYTES >> 20));
    let all = |source: &mut dyn Read, expected: u64| {
        let mut bytes = Vec::with_capacity(expected as usize + 1);
        let length = source.take(MOST_BYTES + 1).read_to_end(&mut bytes)?;
        if length as u64 > MOST_BYTES { Err(too_large()) } else { Ok(bytes) }
    };
    let mut bytes = if path == Path::new("-") {
        all(&mut io::stdin(), 0)?
    } else {
        let mut file = File::open(path)?;
        let length =
            Some(file.metadata()?.len()).filter(|length| *length <= MOST_BYTES).ok_or_else(too_large)?;
        all(&mut file, length)?
    };
    if bytes.starts_with(GZIP) {
        bytes = all(&mut MultiGzDecoder::new(&bytes[..]), 0)?;
    }
    if let Some(unit) = utf16(&bytes) {
        return Ok(String::from_utf16_lossy(
            &bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>(),
        ));
    }
    String::from_utf8(bytes).or_else(|error| Ok(String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// A rank comes from the text, else from the file's name, else from the order. Two texts about one process are joined.
fn ranked(files: Vec<(&Path, Vec<Process>)>) -> Vec<Process> {
    let numbers = numbered(&files.iter().map(|(path, _)| path.to_string_lossy()).collect::<Vec<_>>());
    let mut all: Vec<Process> = Vec::new();
    let mut known = BTreeMap::<u32, usize>::new();
    for (at, (path, processes)) in files.into_iter().enumerate() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        let named = rank_in_name(&name)
            .or_else(|| numbers.as_ref().map(|numbers| numbers[at]))
            .or_else(|| rank_in_name(&folder));
        let (is_alone, named) = (processes.len() == 1, named.filter(|_| !name.starts_with("peunknown")));
        for mut process in processes {
            process.rank = process.rank.or(named.filter(|_| is_alone));
            process.node = Some(name.to_string());
            if process.host.pid == 0 && process.host.threads.is_empty() {
                process.host.pid = pid_in_name(&name).unwrap_or(0);
            }
            match process.rank.and_then(|rank| known.get(&rank)).filter(|&&at| is_same(&all[at], &process)) {
                Some(&at) => join(&mut all[at], process),
                None => {
                    known.extend(process.rank.map(|rank| (rank, all.len())));
                    all.push(process);
                }
            }
        }
    }
    let mut free = (0..).filter(|rank| !known.contains_key(rank));
    for process in all.iter_mut().filter(|process| process.rank.is_none()) {
        process.rank = free.next();
        process.attached.iter_mut().for_each(|attached| attached.unranked = true);
    }
    all
}

/// The last number in each name, as in `bt.3.txt`, if they are distinct and small enough to be ranks rather than pids.
fn numbered(names: &[impl AsRef<str>]) -> Option<Vec<u32>> {
    let last = |name: &str| {
        name.rsplit('/')
            .next()?
            .rsplit(|c: char| !c.is_ascii_digit())
            .find(|digits| !digits.is_empty())?
            .parse()
            .ok()
    };
    let numbers: Vec<u32> = names.iter().map(|name| last(name.as_ref())).collect::<Option<_>>()?;
    let are_distinct = numbers.iter().collect::<HashSet<_>>().len() == numbers.len();
    (names.len() > 1 && are_distinct && numbers.iter().all(|&number| (number as usize) < 2 * names.len()))
        .then_some(numbers)
}

fn is_same(first: &Process, second: &Process) -> bool {
    first.host.pid == second.host.pid || first.host.pid == 0 || second.host.pid == 0
}

fn join(first: &mut Process, second: Process) {
    let worth = |process: &Process| process.gpu.as_ref().map(|look| !look.partial);
    if worth(&second) > worth(first) {
        (first.gpu, first.attached) = (second.gpu, second.attached);
    }
    if first.host.threads.is_empty() && second.host.pid != 0 {
        first.host.pid = second.host.pid;
    }
    for mut thread in second.host.threads {
        if thread.tid == second.host.pid {
            thread.tid = first.host.pid;
        }
        match first.host.threads.iter_mut().find(|known| known.tid == thread.tid) {
            Some(known) if known.python.is_empty() => known.python = thread.python,
            Some(known) if known.native.is_empty() => known.native = thread.native,
            Some(_) => {}
            None => first.host.threads.push(thread),
        }
    }
}
