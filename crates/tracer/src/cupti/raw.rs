//! CUPTI's functions. All are in every release from 11.8 on, and only the modules beside this one can reach them.

use std::ffi::{CStr, c_char};

use crate::sys::Library;

pub type Requested = extern "C" fn(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize);
pub type Completed =
    unsafe extern "C" fn(context: usize, stream: u32, buffer: *mut u8, size: usize, valid: usize);

/// The start of `CUpti_CallbackData`.
#[repr(C)]
pub struct ApiCall {
    pub site: u32,
    pub function_name: *const c_char,
    pub parameters: usize,
    pub result: *const u32,
    pub symbol: *const c_char,
    pub context: usize,
    pub context_id: u32,
    pub correlation_data: usize,
    pub correlation: u32,
}

/// The parameters of every call of PC sampling. `size` says how many of `rest` it has.
#[repr(C)]
pub struct Parameters {
    pub size: usize,
    pub private: usize,
    pub context: usize,
    pub rest: [usize; 3],
}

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
