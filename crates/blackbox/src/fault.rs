//! What `--dump-on-fault` does inside the job: it keeps a thread from going on past a fault.
//!
//! With dumps armed, a wait for a kernel that faulted can return success, and the driver learns of the fault up to
//! tens of milliseconds later. But the GPU runs nothing more for that context. So each successful wait is followed by
//! a fence, a memset on a stream of our own: if that finishes, there was no fault.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::arch::{self, weak};
use crate::loaded;
use crate::next::Next;
use crate::sys::{self, syscall};

/// The driver loads it to write a dump.
const DUMP_WRITER: &[u8] = b"libcudadebugger.so";
/// A fence that takes this long while no dump begins is behind the job's own kernels, which may wait for this thread.
const TO_BEGIN_MS: usize = 1000;
const TO_FINISH_MS: usize = 120_000;
/// Fences that are slow get this part of the job's time, after their first `CREDIT_MS`.
const SHARE: usize = 100;
const CREDIT_MS: usize = 5000;
const CHECK_WRITER_EVERY_MS: usize = 1000;

const NOT_READY: i32 = 600;
const NON_BLOCKING: usize = 1;
/// The driver takes it for the highest that it has.
const HIGHEST_PRIORITY: usize = -100isize as usize;
const RELAXED_CAPTURE: u32 = 2;

/// One context's.
struct Fence {
    /// The context's id plus 1. Unlike its handle, that is not used again.
    context: AtomicUsize,
    memory: AtomicUsize,
    /// 0 until the rest is made, and for good if that fails.
    stream: AtomicUsize,
    /// Its last memset was given up on.
    is_behind: AtomicBool,
}

static IS_ARMED: AtomicBool = AtomicBool::new(false);
static FENCES: [Fence; 64] = [const { Fence::unused() }; 64];
static CREDIT_SPENT_UNTIL_MS: AtomicUsize = AtomicUsize::new(0);
static CHECKED_WRITER_MS: AtomicUsize = AtomicUsize::new(0);
/// A debugger's attach loads the same library, after which it is no sign, and there is no dump.
static IS_WRITER_IDLE: AtomicBool = AtomicBool::new(false);

/// Calls the driver's function of that name. Needs `unsafe`: the arguments must be what it takes.
macro_rules! driver {
    ($name:literal $(, $argument:expr)*) => {{
        static FUNCTION: Next = Next::new();
        call(FUNCTION.get(|| [$name, ""]), &[$($argument as usize),*])
    }};
}

/// # Safety
/// `function` is 0, or takes these arguments.
unsafe fn call(function: usize, arguments: &[usize]) -> i32 {
    let mut all = arch::Args::default();
    all.iter_mut().zip(arguments).for_each(|(to, from)| *to = *from);
    // SAFETY: the caller's promise.
    if function == 0 { -1 } else { unsafe { arch::forward(function, all) } }
}

/// Called once, at the process's first driver call.
pub(crate) fn decide() {
    IS_ARMED.store(sys::with_variable(c"GPUWHY_DUMP_ON_FAULT", |value| value == Some(b"1")), Relaxed);
}

/// Whether gpuwhy has asked the driver for a dump at a fault.
#[inline(always)]
pub(crate) fn is_armed() -> bool {
    IS_ARMED.load(Relaxed)
}

/// Runs when a call that waits for the GPU has succeeded, while the watcher still sees the thread inside it.
///
/// # Safety
/// The thread has just returned from the driver, so it holds none of its locks.
#[cold]
#[inline(never)]
pub(crate) unsafe fn after_wait() {
    let began = now_ms();
    let spent = CREDIT_SPENT_UNTIL_MS.load(Relaxed).max(began);
    if spent.wrapping_sub(began) >= CREDIT_MS * SHARE {
        return;
    }
    // SAFETY: the caller's promise.
    unsafe { pass_fence() };
    // One tick of the clock can be a few microseconds.
    let slow = now_ms().wrapping_sub(began).saturating_sub(1);
    if slow > 0 {
        CREDIT_SPENT_UNTIL_MS.fetch_max(spent.wrapping_add(slow.wrapping_mul(SHARE)), Relaxed);
    }
}

