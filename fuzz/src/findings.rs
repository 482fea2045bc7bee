//! Keeps one input for each place that panics, and goes on, so that a shallow fault does not hide the deep ones.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Of processor time, which a busy machine does not lengthen.
const SLOW: Duration = Duration::from_secs(5);

static INPUT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

fn keep(place: &str, what: &str) {
    static SEEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SEEN.lock().unwrap().insert(place.into()) {
        eprintln!("FINDING {place}: {what}");
        if let Ok(start) = std::env::var("FUZZ_FINDINGS") {
            let name = place.rsplit("crates/").next().unwrap_or(place).replace(['/', ':'], "-");
            std::fs::write(start + &name, &*INPUT.lock().unwrap()).unwrap();
        }
    }
}

/// In any thread.
pub fn catch_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|at| format!("{}:{}", at.file(), at.line())).unwrap_or_default();
        let trace = std::backtrace::Backtrace::capture();
        keep(&place, &format!("{}\n{trace}", panic.payload_as_str().unwrap_or_default()));
    }));
}

pub fn watch(input: &[u8], read: fn(&[u8])) {
    let cpu = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    input.clone_into(&mut INPUT.lock().unwrap());
    let began = cpu();
    let _ = std::panic::catch_unwind(|| read(input));
    if cpu() - began > SLOW {
        keep("slow", &format!("{:?}", cpu() - began));
    }
}
