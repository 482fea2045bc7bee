//! The one way to write below a job's folder, which others may be able to change.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::UNIX_EPOCH;

use rustix::fs::{Mode, OFlags};

/// A folder that is held open, so that it cannot be swapped. It is ours, and no link has led to it.
pub struct Folder(File);

/// A path that means something only while its folder is open.
pub struct Inside<'a>(PathBuf, PhantomData<&'a Folder>);

impl AsRef<Path> for Inside<'_> {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl Folder {
    /// The job's own may be a link and anyone's, because the user has chosen it.
    pub(crate) fn of_job(job: &Path) -> io::Result<Self> {
        Self::hold(job, OFlags::DIRECTORY)
    }

    pub(crate) fn open(job: &Path, names: &[&str]) -> io::Result<Self> {
        names.iter().try_fold(Self::of_job(job)?, |folder, name| folder.enter(name))
    }

    /// Makes those that are missing, the job's included.
    pub fn make(job: &Path, names: &[&str]) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(job)?;
        names.iter().try_fold(Self::of_job(job)?, |folder, name| match folder.make_new(name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => folder.enter(name),
            made => made,
        })
    }

    pub(crate) fn make_new(&self, name: &str) -> io::Result<Self> {
        DirBuilder::new().mode(0o700).create(self.at(name))?;
        self.enter(name)
    }

    fn hold(path: &Path, flags: OFlags) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into()))
    }

    fn enter(&self, name: &str) -> io::Result<Self> {
        let folder = Self::hold(self.at(name).as_ref(), OFlags::NOFOLLOW)?;
        match folder.0.metadata()? {
            found if !found.is_dir() => Err(io::Error::other(format!("{name} in it is a link or a file"))),
            found if !folder.is_us(found.uid()) => {
                Err(io::Error::other(format!("{name} in it is another user's")))
            }
            _ => Ok(folder),
        }
    }

    /// A network file system may give our files to some other id, which making one shows.
    fn is_us(&self, owner: u32) -> bool {
        static MAPPED: AtomicU32 = AtomicU32::new(u32::MAX);
        if owner != rustix::process::geteuid().as_raw() && owner != MAPPED.load(Relaxed) {
            let name =
                format!(".owner-{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
            let made = self.create(&name).and_then(|file| file.metadata());
            self.remove(&name);
            return made
                .is_ok_and(|file| file.uid() == owner)
                .then(|| MAPPED.store(owner, Relaxed))
                .is_some();
        }
        true
    }

    pub(crate) fn at(&self, name: &str) -> Inside<'_> {
        Inside(format!("/proc/self/fd/{}/{name}", self.0.as_raw_fd()).into(), PhantomData)
    }

    /// A new private file. What had the name goes, so a link is not followed.
    pub(crate) fn create(&self, name: &str) -> io::Result<File> {
        let create = || self.create_new(name);
        create().or_else(|error| fs::remove_file(self.at(name)).map_or(Err(error), |()| create()))
    }

    pub(crate) fn create_new(&self, name: &str) -> io::Result<File> {
        File::options().write(true).create_new(true).mode(0o600).open(self.at(name))
    }

    pub(crate) fn remove(&self, name: &str) {
        let _ = fs::remove_file(self.at(name));
    }

    /// By way of a draft in this folder. A reader sees the old file or the new, never a part.
    pub(crate) fn replace(&self, draft: &str, path: Inside, bytes: &[u8]) -> io::Result<()> {
        let written = self.create(draft).and_then(|mut file| file.write_all(bytes));
        written.and_then(|()| fs::rename(self.at(draft), path)).inspect_err(|_| self.remove(draft))
    }

    /// Like `replace`, but it fails if the file exists, or the file system has no hard links.
    pub(crate) fn add(&self, draft: &str, path: Inside, bytes: &[u8]) -> io::Result<()> {
        let written = self.create(draft).and_then(|mut file| file.write_all(bytes));
        let added = written.and_then(|()| fs::hard_link(self.at(draft), path));
        self.remove(draft);
        added
    }
}

/// By the clock of the file's folder.
pub(crate) fn modified_ms(file: &fs::Metadata) -> io::Result<u64> {
    Ok(file.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
}
