//! `gpuwhy export`.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::Compression;
use flate2::write::GzEncoder;
use gpuwhy_diagnose::words::{count, number};
use gpuwhy_profile::export::{Export, Written};
use gpuwhy_profile::gap_sentences;
use gpuwhy_recording::telemetry::{self, Telemetry};
use gpuwhy_recording::{Recording, STATUS_FILE};
use gpuwhy_watcher::shell_word;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use crate::explain::latest;
use crate::{progress, say, selection};

#[derive(clap::Args)]
pub struct Options {
    /// A recording's folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The format to write
    #[arg(long)]
    format: Format,
    /// The file to write, compressed if it ends in .gz; for kineto, a folder will do too
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    selection: selection::Options,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One trace of all ranks, for ui.perfetto.dev
    Perfetto,
    /// torch.profiler's JSON, one file for each rank, for HolisticTraceAnalysis
    Kineto,
    /// PC samples by kernel, source line and stall reason, for `go tool pprof`
    Pprof,
    /// A database of the nodes' telemetry
    Sqlite,
}

pub fn export(options: &Options) -> Result<()> {
    let (job, mut recording) = latest(&options.folder)?;
    options.selection.apply(&job, &mut recording)?;
    if options.format == Format::Pprof {
        return crate::pprof::export(&job, &recording, &options.output);
    }
    if options.format == Format::Sqlite {
        return sqlite(&job, &recording, &options.output);
    }
    let mut export = Export::new(&recording);
    let ranks = export.ranks();
    if ranks.is_empty() && !(options.format == Format::Perfetto && export.has_telemetry()) {
        gap_sentences(&export.finish().gaps).iter().for_each(|gap| say(gap));
        bail!("there is nothing to export: {} holds no driver call", job.display());
    }
    let output = &options.output;
    let is_folder = is_folder(output);
    let files: Vec<(u32, PathBuf)> = match options.format {
        Format::Perfetto if is_folder => {
            bail!("{} is a folder: -o names the file to write", output.display())
        }
        Format::Kineto if is_folder => {
            ranks.iter().map(|&rank| (rank, output.join(format!("rank-{rank}.json")))).collect()
        }
        Format::Kineto if ranks.len() > 1 => {
            if is_stream(output) {
                bail!(
                    "{} cannot take {}: a kineto file is one rank",
                    output.display(),
                    count(ranks.len() as u64, "rank")
                );
            }
            ranks.iter().map(|&rank| (rank, of_rank(output, rank))).collect()
        }
        _ => vec![(ranks.first().copied().unwrap_or(0), output.clone())],
    };
    if let Some((_, path)) = files.iter().find(|(_, path)| is_in_recording(path, &job, &recording)) {
        bail!("{} would be a part of the recording: choose another place with -o", path.display());
    }
    if is_folder {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(output);
        made.with_context(|| format!("cannot make {}", output.display()))?;
    }
    let write_one = |(rank, path): &(u32, PathBuf)| {
        let written = write(path, |out| match options.format {
            Format::Perfetto => export.perfetto(out),
            _ => export.kineto(*rank, out),
        });
        written.with_context(|| format!("cannot write {}", path.display()))
    };
    progress::showing("Exporting", &recording, 2, || files.iter().try_for_each(write_one))?;
    conclude(&export.finish(), &files, options.format);
    Ok(())
}

/// A recording without telemetry gives empty tables, so that one query serves every recording.
fn sqlite(job: &Path, recording: &Recording, output: &Path) -> Result<()> {
    if is_folder(output) {
        bail!("{} is a folder: -o names the file to write", output.display());
    } else if is_in_recording(output, job, recording) {
        bail!("{} would be a part of the recording: choose another place with -o", output.display());
    }
    let telemetry = Telemetry::of(recording);
    // SQLite must seek, so it cannot write to a pipe or through a packer.
    let build = || {
        let folder =
            if is_stream(output) { std::env::temp_dir() } else { folder_of(&resolved(output)).into() };
        let draft = tempfile::Builder::new().prefix(".gpuwhy-").tempfile_in(folder.canonicalize()?)?;
        let written = gpuwhy_profile::export::sqlite(&telemetry, draft.path())?;
        if is_stream(output) || output.extension().is_some_and(|extension| extension == "gz") {
            write(output, |out| io::copy(&mut draft.as_file(), out).map(drop))?;
        } else {
            draft.as_file().sync_all()?;
            draft.persist(resolved(output))?;
        }
        io::Result::Ok(written)
    };
    let written = build().with_context(|| format!("cannot write {}", output.display()))?;
    gap_sentences(&written.gaps).iter().for_each(|gap| say(gap));
    if telemetry.is_empty() {
        say("the recording has no telemetry: it was made with --no-telemetry, or by an older gpuwhy");
    }
    say(&format!("wrote {}: {}", output.display(), count(written.samples, "sample")));
    say(&format!("query it with: sqlite3 {} 'select * from telemetry limit 9'", shell_word(output)));
    Ok(())
}

