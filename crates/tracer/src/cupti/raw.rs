//! CUPTI's functions. All are in every release from 11.8 on, and only the parent module can reach them.

use std::ffi::{CStr, c_char};

use super::callbacks::ApiCall;
use super::sampling::Parameters;
use crate::sys::Library;

pub type Requested = extern "C" fn(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize);
pub type Completed =
    unsafe extern "C" fn(context: usize, stream: u32, buffer: *mut u8, size: usize, valid: usize);

macro_rules! functions {
    ($name:ident: $($field:ident = $symbol:literal($($parameter:ty),*),)*) => {
        pub struct $name {
            $(pub(super) $field: extern "C" fn($($parameter),*) -> u32,)*
        }

        impl $name {
            /// The error is the name of a function that the library lacks.
            pub(super) fn find(library: Library) -> Result<Self, String> {
                let missing = |symbol: &CStr| symbol.to_string_lossy().into_owned();
                // SAFETY: these are the signatures in CUPTI's headers.
                Ok(Self { $($field: unsafe { library.function($symbol) }.ok_or_else(|| missing($symbol))?,)* })
            }
        }
    };
}

functions! {
    Functions:
    version = c"cuptiGetVersion"(&mut u32),
    result_string = c"cuptiGetResultString"(u32, &mut *const c_char),
    callback_name = c"cuptiGetCallbackName"(u32, u32, &mut *const c_char),
    set_thread_id_type = c"cuptiSetThreadIdType"(u32),
    set_attribute = c"cuptiActivitySetAttribute"(u32, &mut usize, &mut u64),
    register_clock = c"cuptiActivityRegisterTimestampCallback"(extern "C" fn() -> u64),
    register_callbacks = c"cuptiActivityRegisterCallbacks"(Requested, Completed),
    configure_unified_memory = c"cuptiActivityConfigureUnifiedMemoryCounter"(&mut [[u32; 4]; 2], u32),
    enable = c"cuptiActivityEnable"(u32),
    disable = c"cuptiActivityDisable"(u32),
    flush_all = c"cuptiActivityFlushAll"(u32),
    next_record = c"cuptiActivityGetNextRecord"(*mut u8, usize, &mut *mut u8),
    dropped_records = c"cuptiActivityGetNumDroppedRecords"(usize, u32, &mut usize),
}

functions! {
    SamplingFunctions:
    subscribe = c"cuptiSubscribe"(&mut usize, unsafe extern "C" fn(usize, u32, u32, *const ApiCall), usize),
    unsubscribe = c"cuptiUnsubscribe"(usize),
    enable_callback = c"cuptiEnableCallback"(u32, usize, u32, u32),
    register_crc = c"cuptiRegisterComputeCrcCallback"(unsafe extern "C" fn(*const u8, usize, &mut u64)),
    device_of = c"cuptiGetDeviceId"(usize, &mut i32),
    enable = c"cuptiPCSamplingEnable"(&mut Parameters),
    disable = c"cuptiPCSamplingDisable"(&mut Parameters),
    count_reasons = c"cuptiPCSamplingGetNumStallReasons"(&mut Parameters),
    reasons = c"cuptiPCSamplingGetStallReasons"(&mut Parameters),
    configure = c"cuptiPCSamplingSetConfigurationAttribute"(&mut Parameters),
    start = c"cuptiPCSamplingStart"(&mut Parameters),
    stop = c"cuptiPCSamplingStop"(&mut Parameters),
    get_data = c"cuptiPCSamplingGetData"(&mut Parameters),
}
