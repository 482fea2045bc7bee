//! The ABI of THAPI's sampling plugins. It has no way to report a value, so their calls are counted instead.

use std::ffi::c_void;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use rustix::fs::{MemfdFlags, memfd_create};

use super::{PLUGIN, symbol};
use crate::scheduler::TaskId;
use crate::source::{Count, Outcome};

type Callback = unsafe extern "C" fn();

/// As in `thapi/lib.rs`.
#[repr(C)]
struct Sampler(
    unsafe extern "C" fn(Option<Callback>, *const libc::timespec) -> *mut c_void,
    extern "C" fn(*mut c_void),
);

/// The loader takes a library that is already loaded for any other with its soname, THAPI's own included.
pub fn provide_library() -> io::Result<()> {
    static SAMPLER: Sampler = Sampler(register, unregister);
    let mut file = File::from(memfd_create("libThapiSampling.so.1", MemfdFlags::CLOEXEC)?);
    file.write_all(include_bytes!(concat!(env!("OUT_DIR"), "/thapi.so")))?;
    let path = format!("/proc/self/fd/{}", file.into_raw_fd());
    // SAFETY: the library is ours, has no constructor, and defines that variable with this type.
    unsafe {
        let library = Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL).map_err(io::Error::other)?;
        let slot = symbol::<*mut &Sampler>(&library, "GPUWHY_THAPI").ok_or(io::ErrorKind::NotFound)?;
        slot.write(&SAMPLER);
        std::mem::forget(library);
    }
    Ok(())
}

/// `None` if the library is not written for this ABI.
pub fn initialize(library: &Library) -> Option<Outcome> {
    // SAFETY: the ABI gives both functions this type.
    unsafe {
        symbol::<Callback>(library, "thapi_initialize_sampling_plugin")?();
        let finalize = symbol::<Callback>(library, "thapi_finalize_sampling_plugin");
        Some(Ok(finalize.map(|finalize| Box::new(move || finalize()) as _)))
    }
}

/// As in THAPI, the first call comes after one period.
unsafe extern "C" fn register(callback: Option<Callback>, period: *const libc::timespec) -> *mut c_void {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let register = || {
        // SAFETY: the plugin passes a valid pointer or NULL.
        let (callback, period, (context, scheduler)) =
            (callback?, unsafe { period.as_ref() }?, PLUGIN.get()?);
        let seconds = Duration::from_secs(period.tv_sec.try_into().ok()?);
        let own = seconds.checked_add(Duration::from_nanos(period.tv_nsec.try_into().ok()?))?;
        let period = context.setup().period.unwrap_or(own);
        scheduler.register(period, period, move |_| {
            // SAFETY: the plugin asked for this call.
            unsafe { callback() };
            context.batch("").counter("calls", "", Some(CALLS.fetch_add(1, Relaxed) + 1), Count::PLAIN);
        })
    };
    std::ptr::without_provenance_mut(register().map_or(0, |task| task.0 as usize))
}

extern "C" fn unregister(handle: *mut c_void) {
    PLUGIN.get().into_iter().for_each(|(_, scheduler)| scheduler.unregister(TaskId(handle.addr() as u64)));
}
