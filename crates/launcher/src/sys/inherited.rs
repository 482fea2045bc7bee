//! What the caller handed to this process, noted before Rust's runtime changes it: the runtime ignores
//! SIGPIPE and opens /dev/null on closed standard descriptors.

use std::sync::OnceLock;

use super::fd;
use super::signal::{self, Mask};

struct Inherited {
    blocked: Mask,
    ignored: Mask,
    closed: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

const STANDARD_SIGNALS: std::ops::Range<i32> = 1..32;

#[used]
#[unsafe(link_section = ".init_array")]
static CAPTURE: extern "C" fn() = capture;

extern "C" fn capture() {
    let _ = INHERITED.set(Inherited {
        blocked: Mask::current(),
        ignored: STANDARD_SIGNALS.filter(|&signal| signal::is_ignored(signal)).fold(Mask::NONE, Mask::with),
        closed: [0, 1, 2].map(|number| fd::flags(number).is_none()),
    });
}

/// Puts it all back. For the job, just before its `exec`.
pub fn restore() {
    let Some(inherited) = INHERITED.get() else { return };
    for (number, closed) in (0..).zip(inherited.closed) {
        if closed {
            fd::close(number);
        }
    }
    for signal in STANDARD_SIGNALS {
        // Only where it differs, because setting a disposition can discard a pending signal.
        let ignored = inherited.ignored.contains(signal);
        if signal::is_ignored(signal) != ignored {
            signal::set_ignored(signal, ignored);
        }
    }
    inherited.blocked.install();
}
