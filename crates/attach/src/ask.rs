//! A question to rocgdb, and why it got no answer.

use std::time::Duration;

use gpuwhy_debugger::rocgdb::Failure;
use gpuwhy_present::words;

/// Runs a command and gives what it printed.
pub type Ask<'a> = &'a mut dyn FnMut(&str) -> Result<String, Failure>;

pub fn why(failure: &Failure, timeout: Option<Duration>) -> String {
    match (failure, timeout) {
        (Failure::Gone, _) => "the process had ended".into(),
        (Failure::Denied, _) => "the kernel does not let rocgdb attach".into(),
        (Failure::Cancelled, _) => "the debugger attach was called off".into(),
        (Failure::TimedOut, Some(timeout)) => {
            format!("rocgdb did not finish within {}", words::duration(timeout.as_millis() as u64))
        }
        (Failure::TimedOut, None) => "rocgdb ran out of time".into(),
        (Failure::Other(why), _) => why.clone(),
    }
}
