//! Makes a snapshot of logs, dumps, saved backtraces and reports: files, folders of them, or stdin.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use gpuwhy_backtraces::{Shown, pid_in_name, rank_in_name};
use gpuwhy_diagnose::hints::Hints;
use gpuwhy_inspect::parallel;
use gpuwhy_logs::Patterns;
use gpuwhy_present::words;
use gpuwhy_recording::Error;
use gpuwhy_recording::snapshot::{Death, Ending, Gap, Process, Snapshot};

use super::case::Case;
use super::recording::latest;
use super::text::{self, Content, Contents, content_of};
use super::{attached, logs};

const NOTHING: &str = "it is not a GPU core dump, and has nothing that gpuwhy knows: no traceback, no error of a library or a launcher, no line of a job's progress, no backtrace of a debugger or py-spy, and no rocSHMEM report";

/// `None` if the paths are a recording or core dumps. A file that cannot be read is a gap, unless none can.
pub fn open(paths: &[PathBuf], hints: &Hints) -> Result<Option<Case>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
        } else if matches!(latest(path), Err(Error::NotARecording(_))) {
            files.extend(listed(path, 3));
        } else {
            return Ok(None);
        }
    }
    let named: Vec<_> = paths.iter().filter(|path| !path.is_dir()).map(|path| content_of(path)).collect();
    let has_folder = named.len() < paths.len();
    if named.contains(&Content::Binary) || !(has_folder || named.iter().any(|it| *it != Content::Unknown)) {
        return Ok(None);
    }
    let (snapshots, files): (Vec<_>, Vec<_>) = files.into_iter().partition(|it| attached::is_snapshot(it));
    let mut failed = match attached::open(&snapshots, paths) {
        Ok(case) => return Ok(Some(case)),
        Err(gaps) => gaps,
    };
    let (patterns, threads) =
        (Patterns::new(hints)?, std::thread::available_parallelism().map_or(1, usize::from));
    let read = parallel::map_on(threads, &files, |path| {
        if path.is_file() && content_of(path) == Content::Binary {
            return Ok(Default::default());
        }
        let Contents { log, backtraces, dump, damage } = text::read(path, &patterns)?;
        let dump = dump.map(|bytes| logs::dump(path, &bytes)).transpose()?;
        anyhow::Ok((gpuwhy_backtraces::read(&backtraces, hints), log, dump, damage))
    });
    let (mut found, mut told, mut dumps, mut others) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (path, read) in files.iter().map(PathBuf::as_path).zip(read) {
        let gap = |why: String| Gap::new(path.display().to_string(), why);
        match read {
            Ok((processes, None, None, None)) if processes.is_empty() => others.push(gap(NOTHING.into())),
            Ok((processes, None, None, Some(damage))) if processes.is_empty() => {
                failed.push(gap(damage.to_string()))
            }
            Ok((processes, log, dump, damage)) => {
                found.extend((!processes.is_empty()).then_some((path, processes)));
                told.extend(log.map(|log| (path, log)));
                dumps.extend(dump);
                failed.extend(
                    damage.map(|it| Gap::new(format!("the end of {}", path.display()), it.to_string())),
                );
            }
            Err(error) => failed.push(gap(error.to_string())),
        }
    }
    // A debugger that has read the GPU says more than any log, and one that has seen a crash more than a shell's word.
    let shown = || found.iter().flat_map(|(_, processes)| processes);
    let has_gpu = shown().any(|(process, _)| process.gpu.is_some());
    let has_crash = shown().any(|(_, crash)| crash.is_some());
    let says_more = |it: &Case| {
        !has_gpu && logs::has_trouble(it) && !(has_crash && it.snapshot.deaths.iter().all(Death::is_bare))
    };
    if let Some(mut case) = logs::open(told, dumps, hints).filter(|it| found.is_empty() || says_more(it)) {
        logs::add_stacks(&mut case.snapshot, ranked(found).0);
        case.snapshot.gaps = failed;
        return Ok(Some(case));
    }
    let is_unreadable = !failed.is_empty() && files.iter().all(|path| content_of(path) == Content::Dump);
    failed.append(&mut others);
    match (&found[..], failed.first()) {
        ([], _) if has_folder && !is_unreadable => return Ok(None),
        ([], Some(Gap { what, why, .. })) => bail!("cannot explain {what}: {why}"),
        _ => {}
    }
    let from = if let [(path, _)] = found[..] {
        path.display().to_string()
    } else {
        words::count(found.len() as u64, "file")
    };
    let (processes, deaths) = ranked(found);
    let ending = deaths.first().and_then(Death::signal_number).map(Ending::Signal);
    let heading = vec![format!("gpuwhy: {} in {from}", words::count(processes.len() as u64, "process"))];
    Ok(Some(Case {
        snapshot: Snapshot { processes, deaths, ending, gaps: failed, ..Snapshot::default() },
        heading,
        ..Case::default()
    }))
}

/// Open MPI's `--output-filename` and torchrun's `--log-dir` make a folder for each rank. Beside files, only folders of
/// dumps count.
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
    if files.is_empty() {
        return deeper.collect();
    }
    let is_dump = |path: &PathBuf| logs::rank_of_dump(path).is_some() && content_of(path) == Content::Dump;
    let beside = folders.iter().filter(|_| depth > 0).map(|folder| listed(folder, 0));
    files.into_iter().chain(beside.filter(|all| all.first().is_some_and(is_dump)).flatten()).collect()
}

/// A rank comes from the text, else from the file's name, else from the order. Two texts about one process are joined.
fn ranked(files: Vec<(&Path, Vec<Shown>)>) -> (Vec<Process>, Vec<Death>) {
    let numbers = numbered(&files.iter().map(|(path, _)| path.to_string_lossy()).collect::<Vec<_>>());
    let (mut all, mut crashes) = (Vec::<Process>::new(), Vec::new());
    let mut known = BTreeMap::<u32, usize>::new();
    for (at, (path, processes)) in files.into_iter().enumerate() {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
        let named = rank_in_name(&name)
            .or_else(|| numbers.as_ref().map(|numbers| numbers[at]))
            .or_else(|| rank_in_name(&folder));
        let (is_alone, named) = (processes.len() == 1, named.filter(|_| !name.starts_with("peunknown")));
        for (mut process, crash) in processes {
            process.rank = process.rank.or(named.filter(|_| is_alone));
            process.node = Some(name.to_string());
            if process.host.pid == 0 && process.host.threads.is_empty() {
                process.host.pid = pid_in_name(&name).unwrap_or(0);
            }
            let same = process
                .rank
                .and_then(|rank| known.get(&rank))
                .copied()
                .filter(|&at| is_same(&all[at], &process));
            crashes.extend(crash.map(|crash| (same.unwrap_or(all.len()), crash)));
            match same {
                Some(at) => join(&mut all[at], process),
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
    let placed =
        |(at, crash): (usize, Death)| Death { rank: all[at].rank, node: all[at].node.clone(), ..crash };
    let deaths = crashes.into_iter().map(placed).collect();
    (all, deaths)
}

/// The last number in each name, as in `bt.3.txt`, if they are distinct and small enough to be ranks rather than pids.
pub fn numbered(names: &[impl AsRef<str>]) -> Option<Vec<u32>> {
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
    let worth = |process: &Process| process.gpu.as_ref().map(|gpu| !gpu.partial);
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
