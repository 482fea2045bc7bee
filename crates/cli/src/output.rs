//! Where exports and pages may be written, and how they get there whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use gpuwhy_recording::{Recording, STATUS_FILE, json, telemetry};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    json::to_writer_pretty(&mut out, value)?;
    Ok(writeln!(out).and_then(|()| out.flush())?)
}

/// Refuses a place that one file cannot or must not be written to.
pub fn check_file(output: &Path, job: &Path, recording: &Recording) -> Result<()> {
    let path = output.display();
    ensure!(!is_folder(output), "{path} is a folder: name the file to write");
    ensure!(
        !is_in_recording(output, job, recording),
        "{path} would be a part of the recording: choose another place"
    );
    Ok(())
}

pub fn is_folder(path: &Path) -> bool {
    path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Without links, as far as it exists.
pub fn resolved(path: &Path) -> PathBuf {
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

/// A pipe or a device, such as `/dev/stdout`, which must not be replaced. That link may also lead to a file that has
/// no name, where a caller captures output, and then it is the link that would be replaced.
pub fn is_stream(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| !file.is_dir() && (!file.is_file() || file.nlink() == 0))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_to_a_file_without_a_name_is_written_through() {
        let (folder, captured) = (tempfile::tempdir().unwrap(), tempfile::tempfile().unwrap());
        let link = folder.path().join("stdout");
        std::os::unix::fs::symlink(format!("/proc/self/fd/{}", captured.as_raw_fd()), &link).unwrap();
        write(&link, |out| out.write_all(b"trace")).unwrap();
        assert_eq!((io::read_to_string(captured).unwrap().as_str(), link.is_symlink()), ("trace", true));
    }
}
