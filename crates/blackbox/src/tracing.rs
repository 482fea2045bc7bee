//! What the black box does for the tracer. Only the build that `--trace` loads has this.
//!
//! CUPTI serves one client. When the job's own profiler comes, the tracer gives way before it gets there.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::arch::forward;
use crate::next::Next;
use crate::sys::syscall;
use crate::{process, sys, watcher};

const CUPTI_ERROR_NOT_INITIALIZED: i32 = 15;

static HOOK: AtomicUsize = AtomicUsize::new(0);
static CUPTI: AtomicUsize = AtomicUsize::new(0);
static OTHER_PROFILER: AtomicBool = AtomicBool::new(false);

/// Gives zeroed memory that the watcher reads too, or null.
#[unsafe(no_mangle)]
extern "C" fn gpuwhy_share_trace(bytes: usize) -> usize {
    let share = || {
        // The watcher must know the process first.
        process::region()?;
        let connection = watcher::connect().ok()?;
        let (base, memory) = process::map_sealed(
            Some(bytes).filter(|bytes| process::file_limit().is_ok_and(|limit| *bytes <= limit))?,
        )
        .ok()?;
        // SAFETY: the mapping was just made.
        unsafe { syscall!(SYS_mprotect, base, bytes, libc::PROT_READ | libc::PROT_WRITE) }.ok()?;
        connection.send(gpuwhy_ring::TRACE_MESSAGE, Some(&memory)).ok()?;
        Some(base)
    };
    share().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn gpuwhy_before_other_profiler(hook: usize) -> bool {
    HOOK.store(hook, SeqCst);
    OTHER_PROFILER.load(SeqCst)
}

/// Takes the handle of the copy of CUPTI that the tracer is about to attach to the driver.
#[unsafe(no_mangle)]
extern "C" fn gpuwhy_using_cupti(library: usize) {
    CUPTI.store(library, SeqCst);
}

/// `clock` is the other profiler's timestamp callback, or 0. Gives whether the tracer has taken that over.
fn make_way(clock: usize) -> bool {
    OTHER_PROFILER.store(true, SeqCst);
    // SAFETY: the tracer has given a function of this type, and 0 is `None`.
    let hook =
        unsafe { core::mem::transmute::<usize, Option<extern "C" fn(usize) -> bool>>(HOOK.load(SeqCst)) };
    hook.is_some_and(|hook| hook(clock))
}

/// JAX and Proton look their functions up. Gives the library in which to look instead.
///
/// Proton brings its own copy of CUPTI. The driver serves only the first copy for good, even after
/// `cuptiFinalize`, so the second would fail and the job with it.
pub fn looked_up(symbol: &[u8], callers_file: &[u8]) -> Option<usize> {
    // Where the tracer lies in memory, its file's name is a descriptor's number.
    let is_tracer = callers_file.starts_with(b"libgpuwhy") || sys::number(callers_file).is_some();
    if !symbol.starts_with(b"cupti") || is_tracer {
        return None;
    }
    if matches!(symbol, b"cuptiSubscribe" | b"cuptiSubscribe_v2" | b"cuptiActivityRegisterCallbacks") {
        make_way(0);
    }
    Some(CUPTI.load(SeqCst)).filter(|library| *library != 0)
}

/// torch.profiler is linked against them.
macro_rules! interpose {
    ($($name:ident takes a clock: $is_clock:literal;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize) -> i32 {
            static NEXT: Next = Next::new();
            match NEXT.get(|| [stringify!($name), ""]) {
                0 => CUPTI_ERROR_NOT_INITIALIZED,
                _ if make_way(if $is_clock { a } else { 0 }) && $is_clock => 0,
                // SAFETY: the job's own call, which has at most four arguments.
                real => unsafe { forward(real, [a, b, c, d, 0, 0, 0, 0, 0, 0, 0]) },
            }
        }
    )*};
}

interpose! {
    cuptiSubscribe takes a clock: false;
    cuptiSubscribe_v2 takes a clock: false;
    cuptiActivityRegisterCallbacks takes a clock: false;
    cuptiActivityRegisterTimestampCallback takes a clock: true;
}
