//! What the user is told before anything that can harm the job.

use std::io::IsTerminal;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpuwhy_attach::CANCEL;
use gpuwhy_diagnose::hints::Hints;
use gpuwhy_present::verdict::Kind;
use gpuwhy_present::verdict_of;
use gpuwhy_recording::snapshot::{Gap, Snapshot};

use crate::console::say;

/// Time to press Ctrl-C after the warning.
const SECOND_THOUGHTS: Duration = Duration::from_secs(3);

const COST: &str = "reading them takes cuda-gdb, which stops the job for seconds, keeps profilers and core dumps \
                    out of it afterwards, and now and then loses a signal or crashes it";

/// The command that is running, with `--gpu`.
fn gpu_command() -> String {
    let words = std::env::args_os().skip(2).map(|word| match word.to_str() {
        Some(word)
            if word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=,./:@%+".contains(c))
                && !word.is_empty() =>
        {
            word.into()
        }
        _ => format!("'{}'", word.to_string_lossy().replace('\'', r"'\''")),
    });
    ["gpuwhy attach --gpu".into()].into_iter().chain(words).collect::<Vec<String>>().join(" ")
}

pub fn offer_of_debugger() -> Gap {
    Gap::new(Gap::WARPS, COST).fix(gpu_command())
}

/// Nobody should be led to attach a debugger to a job that is well.
pub fn drop_needless_offer(snapshot: &mut Snapshot, offer: &Gap, hints: &Hints) {
    if verdict_of(snapshot, hints).kind == Kind::Healthy {
        for attached in snapshot.processes.iter_mut().filter_map(|process| process.attached.as_mut()) {
            attached.obstacle.take_if(|gap| gap == offer);
        }
    }
}

/// Says that a dump ends the job, and on a terminal leaves time to call it off.
pub fn warn_of_dump(whom: &str) {
    let waits = std::io::stderr().is_terminal();
    say(&format!(
        "warning: dumping {whom}, which ends the job.{}",
        if waits { " Press Ctrl-C within 3 s to keep it." } else { "" }
    ));
    let start = Instant::now();
    while waits && start.elapsed() < SECOND_THOUGHTS && !CANCEL.load(Relaxed) {
        std::thread::sleep(Duration::from_millis(20));
    }
}
