//! The guards and the dumps read a process's variables, which `setproctitle` wipes from `/proc/PID/environ`.

use std::fs;
use std::path::Path;
use std::process::Command;

use gpuwhy_debugger::dump::{environment, is_armed, is_complete, trigger};
use gpuwhy_debugger::{SafeToAttach, Signs, cupti_signs};

use crate::support::{Job, LONG, StandIn, path, unprofiled};

/// The synthetic driver, armed for dumps, under vLLM's title.
fn titled(folder: &Path, variables: &[(&str, &Path)]) -> Job {
    const RETITLE: &str = "import ctypes, runpy, setproctitle, sys; ctypes.CDLL(sys.argv.pop()); \
        setproctitle.setproctitle('VLLM::Worker'); del sys.argv[0]; runpy.run_path(sys.argv[0])";
    let tools = std::env::var_os("GPUWHY_TEST_TOOLS").map_or_else(|| path("../../../.tools"), Into::into);
    assert!(tools.join("setproctitle").exists(), "run scripts/setup-setproctitle");
    let driver = folder.join("libcuda.so.1");
    let built = Command::new("cc").args(["-shared", "-xc", "/dev/null", "-o"]).arg(&driver).status();
    assert!(built.unwrap().success());
    let mut command = Command::new("python3");
    command.args(["-c", RETITLE]).arg(path("programs/dumper.py")).arg("whole").arg(driver);
    command.env("PYTHONPATH", tools.join("setproctitle")).env("CUDA_MPS_PIPE_DIRECTORY", folder.join("none"));
    let mut job =
        Job::spawn(command.envs(environment(folder, Some(&folder.join("dump")))).envs(variables.to_vec()));
    assert_eq!(job.line(), "ready");
    let wiped = fs::read(format!("/proc/{}/environ", job.pid())).unwrap();
    assert!(!String::from_utf8_lossy(&wiped).contains("CUDA_"));
    job
}

#[test]
fn a_process_with_a_title_is_dumped() {
    let folder = tempfile::tempdir().unwrap();
    let job = titled(folder.path(), &[]);
    assert_eq!((is_armed(job.pid()), cupti_signs(job.pid())), (Ok(()), Signs::None));
    let core = trigger(job.pid(), LONG).unwrap();
    assert!(core.starts_with(folder.path()) && is_complete(&core), "{core:?}");
}

#[test]
fn a_title_does_not_hide_mps() {
    let (folder, stand_in) = (tempfile::tempdir().unwrap(), StandIn::new(&[]));
    fs::write(folder.path().join("control"), "").unwrap();
    let job = titled(folder.path(), &[("CUDA_MPS_PIPE_DIRECTORY", folder.path())]);
    assert!(job.read_warps(&stand_in.debugger()).unwrap_err().why.contains("client of MPS"));
    assert!(trigger(job.pid(), LONG).unwrap_err().why.contains("under MPS"));
    assert_eq!(stand_in.log(), "");
}

#[test]
fn a_title_does_not_hide_an_injected_tool() {
    let folder = tempfile::tempdir().unwrap();
    let job = titled(folder.path(), &[("CUDA_INJECTION64_PATH", "/opt/profiler.so".as_ref())]);
    let gap = SafeToAttach::prove_from_outside(&unprofiled(job.pid()), false).unwrap_err();
    assert!(gap.why.contains("CUDA_INJECTION64_PATH has put a tool"), "{gap:?}");
}
