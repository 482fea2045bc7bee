//! The ABI of `include/gpuwhy_plugin.h`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use libloading::os::unix::Library;

use super::{PLUGIN, symbol, units};
use crate::scheduler::{Scheduler, TaskId};
use crate::source::{Context, Count, Outcome, Unfit, scaled};

const ABI: u32 = 1;
const ABSENT: c_int = 1;
const LONGEST_NAME: usize = 100;

type Text = *const c_char;
type Callback = unsafe extern "C" fn(*mut c_void);
type Initialize = unsafe extern "C" fn(*const Sampler, *mut *mut c_void) -> c_int;

#[repr(C)]
struct Sampler {
    size: u32,
    abi: u32,
    sysfs: Text,
    register: extern "C" fn(Option<Callback>, *mut c_void, u64) -> u64,
    unregister: extern "C" fn(u64),
    gauge: unsafe extern "C" fn(Text, Text, Text, f64),
    counter: unsafe extern "C" fn(Text, Text, Text, u64, u32),
}

/// `None` if the library is not written for this ABI.
pub fn initialize(library: &Library, context: &Context, scheduler: &Scheduler) -> Option<Outcome> {
    // SAFETY: the header gives these types.
    let (abi, initialize, finalize) = unsafe {
        (
            symbol::<*const u32>(library, "gpuwhy_plugin_abi").map(|abi| *abi),
            symbol::<Initialize>(library, "gpuwhy_plugin_initialize"),
            symbol::<Callback>(library, "gpuwhy_plugin_finalize"),
        )
    };
    let failed = |why: String| Some(Err(Unfit::Failed(why)));
    let initialize = match (abi, initialize) {
        (None, None) => return None,
        (Some(ABI), Some(initialize)) => initialize,
        (Some(ABI), None) => return failed("it does not define gpuwhy_plugin_initialize".into()),
        (None, _) => return failed("it does not define gpuwhy_plugin_abi, the version of its ABI".into()),
        (Some(abi), _) => {
            return failed(format!("it is built for ABI version {abi}, and this gpuwhy has {ABI}"));
        }
    };
    let sysfs = CString::new(context.sysfs().as_os_str().as_bytes()).unwrap_or_default().into_raw();
    let size = size_of::<Sampler>() as u32;
    let sampler =
        Box::leak(Box::new(Sampler { size, abi: ABI, sysfs, register, unregister, gauge, counter }));
    let mut user = std::ptr::null_mut();
    // A callback may use the task's id, which the plugin has yet to store.
    scheduler.hold(true);
    // SAFETY: both pointers are valid, the first for good.
    match unsafe { initialize(sampler, &mut user) } {
        0 => scheduler.hold(false),
        ABSENT => return Some(Err(Unfit::Absent)),
        error => return failed(format!("gpuwhy_plugin_initialize returned {error}")),
    }
    // SAFETY: it gets the pointer that the plugin gave.
    Some(Ok(finalize.map(|finalize| Box::new(move || unsafe { finalize(user) }) as _)))
}

extern "C" fn register(callback: Option<Callback>, user: *mut c_void, period_ns: u64) -> u64 {
    let (Some(callback), 1.., Some((context, scheduler))) = (callback, period_ns, PLUGIN.get()) else {
        return 0;
    };
    let (period, user) = (context.setup().period.unwrap_or(Duration::from_nanos(period_ns)), user as usize);
    // SAFETY: the plugin asked for this call.
    let call = move |_| unsafe { callback(user as *mut c_void) };
    scheduler.register(Duration::ZERO, period, call).map_or(0, |task| task.0)
}

extern "C" fn unregister(task: u64) {
    PLUGIN.get().into_iter().for_each(|(_, scheduler)| scheduler.unregister(TaskId(task)));
}

unsafe extern "C" fn gauge(device: Text, metric: Text, unit: Text, value: f64) {
    // SAFETY: the plugin passes C strings or NULL.
    let [device, metric, unit] = [device, metric, unit].map(|text| unsafe { name(text) });
    let (unit, scale) = units::base(unit);
    if let Some((context, _)) = PLUGIN.get().filter(|_| !metric.is_empty()) {
        context.batch(&device).gauge(metric, unit, Some(scaled(value, scale)));
    }
}

unsafe extern "C" fn counter(device: Text, metric: Text, unit: Text, value: u64, bits: u32) {
    // SAFETY: the plugin passes C strings or NULL.
    let [device, metric, unit] = [device, metric, unit].map(|text| unsafe { name(text) });
    let (unit, scale) = units::base(unit);
    let bits = if (1..64).contains(&bits) { bits } else { 64 };
    if let Some((context, _)) = PLUGIN.get().filter(|_| !metric.is_empty()) {
        context.batch(&device).counter(metric, unit, Some(value), Count { bits, scale });
    }
}

unsafe fn name(text: Text) -> String {
    // SAFETY: the caller's promise.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.unwrap_or_default().to_string_lossy().chars().take(LONGEST_NAME).collect()
}
