//! CUPTI, behind its guard.
//!
//! CUPTI calls back into a tool while it holds the driver's locks, and a callback takes the guard. Its workers
//! need those locks too. So a thread that held the guard while it waited for the workers would deadlock with
//! both. The flush waits for them, as does the end of PC sampling, and the types keep those two outside the guard.
//!
//! This compiles:
//!
//! ```
//! use gpuwhy_tracer::cupti::{Cupti, Flush, Thread};
//! fn right(cupti: &Cupti, thread: &mut Thread) {
//!     let guard = cupti.guard(thread);
//!     cupti.guard(thread).enable(1).ok();
//!     guard.enable(2).ok();
//!     drop(guard);
//!     cupti.flush(thread, Flush::Plain).ok();
//! }
//! ```
//!
//! A flush under the guard does not,
//!
//! ```compile_fail,E0502
//! use gpuwhy_tracer::cupti::{Cupti, Flush, Thread};
//! fn wrong(cupti: &Cupti, thread: &mut Thread) {
//!     let _guard = cupti.guard(thread);
//!     cupti.flush(thread, Flush::Plain).ok();
//! }
//! ```
//!
//! nor does a call without it,
//!
//! ```compile_fail,E0599
//! fn wrong(cupti: &gpuwhy_tracer::cupti::Cupti) {
//!     cupti.enable(1).ok();
//! }
//! ```
//!
//! nor a raw one:
//!
//! ```compile_fail,E0616
//! fn wrong(cupti: &gpuwhy_tracer::cupti::Cupti) {
//!     (cupti.raw.flush_all)(0);
//! }
//! ```

pub mod callbacks;
mod guard;
mod raw;
pub mod records;
pub mod sampling;

pub use guard::{Cupti, Error, Flush, Guard, Thread};
pub use raw::{Completed, Requested, SamplingFunctions};
