//! Arms and triggers the driver's GPU core dumps. A dump always ends the process.

mod files;
mod trigger;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use gpuwhy_recording::snapshot::Gap;

pub use files::{cores, is_complete};
pub use trigger::{is_armed, trigger};

use crate::mps;

const ON_FAULT: &str = "CUDA_ENABLE_COREDUMP_ON_EXCEPTION";
const ON_REQUEST: &str = "CUDA_ENABLE_USER_TRIGGERED_COREDUMP";
const FILE: &str = "CUDA_COREDUMP_FILE";
const PIPE: &str = "CUDA_COREDUMP_PIPE";
const FLAGS: &str = "CUDA_COREDUMP_GENERATION_FLAGS";

/// Leaves registers, backtraces, shared memory and the loaded code.
const SMALL: &str = "skip_global_memory,skip_local_memory,skip_constbank_memory,skip_nonrelocated_elf_images";

/// The variables that arm dumps on faults in a job, beside those that it inherits from this process.
///
/// Cores land in `cores` as `HOST.PID.TIME.core`. With `pipes`, dumps can be asked for too, which the driver
/// does not offer alone. It makes a FIFO for each process, whose path begins so. Its folder must be on a local file
/// system: without it, CUDA fails to start.
pub fn environment(cores: &Path, pipes: Option<&Path>) -> Vec<(OsString, OsString)> {
    beside(&|name| env::var_os(name).filter(|value| !value.is_empty()), cores, pipes)
}

pub fn pipe(pipes: &Path, pid: &str) -> PathBuf {
    pipes.with_added_extension(pid)
}

fn beside(
    inherited: &dyn Fn(&str) -> Option<OsString>,
    cores: &Path,
    pipes: Option<&Path>,
) -> Vec<(OsString, OsString)> {
    // The job may change its working folder.
    let within = |folder, name| std::path::absolute(Path::join(folder, name)).unwrap_or_default().into();
    let wanted: [(bool, &str, OsString); 5] = [
        (true, ON_FAULT, "1".into()),
        (pipes.is_some(), ON_REQUEST, "1".into()),
        (pipes.is_some(), PIPE, pipes.map(|pipes| pipe(pipes, "%p")).unwrap_or_default().into()),
        (true, FILE, within(cores, "%h.%p.%t.core")),
        (true, FLAGS, SMALL.into()),
    ];
    let unset = wanted.into_iter().filter(|(wanted, name, _)| *wanted && inherited(name).is_none());
    let mut variables: Vec<_> = unset.map(|(_, name, value)| (name.into(), value)).collect();
    // With skip_abort, a fault's dump makes the failing call return success. It is left in only for a user
    // who has armed such dumps too.
    let flags = inherited(FLAGS).unwrap_or_default().to_string_lossy().into_owned();
    if inherited(ON_FAULT).is_none() && flags.contains("skip_abort") {
        let kept: Vec<_> = flags.split(',').filter(|flag| flag.trim() != "skip_abort").collect();
        variables.push((FLAGS.into(), if kept.is_empty() { SMALL.into() } else { kept.join(",").into() }));
    }
    variables
}

/// Refuses if a job started from this process would be a client of MPS. Ask before arming dumps on faults.
pub fn check_mps() -> Result<(), Gap> {
    if mps::would_serve_a_child() { Err(under_mps()) } else { Ok(()) }
}

fn under_mps() -> Gap {
    no_dump("under MPS a dump faults every other process on the GPU").fix(mps::WITHOUT)
}

fn no_dump(why: impl Into<String>) -> Gap {
    Gap::new("a GPU core dump", why)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(inherited: &[(&str, &str)], on_request: bool) -> Vec<String> {
        let inherited = |name: &str| inherited.iter().find(|(key, _)| *key == name).map(|(_, v)| v.into());
        let variables = beside(&inherited, "/out".as_ref(), on_request.then_some("/run/dump".as_ref()));
        variables.iter().map(|(name, value)| format!("{}={}", name.display(), value.display())).collect()
    }

    #[test]
    fn only_what_is_asked_for_is_armed() {
        let common = [format!("{FILE}=/out/%h.%p.%t.core"), format!("{FLAGS}={SMALL}")];
        assert_eq!(set(&[], false), [&[format!("{ON_FAULT}=1")], &common[..]].concat());
        let request = [format!("{ON_FAULT}=1"), format!("{ON_REQUEST}=1"), format!("{PIPE}=/run/dump.%p")];
        assert_eq!(set(&[], true), [&request[..], &common].concat());
    }

    #[test]
    fn the_users_variables_stay() {
        let own = [(ON_FAULT, "1"), (FILE, "mine"), (PIPE, "my-pipe"), (FLAGS, "skip_abort")];
        assert_eq!(set(&own, true), [format!("{ON_REQUEST}=1")]);
    }

    #[test]
    fn a_fault_is_never_armed_with_skip_abort() {
        let flags = |own| set(&[(FLAGS, own)], false).pop().unwrap();
        assert_eq!(flags("skip_abort,skip_local_memory"), format!("{FLAGS}=skip_local_memory"));
        assert_eq!(flags("skip_abort"), format!("{FLAGS}={SMALL}"));
    }
}
