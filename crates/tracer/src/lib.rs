//! The tracer: CUPTI's activity records and PC samples, for `gpuwhy run` and for the collector's C API.
//!
//! This is someone else's process. No panic leaves this library, it never synchronises the device or waits for
//! the watcher, and in a forked child it does nothing. `docs/tracer.md` is the manual.
#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod buffers;
mod collector;
#[allow(unsafe_code)]
pub mod cupti;
mod find;
mod flusher;
mod kinds;
pub mod pc;
mod sink;
#[allow(unsafe_code)]
mod sys;
mod tracer;

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Every function that C calls runs inside this.
fn contained<T>(on_panic: T, work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(on_panic)
}

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The driver calls this from `cuInit`, because `CUDA_INJECTION64_PATH` names this library.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> i32 {
    contained((), tracer::inject);
    // Whatever became of the tracer, the job goes on.
    1
}
