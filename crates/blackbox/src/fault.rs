//! What `--dump-on-fault` does inside the job: it keeps a thread from going on past a fault.
//!
//! With dumps armed, a wait for a kernel that faulted can return success, 50 ms or more before the driver aborts the
//! process. The driver's event thread gives it away: it is woken as the wait returns, goes back to its `poll`, and
//! about a millisecond later leaves that for good to write the dump.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crate::arch::weak;
use crate::loaded;
use crate::sys::{self, Descriptor, syscall};

#[cfg(target_arch = "x86_64")]
const POLLS: &[u32] = &[libc::SYS_poll as u32, libc::SYS_ppoll as u32];
#[cfg(target_arch = "aarch64")]
const POLLS: &[u32] = &[libc::SYS_ppoll as u32];

const EVENT_THREAD: &[u8] = b"cuda-EvtHandlr\n";
/// The event thread loads it to write a dump, within a millisecond of waking.
const DUMP_WRITER: &[u8] = b"libcudadebugger.so";
/// An event thread that stays away for this long without loading it has other work, such as a host callback.
const TO_BEGIN_MS: usize = 20;
/// The timeout of its `poll`, of which less is left after an event has woken it.
const POLL_MS: u32 = 100;
/// How long waits are held after such an event. The dump begins later on a GPU that others use too.
const AFTER_EVENT_MS: usize = 10;
/// Some jobs have events all the time, so these holds get a hundredth of it, and ten may come in a row.
const CREDIT_MS: [usize; 2] = [100 * AFTER_EVENT_MS, 1000 * AFTER_EVENT_MS];
const BEFORE_EXIT_MS: usize = 50;
const TO_FINISH_MS: usize = 120_000;
const SEARCH_EVERY_MS: usize = 1000;

static IS_ARMED: AtomicBool = AtomicBool::new(false);
/// The driver has one for each context. 0 is none.
static EVENT_THREADS: [AtomicU32; 32] = [const { AtomicU32::new(0) }; 32];
/// What was last left of each one's timeout.
static TIMEOUTS: [AtomicU32; 32] = [const { AtomicU32::new(0) }; 32];
static HOLD_UNTIL_MS: AtomicUsize = AtomicUsize::new(0);
static CREDIT_SPENT_UNTIL_MS: AtomicUsize = AtomicUsize::new(0);
static SEARCHED_MS: AtomicUsize = AtomicUsize::new(0);
/// An event thread was given up on, and has not been seen in its `poll` since.
static HAS_OTHER_WORK: AtomicBool = AtomicBool::new(false);
/// A debugger's attach loads the same library, after which it is no sign, and there is no dump.
static IS_WRITER_IDLE: AtomicBool = AtomicBool::new(false);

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
    static WATCHES_EXIT: AtomicBool = AtomicBool::new(false);
    type AtExit = extern "C" fn(extern "C" fn(usize), usize, usize) -> i32;
    // SAFETY: that is its signature, and 0 is `None`.
    let at_exit = unsafe { core::mem::transmute::<usize, Option<AtExit>>(weak!("__cxa_atexit")) };
    // Handlers run in reverse, so this one comes before CUDA's own clean-up.
    if let Some(at_exit) = at_exit.filter(|_| !WATCHES_EXIT.swap(true, Relaxed)) {
        at_exit(before_exit, 0, 0);
    }
    await_dump();
}

/// An event can be missed, and a process that exits before the abort would report success.
extern "C" fn before_exit(_: usize) {
    // A forked child has no such thread.
    if read_task(EVENT_THREADS[0].load(Relaxed), b"/comm", &mut [0; 16]) == Some(EVENT_THREAD) {
        HOLD_UNTIL_MS.store(now_ms().wrapping_add(BEFORE_EXIT_MS), Relaxed);
        await_dump();
    }
}

fn await_dump() {
    let began = now_ms();
    if began.wrapping_sub(SEARCHED_MS.load(Relaxed)) >= SEARCH_EVERY_MS {
        SEARCHED_MS.store(began, Relaxed);
        find_event_threads();
        if is_writer_loaded() && !is_any_awake() {
            IS_WRITER_IDLE.store(true, Relaxed);
        }
    }
    let is_held = || now_ms() < HOLD_UNTIL_MS.load(Relaxed);
    while is_any_awake() || is_held() {
        let waited = now_ms().wrapping_sub(began);
        let has_had_time = !is_held() && (waited >= TO_BEGIN_MS || HAS_OTHER_WORK.load(Relaxed));
        if has_had_time && (IS_WRITER_IDLE.load(Relaxed) || !is_writer_loaded()) {
            return HAS_OTHER_WORK.store(true, Relaxed);
        }
        if waited >= TO_FINISH_MS {
            return IS_WRITER_IDLE.store(true, Relaxed);
        }
        let pause: [usize; 2] = [0, if has_had_time { 10_000_000 } else { 20_000 }];
        // SAFETY: a `timespec`.
        let _ = unsafe { syscall!(SYS_nanosleep, pause.as_ptr(), 0) };
    }
    HAS_OTHER_WORK.store(false, Relaxed);
}

