//! Unpacks the carried libraries into a cache, or else into memory, from where every process of the job loads them.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use rustix::fs::{MemfdFlags, SealFlags, StatVfsMountFlags, fcntl_add_seals, memfd_create, statvfs};
use rustix::process::{Resource, geteuid, getrlimit};

pub struct Carried {
    /// Running jobs keep loading the version that they started with, so each has its own name.
    name: &'static str,
    pub bytes: &'static [u8],
}

macro_rules! carried {
    ($name:literal) => {
        Carried {
            name: concat!("libgpuwhy-", $name, "-", env!(concat!($name, "_HASH")), ".so"),
            bytes: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".so")),
        }
    };
}

pub const BLACK_BOX: Carried = carried!("blackbox");
/// The black box with what the tracer needs of it.
pub const TRACING_BLACK_BOX: Carried = carried!("tracing");
pub const TRACER: Carried = carried!("tracer");

/// Whether a path is that of some version of these.
pub fn is_ours(path: &[u8]) -> bool {
    gpuwhy_inspect::proc::loaded_name(OsStr::from_bytes(path).as_ref()).starts_with("libgpuwhy-")
}

pub fn unpack(library: &Carried) -> Result<PathBuf> {
    let chosen = variable("GPUWHY_CACHE").map(|chosen| std::path::absolute(&chosen).unwrap_or(chosen));
    let mut failures = Vec::new();
    for folder in chosen.clone().map_or_else(caches, |chosen| vec![chosen]) {
        match unpack_into(library, &folder) {
            Ok(path) => return Ok(path),
            Err(error) => failures.push(format!("{}: {error}", folder.display())),
        }
    }
    match chosen.is_none().then(|| keep_in_memory(library)) {
        Some(Ok(path)) => return Ok(path),
        Some(Err(error)) => failures.push(format!("memory: {error}")),
        None => {}
    }
    bail!("cannot unpack the recorder ({})", failures.join("; "))
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn caches() -> Vec<PathBuf> {
    let home = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let home = home.map(|cache| cache.join("gpuwhy"));
    // Root's jobs often switch to another user, who cannot enter root's home.
    let caches = geteuid().is_root().then(|| "/var/cache/gpuwhy".into()).into_iter().chain(home);
    caches.filter(|folder| folder.is_absolute() && !is_below_common_folder(folder)).collect()
}

/// A launcher may pass LD_PRELOAD to another node. In its /tmp and the like, any user can have made the path first.
fn is_below_common_folder(folder: &Path) -> bool {
    let is_common = |outer: &Path| outer.metadata().is_ok_and(|found| found.mode() & 0o002 != 0);
    let mut outers = folder.ancestors().filter_map(|outer| outer.canonicalize().ok());
    outers.any(|outer| outer.ancestors().any(is_common))
}

fn unpack_into(library: &Carried, folder: &Path) -> io::Result<PathBuf> {
    let refuse = |why| Err(io::Error::other(why));
    if folder.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return refuse("LD_PRELOAD cannot hold a path with a space, a colon or a dollar sign");
    }
    let mode = if geteuid().is_root() { 0o755 } else { 0o700 };
    if !folder.exists() {
        DirBuilder::new().recursive(true).mode(mode).create(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(mode))?;
    }
    let is_ours = |found: fs::Metadata| {
        found.uid() == geteuid().as_raw() && (found.is_symlink() || found.mode() & 0o022 == 0)
    };
    if !is_ours(folder.symlink_metadata()?) || !is_ours(folder.metadata()?) {
        return refuse("another user can change it");
    }
    // Whoever may rename an outer folder can put their own library in its place.
    let is_open = |outer: &Path| outer.metadata().is_ok_and(|found| found.mode() & 0o1002 == 0o002);
    if let Some(outer) =
        folder.ancestors().chain(folder.canonicalize()?.ancestors()).find(|outer| is_open(outer))
    {
        return Err(io::Error::other(format!("anyone can change {}", outer.display())));
    }
    if statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return refuse("it is mounted noexec");
    }
    let path = folder.join(library.name);
    let is_there = || fs::read(&path).is_ok_and(|bytes| bytes == library.bytes);
    if is_there() {
        return Ok(path);
    }
    // A process that maps a half-written library dies of SIGBUS.
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    write(library, draft.as_file_mut())?;
    draft.as_file().set_permissions(Permissions::from_mode(mode & 0o644))?;
    // So does one on another node whose library is replaced on NFS. Of copies that start together, the first wins.
    match draft.persist_noclobber(&path) {
        Err(refused) if !is_there() => drop(refused.file.persist(&path)?),
        _ => {}
    }
    Ok(path)
}

/// The path leads to a descriptor of this process, so it holds until this process ends.
fn keep_in_memory(library: &Carried) -> io::Result<PathBuf> {
    const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;
    // Root can open anyone's descriptors. A daemon that outlives its job would load those of this pid's next owner.
    if geteuid().is_root() && fs::metadata("/proc/self/ns/pid")?.ino() == HOST_PID_NAMESPACE {
        return Err(io::Error::other("for root that is safe only in a container"));
    }
    let mut file = File::from(memfd_create(library.name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    write(library, &mut file)?;
    fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(fs::canonicalize("/proc/self")?.join(format!("fd/{}", file.into_raw_fd())))
}

fn write(library: &Carried, file: &mut File) -> io::Result<()> {
    // Writing past the limit would end this process with SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < library.bytes.len() as u64) {
        return Err(io::Error::other("`ulimit -f` is too low"));
    }
    file.write_all(library.bytes)
}