fn is_folder(path: &Path) -> bool {
    path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

/// `trace.json.gz` becomes `trace.rank-2.json.gz`.
fn of_rank(path: &Path, rank: u32) -> PathBuf {
    let (mut stem, mut endings) = (path.to_owned(), String::new());
    for ending in ["gz", "json"] {
        if stem.extension().is_some_and(|extension| extension == ending) {
            stem.set_extension("");
            endings = format!(".{ending}{endings}");
        }
    }
    let mut name = OsString::from(stem);
    name.push(format!(".rank-{rank}{}", if endings.is_empty() { ".json" } else { &endings }));
    name.into()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Without links, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match path.file_name() {
        Some(name) => resolved(folder_of(path)).join(name),
        None => path.to_owned(),
    })
}

pub fn is_in_recording(path: &Path, job: &Path, recording: &Recording) -> bool {
    let watchers = recording.watchers.iter().map(|watcher| &watcher.path).chain(&recording.earlier);
    // `job` is itself a watcher's folder when the user has named one.
    let jobs = [job.to_owned(), job.join("..")].into_iter().filter(|job| job.join(STATUS_FILE).exists());
    let own = jobs
        .flat_map(|job| [job.join(STATUS_FILE), job.join("cores"), job.join(telemetry::FOLDER)])
        .chain(watchers.cloned());
    let path = resolved(path);
    own.into_iter().any(|own| path.starts_with(resolved(&own)))
}

/// A pipe or a device, such as `/dev/stdout`, which must not be replaced.
fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| !file.is_file() && !file.is_dir())
}

/// The file gets its name only when it is whole.
pub fn write(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let is_packed = path.extension().is_some_and(|extension| extension == "gz");
    let fill_buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(1 << 18, out);
        fill(&mut out).and_then(|()| out.flush())
    };
    let fill = |mut file: &File| {
        if !is_packed {
            return fill_buffered(&mut file);
        }
        let mut packer = GzEncoder::new(file, Compression::fast());
        fill_buffered(&mut packer).and_then(|()| packer.try_finish())
    };
    if is_stream(path) {
        return fill(&File::options().write(true).open(path)?);
    }
    let path = resolved(path);
    let (folder, mut drafts) = (folder_of(&path), tempfile::Builder::new());
    drafts.prefix(".gpuwhy-");
    // A file without a name leaves nothing behind even if the export is killed. Not every file system has them.
    let draft = match rustix::fs::open(
        folder,
        OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC,
        Mode::RUSR | Mode::WUSR,
    ) {
        Ok(file) if Path::new("/proc/self/fd").exists() => {
            let file = File::from(file);
            fill(&file)?;
            let open = format!("/proc/self/fd/{}", file.as_raw_fd());
            let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &open, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
            drafts.make_in(folder, link)?.into_temp_path()
        }
        Err(error @ (rustix::io::Errno::NOENT | rustix::io::Errno::ACCESS)) => return Err(error.into()),
        _ => {
            let draft = drafts.tempfile_in(folder)?;
            fill(draft.as_file())?;
            // A network file system may report a full disk only now.
            draft.as_file().sync_all()?;
            draft.into_temp_path()
        }
    };
    Ok(draft.persist(&path)?)
}

/// On stderr, because the export itself may have gone to stdout.
fn conclude(written: &Written, files: &[(u32, PathBuf)], format: Format) {
    gap_sentences(&written.gaps).iter().for_each(|gap| say(gap));
    let totals = &written.totals;
    if totals.work() == 0 && totals.calls > 0 {
        say(
            "the recording has no GPU times, so only threads are exported. `gpuwhy run --trace` records them.",
        );
    }
    let copies = format!("{} {}", number(totals.copies), if totals.copies == 1 { "copy" } else { "copies" });
    let counts = [
        (totals.kernels, "kernel"),
        (totals.graphs, "graph"),
        (totals.calls, "driver call"),
        (written.phases, "phase"),
        (written.samples, "sample"),
    ];
    let mut counts: Vec<String> =
        counts.into_iter().filter(|(n, _)| *n > 0).map(|(n, noun)| count(n, noun)).collect();
    if totals.copies > 0 {
        counts.insert(usize::from(totals.kernels > 0), copies);
    }
    let (rank, first) = &files[0];
    let others = (files.len() > 1).then(|| format!(" and {}", count(files.len() as u64 - 1, "more file")));
    let counts = if counts.is_empty() { "no record".into() } else { counts.join(", ") };
    say(&format!("wrote {}{}: {counts}", first.display(), others.unwrap_or_default()));

    let python = |path: &Path| serde_json::Value::from(path.to_string_lossy()).to_string();
    let folder = python(folder_of(first));
    let is_json = [".json", ".gz"].iter().any(|ending| first.to_string_lossy().ends_with(ending));
    say(&match format {
        Format::Perfetto => "open it at https://ui.perfetto.dev".into(),
        Format::Kineto if !is_json => "HolisticTraceAnalysis opens it once its name ends in .json".into(),
        Format::Kineto if files.len() > 1 => {
            format!(
                "open them in a folder without other traces: hta.trace_analysis.TraceAnalysis(trace_dir={folder})"
            )
        }
        _ => {
            let name = python(first.file_name().map_or(first, Path::new));
            format!("open it with hta.trace_analysis.TraceAnalysis({{{rank}: {name}}}, trace_dir={folder})")
        }
    });
}