fn now_ms() -> usize {
    let mut time = [0usize; 2];
    // SAFETY: a `timespec`.
    let _ = unsafe { syscall!(SYS_clock_gettime, libc::CLOCK_MONOTONIC, time.as_mut_ptr()) };
    time[0].wrapping_mul(1000).wrapping_add(time[1] / 1_000_000)
}

fn is_writer_loaded() -> bool {
    loaded::path_of(DUMP_WRITER).is_some()
}

/// It notes events too. A thread whose state cannot be read is taken to sleep.
fn is_any_awake() -> bool {
    let threads = EVENT_THREADS.iter().map(|tid| tid.load(Relaxed)).take_while(|tid| *tid != 0);
    threads.zip(&TIMEOUTS).any(|(tid, before)| {
        let mut buffer = [0; 64];
        let Some(text) = read_task(tid, b"/syscall", &mut buffer) else { return false };
        if sys::number(text).is_none_or(|call| !POLLS.contains(&call)) {
            return true;
        }
        let digits =
            text.split(|byte| *byte == b' ').nth(3).and_then(|word| word.get(2..)).unwrap_or_default();
        let digits = digits.iter().filter_map(|digit| char::from(*digit).to_digit(16));
        let timeout = digits.fold(0, |sum, digit| sum << 4 | digit);
        if before.swap(timeout, Relaxed) != timeout && timeout < POLL_MS {
            hold_if_affordable();
        }
        false
    })
}

fn hold_if_affordable() {
    let now = now_ms();
    let spent = CREDIT_SPENT_UNTIL_MS.load(Relaxed).max(now);
    if spent.wrapping_sub(now) < CREDIT_MS[1] {
        CREDIT_SPENT_UNTIL_MS.store(spent.wrapping_add(CREDIT_MS[0]), Relaxed);
        HOLD_UNTIL_MS.store(now.wrapping_add(AFTER_EVENT_MS), Relaxed);
    }
}

fn find_event_threads() {
    const NAME_OFFSET: usize = 19;
    let Some(tasks) = open(b"/proc/self/task\0") else { return };
    let (mut slots, mut buffer) = (EVENT_THREADS.iter(), [0u8; 512]);
    // SAFETY: the buffer has that size.
    while let Ok(size @ 1..) = unsafe { syscall!(SYS_getdents64, tasks.0, buffer.as_mut_ptr(), buffer.len()) }
    {
        let mut rest = buffer.get(..size).unwrap_or_default();
        while let Some(&[low, high]) = rest.get(16..18) {
            if let Some(tid) = rest.get(NAME_OFFSET..).and_then(sys::number)
                && read_task(tid, b"/comm", &mut [0; 16]) == Some(EVENT_THREAD)
                && let Some(slot) = slots.next()
            {
                slot.store(tid, Relaxed);
            }
            rest =
                rest.get(usize::from(u16::from_ne_bytes([low, high])).max(NAME_OFFSET)..).unwrap_or_default();
        }
    }
    slots.for_each(|slot| slot.store(0, Relaxed));
}

/// `path` has a NUL.
fn open(path: &[u8]) -> Option<Descriptor> {
    // SAFETY: the kernel only reads the path, and checks the address itself.
    unsafe { syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC) }
        .ok()
        .map(Descriptor)
}

fn read_task<'a>(tid: u32, file: &[u8], buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    const POWERS: [u32; 7] = [1_000_000, 100_000, 10_000, 1000, 100, 10, 1];
    let digits = POWERS.iter().filter_map(|power| tid.checked_div(*power)).filter(|part| *part != 0);
    let digits = digits.map(|part| b'0' + (part % 10) as u8);
    let mut path = [0; 40];
    let bytes = b"/proc/self/task/".iter().copied().chain(digits).chain(file.iter().copied());
    path.iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
    let file = open(&path)?;
    // SAFETY: the buffer has that size.
    let size = unsafe { syscall!(SYS_read, file.0, buffer.as_mut_ptr(), buffer.len()) };
    buffer.get(..size.ok()?)
}
