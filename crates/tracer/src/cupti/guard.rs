//! The loaded library, and the guard under which its functions are called.

use std::cell::Cell;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use super::raw::{self, Completed, Requested, SamplingFunctions};
use super::records::{self, Activity};
use crate::contain::lock;
use crate::sys::{self, Library};

/// A `CUptiResult` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(pub u32);

impl Error {
    pub const OUT_OF_MEMORY: Self = Self(8);
    pub const HARDWARE_BUSY: Self = Self(26);
    pub const INSUFFICIENT_PRIVILEGES: Self = Self(35);
    pub const VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES: Self = Self(40);
    pub const UNKNOWN: Self = Self(999);
}

pub(super) fn check(result: u32) -> Result<(), Error> {
    if result == 0 { Ok(()) } else { Err(Error(result)) }
}

static LOCK: Mutex<()> = Mutex::new(());

// Neither has a destructor, so both can be used while the process exits.
thread_local! {
    static GUARDS: Cell<u32> = const { Cell::new(0) };
    /// The last guard of this thread to go releases it, whichever that is.
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, ()>>>> = const { Cell::new(None) };
}

/// The calling thread. A guard borrows it, and a flush needs it alone.
pub struct Thread(PhantomData<*const ()>);

impl Thread {
    /// Only for where a thread starts or C calls us. A callback can arrive under the guard, which no type
    /// shows, so [`Cupti::flush`] counts that at run time.
    pub fn at_entry() -> Self {
        Self(PhantomData)
    }

    pub fn is_under_guard(&self) -> bool {
        GUARDS.get() > 0
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flush {
    /// It withholds any buffer that holds an unfinished record.
    Plain = 0,
    /// Unfinished records come without times, and never again.
    Forced = 1,
}

pub struct Cupti {
    library: Library,
    raw: raw::Functions,
    flushes_under_guard: &'static AtomicU64,
}

impl Cupti {
    pub fn load(path: &Path, flushes_under_guard: &'static AtomicU64) -> Result<Self, String> {
        let library = Library::open(path)?;
        let raw =
            raw::Functions::find(library).map_err(|name| format!("{} has no {name}", path.display()))?;
        sys::announce_cupti(library);
        Ok(Self { library, raw, flushes_under_guard })
    }

    /// The path that it was first opened by.
    pub fn path(&self) -> Option<PathBuf> {
        self.library.path()
    }

    /// The error is the name of a function that it lacks.
    pub fn sampling(&self) -> Result<SamplingFunctions, String> {
        SamplingFunctions::find(self.library)
    }

    /// Re-entrant, because CUPTI may call back on the calling thread.
    pub fn guard<'a>(&'a self, _: &'a Thread) -> Guard<'a> {
        if GUARDS.replace(GUARDS.get() + 1) == 0 {
            HELD.set(Some(ManuallyDrop::new(lock(&LOCK))));
        }
        Guard(&self.raw, PhantomData)
    }

    pub fn flush(&self, thread: &mut Thread, flush: Flush) -> Result<(), Error> {
        self.flushes_under_guard.fetch_add(thread.is_under_guard().into(), Relaxed);
        check((self.raw.flush_all)(flush as u32))
    }

    /// For the buffer callback, which a flush waits for, and which so must not take the guard. Passes on
    /// each record, and gives how many CUPTI has dropped since the last buffer.
    ///
    /// # Safety
    /// CUPTI has just completed this buffer, with this many valid bytes.
    pub unsafe fn read_buffer(
        &self,
        buffer: *mut u8,
        valid: usize,
        mut each: impl FnMut(Activity<'_>),
    ) -> u64 {
        let (mut record, mut dropped) = (std::ptr::null_mut(), 0);
        while valid > 0 && (self.raw.next_record)(buffer, valid, &mut record) == 0 {
            // SAFETY: CUPTI has pointed at a record.
            each(unsafe { records::decode(record) });
        }
        (self.raw.dropped_records)(0, 0, &mut dropped);
        dropped as u64
    }

    /// Looks up a constant, so the buffer callback may ask too.
    pub fn api_name(&self, domain: u32, id: u32) -> Option<&'static CStr> {
        let mut name = std::ptr::null();
        (self.raw.callback_name)(domain, id, &mut name);
        // SAFETY: CUPTI has stored one of its constants, or nothing.
        unsafe { sys::text(name) }
    }
}

pub struct Guard<'a>(&'a raw::Functions, PhantomData<&'a Thread>);

impl Guard<'_> {
    pub fn version(&self) -> u32 {
        let mut version = 0;
        (self.0.version)(&mut version);
        version
    }

    pub fn enable(&self, kind: u32) -> Result<(), Error> {
        check((self.0.enable)(kind))
    }

    pub fn disable(&self, kind: u32) -> Result<(), Error> {
        check((self.0.disable)(kind))
    }

    /// Before any kind is enabled, and once only: each further registration spoils a record's times.
    pub fn set_clock(&self, clock: extern "C" fn() -> u64) -> Result<(), Error> {
        check((self.0.register_clock)(clock))
    }

    /// All threads share one buffer at a time, so that records lie in the order of their launches.
    pub fn set_buffer_callbacks(&self, requested: Requested, completed: Completed) -> Result<(), Error> {
        const PER_THREAD_ACTIVITY_BUFFER: u32 = 9;
        // Releases that do not know the attribute have no buffers for each thread.
        (self.0.set_attribute)(PER_THREAD_ACTIVITY_BUFFER, &mut 1, &mut 0);
        check((self.0.register_callbacks)(requested, completed))
    }

    /// Makes API records name their thread as the kernel does.
    pub fn use_system_thread_ids(&self) -> Result<(), Error> {
        check((self.0.set_thread_id_type)(1))
    }

    /// Chooses the bytes that move to and from the device.
    pub fn configure_unified_memory(&self) -> Result<(), Error> {
        const ALL_DEVICES: u32 = 2;
        check((self.0.configure_unified_memory)(&mut [1, 2].map(|counter| [ALL_DEVICES, counter, 0, 1]), 2))
    }

    pub fn describe(&self, Error(result): Error) -> String {
        let mut text = std::ptr::null();
        (self.0.result_string)(result, &mut text);
        // SAFETY: CUPTI has stored one of its constants, or nothing.
        unsafe { sys::text(text) }
            .map_or_else(|| format!("CUPTI error {result}"), |text| text.to_string_lossy().into_owned())
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        if GUARDS.replace(GUARDS.get() - 1) == 1 {
            drop(HELD.take().map(ManuallyDrop::into_inner));
        }
    }
}
