//! The two functions of `libThapiSampling.so.1`, which pass their calls on to the sampler.
#![no_std]

use core::ffi::c_void;

type Register = unsafe extern "C" fn(*mut c_void, *mut c_void) -> *mut c_void;
type Unregister = unsafe extern "C" fn(*mut c_void);

/// The sampler sets it before it loads a plugin.
#[unsafe(no_mangle)]
pub static mut GPUWHY_THAPI: Option<&Sampler> = None;

#[repr(C)]
pub struct Sampler(Register, Unregister);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn thapi_register_sampling(callback: *mut c_void, period: *mut c_void) -> *mut c_void {
    // SAFETY: nothing writes it any more, and the arguments are the caller's.
    unsafe { GPUWHY_THAPI.map_or(core::ptr::null_mut(), |sampler| sampler.0(callback, period)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn thapi_unregister_sampling(handle: *mut c_void) {
    // SAFETY: as above.
    unsafe { GPUWHY_THAPI.map_or((), |sampler| sampler.1(handle)) }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
