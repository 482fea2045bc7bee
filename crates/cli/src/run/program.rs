//! What can be told about the job's program before it starts.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::elf::{FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache};
use rustix::fs::{Access, access};

/// The file that `execvp` would run.
pub fn find(program: &OsStr) -> Option<PathBuf> {
    let is_runnable = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into()).filter(is_runnable);
    }
    let search_path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    env::split_paths(&search_path).map(|folder| folder.join(program)).find(is_runnable)
}

/// Why `LD_PRELOAD` will not reach it. It completes "the program …".
pub fn obstacle(program: &Path) -> Option<&'static str> {
    const SET_USER_ID: u32 = 0o4000;
    let found = program.metadata().ok()?;
    if found.mode() & SET_USER_ID != 0 && found.uid() != rustix::process::geteuid().as_raw() {
        return Some("runs as another user");
    }
    let file = ReadCache::new(File::open(program).ok()?);
    let segments =
        FileHeader64::<LittleEndian>::parse(&file).ok()?.program_headers(LittleEndian, &file).ok()?;
    let has_loader = segments.iter().any(|segment| segment.p_type(LittleEndian) == PT_INTERP);
    let is_loader = program.file_name()?.as_encoded_bytes().starts_with(b"ld-");
    (!has_loader && !is_loader).then_some("is statically linked")
}
