//! A progress bar on a terminal, for work that reads a whole recording.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use gpuwhy_recording::Recording;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Shorter work shows no bar.
const PATIENCE: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

/// `work` reads each segment at most `passes` times, and must not print.
pub fn showing<T>(title: &'static str, recording: &Recording, passes: u64, work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    let before = recording.bytes_read();
    let (done, waiting) = mpsc::channel::<()>();
    let draw = move || {
        let goes_on = |time| waiting.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
        if !goes_on(PATIENCE) {
            return;
        }
        let all = recording.segment_bytes().saturating_mul(passes);
        let template = if all == 0 { "{msg} {spinner}" } else { "{msg} {bar:40} {percent:>2}%  {elapsed}" };
        let style = ProgressStyle::with_template(template).expect("the template is well formed");
        let bar =
            ProgressBar::new(all).with_style(style).with_message(title).with_finish(ProgressFinish::AndClear);
        while goes_on(TICK) {
            // What is left after the last read has no measure.
            bar.set_position((recording.bytes_read() - before).min(all / 100 * 99));
            bar.tick();
        }
    };
    thread::scope(|scope| {
        // Without a thread there is no bar, and the work still gets done.
        let _ = thread::Builder::new().spawn_scoped(scope, draw);
        let _done = done;
        work()
    })
}
