//! Finds cuda-gdb.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use gpuwhy_recording::snapshot::Gap;
use rustix::fs::{Access, access};

use crate::no_warps;

const CHOICE: &str = "GPUWHY_CUDA_GDB";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Debugger {
    path: PathBuf,
    pub(crate) patience: Duration,
}

impl Debugger {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), patience: Duration::from_secs(7) }
    }

    /// How long it may idle while it holds the job stopped, before it is killed.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Tries `$GPUWHY_CUDA_GDB`, else `PATH`, `$CUDA_HOME/bin` and `/usr/local/cuda/bin`.
pub fn find() -> Result<Debugger, Gap> {
    search(&|name| env::var_os(name).filter(|value| !value.is_empty()), Path::new("/usr/local/cuda"))
}

fn search(variable: &dyn Fn(&str) -> Option<OsString>, toolkit: &Path) -> Result<Debugger, Gap> {
    if let Some(chosen) = variable(CHOICE) {
        let found = std::path::absolute(&chosen).ok().filter(|path| is_program(path));
        return found.map(Debugger::at).ok_or_else(|| {
            no_warps(format!("{CHOICE} is {chosen:?}, which is not an executable file"))
                .fix(format!("set {CHOICE} to the path of cuda-gdb, or unset it"))
        });
    }
    let path = variable("PATH").unwrap_or_default();
    let toolkits = variable("CUDA_HOME").map(PathBuf::from).into_iter().chain([toolkit.to_owned()]);
    // A relative entry would run a file of the job's working folder.
    let folders = env::split_paths(&path).chain(toolkits.map(|home| home.join("bin")));
    let mut programs = folders.filter(|folder| folder.is_absolute()).map(|folder| folder.join("cuda-gdb"));
    let program = programs.find(|program| is_program(program)).ok_or_else(|| {
        no_warps("cuda-gdb is not on PATH").fix(format!(
            "install it from the CUDA toolkit or with `conda install -c conda-forge cuda-gdb`, or set \
             {CHOICE}"
        ))
    })?;
    // In the toolkit, cuda-gdb is a script that looks for a Python. The build without one lies beside it.
    let minimal = program.canonicalize().map(|real| real.with_file_name("cuda-gdb-minimal"));
    Ok(Debugger::at(minimal.ok().filter(|minimal| is_program(minimal)).unwrap_or(program)))
}

pub fn is_program(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn places_are_tried_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let find = |chosen: Option<&str>| {
            let variable = |name: &str| match name {
                "PATH" => Some(root.join("path").into()),
                "CUDA_HOME" => Some(root.join("home").into()),
                _ => chosen.map(|chosen| root.join(chosen).into()),
            };
            search(&variable, &root.join("toolkit"))
        };
        let fix = find(None).unwrap_err().fix.unwrap();
        assert!(fix.contains("conda install"), "{fix}");

        for name in ["toolkit/bin/cuda-gdb", "home/bin/cuda-gdb", "path/cuda-gdb", "path/cuda-gdb-minimal"] {
            let program = root.join(name);
            fs::create_dir_all(program.parent().unwrap()).unwrap();
            fs::write(&program, "").unwrap();
            assert_ne!(find(None), Ok(Debugger::at(&program)), "it is not executable yet");
            fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
            assert_eq!(find(None), Ok(Debugger::at(program)));
        }
        assert_eq!(find(Some("home/bin/cuda-gdb")), Ok(Debugger::at(root.join("home/bin/cuda-gdb"))));
        assert!(find(Some("absent")).unwrap_err().why.contains(CHOICE));
    }
}
