//! A process's open descriptors.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use gpuwhy_recording::snapshot::Direction;
use rustix::fs::{AtFlags, CWD, FileType, Statx, StatxFlags, statx};

use super::files::{link, numbered_entries, read};
use super::process::live_thread;

/// Each costs the kernel a few microseconds.
pub(crate) const MOST_DESCRIPTORS: usize = 32_768;

pub(crate) struct Descriptor {
    /// Any thread of the process.
    tid: u32,
    number: u32,
    /// A path, or a name such as `pipe:[7]` or `anon_inode:[eventfd]`.
    pub target: String,
}

impl Descriptor {
    pub fn read(tid: u32, number: u32) -> Option<Self> {
        Some(Self { tid, number, target: link(format!("/proc/{tid}/fd/{number}"))? })
    }

    /// The lowest [`MOST_DESCRIPTORS`]. `None` without permission.
    pub fn all(tid: u32) -> Option<Vec<Self>> {
        let entries = fs::read_dir(format!("/proc/{tid}/fd")).ok()?.flatten();
        let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let mut all = Vec::new();
        for number in numbers.take(MOST_DESCRIPTORS) {
            match fs::read_link(format!("/proc/{tid}/fd/{number}")) {
                Ok(target) => all.push(Self { tid, number, target: target.to_string_lossy().into_owned() }),
                // Listing them takes less permission than reading them.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return None,
                Err(_) => {}
            }
        }
        Some(all)
    }

    fn path(&self) -> String {
        format!("/proc/{}/fd/{}", self.tid, self.number)
    }

    fn inode_after(&self, prefix: &str) -> Option<u64> {
        self.target.strip_prefix(prefix)?.strip_suffix(']')?.parse().ok()
    }

    pub fn pipe(&self) -> Option<u64> {
        self.inode_after("pipe:[")
    }

    pub fn socket(&self) -> Option<u64> {
        self.inode_after("socket:[")
    }

    /// The inode of a named pipe.
    pub fn fifo(&self) -> Option<u64> {
        let is_fifo = |file: &Statx| FileType::from_raw_mode(file.stx_mode.into()) == FileType::Fifo;
        self.status().filter(is_fifo).map(|file| file.stx_ino)
    }

    /// What the kernel has cached: asking a file server that hangs would hang us too.
    pub fn status(&self) -> Option<Statx> {
        let wanted = StatxFlags::TYPE | StatxFlags::INO;
        statx(CWD, self.path(), AtFlags::STATX_DONT_SYNC, wanted).ok()
    }

    pub fn allows(&self, direction: Direction) -> bool {
        let bit = if direction == Direction::Read { libc::S_IRUSR } else { libc::S_IWUSR };
        fs::symlink_metadata(self.path()).is_ok_and(|link| link.mode() & bit != 0)
    }

    /// Whether a pipe was made by another user, such as a container's runtime or Slurm's daemon.
    pub fn is_another_users(&self) -> bool {
        let owner = |path: String| fs::metadata(path).ok().map(|file| file.uid());
        owner(self.path()) != owner(format!("/proc/{}", self.tid))
    }

    pub fn is_standard_stream(&self) -> bool {
        self.number <= 2
    }

    /// Its file in `fdinfo`.
    pub fn info(&self) -> String {
        read(format!("/proc/{}/fdinfo/{}", self.tid, self.number)).unwrap_or_default()
    }

    pub fn is_gpu(&self) -> bool {
        // WSL reaches the GPU through /dev/dxg.
        self.target.starts_with("/dev/nvidia") || self.target == "/dev/dxg"
    }
}

/// The paths of a process's descriptors.
pub fn open_files(pid: u32) -> Vec<String> {
    let folder = format!("/proc/{}/fd", live_thread(pid));
    numbered_entries(&folder)
        .into_iter()
        .filter_map(|descriptor| link(format!("{folder}/{descriptor}")))
        .collect()
}
