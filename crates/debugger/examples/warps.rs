//! Reads a process's warps, or dumps them, and prints JSON.
//!
//!     warps --never-profiled PID [SECONDS]   attach; this kills a process in which CUPTI has started
//!     warps --arm FOLDER                     print the variables that arm dumps
//!     warps --dump PID                       dump an armed process, which ends it
//!     warps --core FILE                      read a dump, to compare

use std::error::Error;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{env, fs};

use gpuwhy_debugger::{SafeToAttach, dump, find, timed_read_warps};
use gpuwhy_recording::snapshot::{Activity, Cupti, Process};
use serde_json::json;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [mode, subject, rest @ ..] = &arguments[..] else { return Err("see the head of warps.rs".into()) };
    let deadline = Duration::try_from_secs_f64(rest.first().map_or(Ok(30.0), |text| text.parse())?)?;
    let mut sources = |path: &str| fs::read_to_string(path).ok();
    let found = match mode.as_str() {
        "--never-profiled" => {
            let mut process = Process::default();
            process.host.pid = subject.parse()?;
            process.activity = Some(Activity { cupti: Cupti::NeverStarted, ..Activity::default() });
            let (warps, pauses) = match find().and_then(|found| Ok((found, SafeToAttach::prove(&process)?))) {
                Ok((found, proof)) => {
                    timed_read_warps(&found, proof, deadline, &AtomicBool::new(false), &mut sources)
                }
                Err(gap) => (Err(gap), Vec::new()),
            };
            json!({"warps": warps, "pauses": pauses.iter().map(Duration::as_secs_f64).collect::<Vec<_>>()})
        }
        "--arm" => {
            let variables =
                dump::environment(subject.as_ref(), Some(&std::path::Path::new(subject).join("dump")));
            variables.iter().map(|(name, value)| (name.to_string_lossy(), value.to_string_lossy())).collect()
        }
        "--dump" => json!(dump::trigger(subject.parse()?, deadline)),
        "--core" => json!(gpuwhy_cubin::read_core(&fs::read(subject)?, &mut sources)?),
        _ => return Err(format!("{mode} is not a mode").into()),
    };
    println!("{found}");
    Ok(())
}
