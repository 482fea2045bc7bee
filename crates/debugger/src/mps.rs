//! Whether CUDA's Multi-Process Service shares the GPU among its clients.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::variable_of;

pub const WITHOUT: &str = "run the job without MPS: set CUDA_MPS_PIPE_DIRECTORY to an empty folder";
const FOLDER: &str = "CUDA_MPS_PIPE_DIRECTORY";

/// The driver joins MPS if it finds the daemon's socket. One that a dead daemon left counts too, since
/// asking the daemon could disturb it.
fn socket(folder: Option<OsString>) -> PathBuf {
    Path::new(&folder.unwrap_or_else(|| "/tmp/nvidia-mps".into())).join("control")
}

pub fn serves(pid: u32) -> bool {
    let socket = socket(variable_of(pid, FOLDER).map(OsString::from));
    // The process may be in a container.
    let (start, path) = socket.strip_prefix("/").map_or(("cwd", &*socket), |path| ("root", path));
    Path::new(&format!("/proc/{pid}/{start}")).join(path).exists()
}

pub fn would_serve_a_child() -> bool {
    socket(env::var_os(FOLDER).filter(|folder| !folder.is_empty())).exists()
}
