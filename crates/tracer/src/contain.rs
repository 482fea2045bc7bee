//! Keeps a panic from reaching the job, and from spoiling a lock.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Every function that C calls runs inside this.
pub fn contained<T>(on_panic: T, work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(on_panic)
}

pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