/// # Safety
/// The thread holds none of the driver's locks.
unsafe fn pass_fence() {
    let (mut id, mut mode) = (0usize, RELAXED_CAPTURE);
    // SAFETY: each takes a place for its answer. A null context is the current one.
    unsafe {
        // In the usual mode, these calls would spoil a graph that any thread is capturing.
        if driver!("cuCtxGetId", 0, &raw mut id) == 0
            && driver!("cuThreadExchangeStreamCaptureMode", &raw mut mode) == 0
        {
            Fence::of(id.wrapping_add(1)).into_iter().for_each(|fence| fence.pass());
            driver!("cuThreadExchangeStreamCaptureMode", &raw mut mode);
        }
    }
}

impl Fence {
    const fn unused() -> Self {
        let (context, memory, stream) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(0));
        Self { context, memory, stream, is_behind: AtomicBool::new(false) }
    }

    /// # Safety
    /// The context is current, and the driver may be called.
    unsafe fn of(context: usize) -> Option<&'static Self> {
        let (fence, owner) = FENCES.iter().find_map(|fence| {
            let owner = fence.context.compare_exchange(0, context, Relaxed, Relaxed).unwrap_or_else(|id| id);
            (owner == 0 || owner == context).then_some((fence, owner))
        })?;
        let (mut memory, mut stream) = (0usize, 0usize);
        // SAFETY: each takes a place for its answer.
        let is_made = owner == 0
            && unsafe {
                driver!("cuMemAlloc_v2", &raw mut memory, 4) == 0
                    && driver!("cuStreamCreateWithPriority", &raw mut stream, NON_BLOCKING, HIGHEST_PRIORITY)
                        == 0
            };
        if is_made {
            fence.memory.store(memory, Relaxed);
            fence.stream.store(stream, Release);
            watch_exit();
        }
        Some(fence).filter(|fence| fence.stream.load(Acquire) != 0)
    }

    /// # Safety
    /// Its context is current, and the driver may be called.
    unsafe fn pass(&self) {
        let (stream, memory) = (self.stream.load(Relaxed), self.memory.load(Relaxed));
        // SAFETY: the stream is ours.
        let is_pending = || unsafe { driver!("cuStreamQuery", stream) } == NOT_READY;
        if self.is_behind.load(Relaxed) && is_pending() {
            return;
        }
        self.is_behind.store(false, Relaxed);
        // SAFETY: so is the word.
        unsafe { driver!("cuMemsetD32Async", memory, 0, 1, stream) };
        let began = now_ms();
        while is_pending() {
            let waited = now_ms().wrapping_sub(began);
            if waited >= TO_FINISH_MS || (waited >= TO_BEGIN_MS && !is_dumping()) {
                return self.is_behind.store(true, Relaxed);
            }
            if waited > 1 {
                let pause: [usize; 2] = [0, if waited < TO_BEGIN_MS { 100_000 } else { 10_000_000 }];
                // SAFETY: a `timespec`.
                let _ = unsafe { syscall!(SYS_nanosleep, pause.as_ptr(), 0) };
            }
        }
        if began.wrapping_sub(CHECKED_WRITER_MS.load(Relaxed)) >= CHECK_WRITER_EVERY_MS {
            CHECKED_WRITER_MS.store(began, Relaxed);
            IS_WRITER_IDLE.fetch_or(is_dumping(), Relaxed);
        }
    }
}

fn is_dumping() -> bool {
    !IS_WRITER_IDLE.load(Relaxed) && loaded::path_of(DUMP_WRITER).is_some()
}

/// A process whose last wait had no fence, and that exits before the abort, would report success.
fn watch_exit() {
    extern "C" fn before_exit(_: usize) {
        if sys::process_id() as usize == WATCHED_PID.load(Relaxed) {
            // SAFETY: handlers run in reverse, so this one comes before CUDA's own clean-up.
            unsafe { pass_fence() };
        }
    }
    static WATCHED_PID: AtomicUsize = AtomicUsize::new(0);
    type AtExit = extern "C" fn(extern "C" fn(usize), usize, usize) -> i32;
    // SAFETY: that is its signature, and 0 is `None`.
    let at_exit = unsafe { core::mem::transmute::<usize, Option<AtExit>>(weak!("__cxa_atexit")) };
    if let Some(at_exit) = at_exit.filter(|_| WATCHED_PID.swap(sys::process_id() as usize, Relaxed) == 0) {
        at_exit(before_exit, 0, 0);
    }
}

fn now_ms() -> usize {
    let mut time = [0usize; 2];
    // SAFETY: a `timespec`.
    let _ = unsafe { syscall!(SYS_clock_gettime, libc::CLOCK_MONOTONIC, time.as_mut_ptr()) };
    time[0].wrapping_mul(1000).wrapping_add(time[1] / 1_000_000)
}
