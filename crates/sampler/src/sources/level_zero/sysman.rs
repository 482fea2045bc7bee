//! The few functions and structures of Level Zero's Sysman that are used, from its loader.

use std::ffi::c_void;

use libloading::Library;

/// Sysman's handles may be used from any thread.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Handle(usize);

/// # Safety
/// It has C's layout, any bytes are a valid value, and `FUNCTION` takes a handle and a pointer to it.
pub unsafe trait Answer: Default {
    const FUNCTION: &str;
}

/// How most structures begin.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Head<const TYPE: u32>(u32, usize);

impl<const TYPE: u32> Default for Head<TYPE> {
    fn default() -> Self {
        Self(TYPE, 0)
    }
}

macro_rules! answers {
    ($($function:literal => $name:ident { $($field:ident: $type:ty),* })*) => {$(
        #[derive(Clone, Copy, Default)]
        #[repr(C)]
        pub struct $name { $(pub $field: $type),* }

        // SAFETY: its fields are plain numbers, in the order of `zes_api.h`.
        unsafe impl Answer for $name {
            const FUNCTION: &str = $function;
        }
    )*};
}

answers! {
    "zesFrequencyGetProperties" => FrequencyProperties {
        head: Head<0x9>, domain: u32, on_tile: u8, tile: u32, _flags: [u8; 2], _min: f64, max: f64
    }
    "zesFrequencyGetState" => FrequencyState {
        head: Head<0x1b>, _voltage_request_tdp_efficient: [f64; 4], actual: f64, throttle_reasons: u32
    }
    "zesPowerGetProperties" => PowerProperties {
        head: Head<0xd>, on_tile: u8, tile: u32, _flags: [u8; 2], _limits: [i32; 3]
    }
    "zesPowerGetEnergyCounter" => Energy { microjoules: u64, microseconds: u64 }
    "zesEngineGetProperties" => EngineProperties { head: Head<0x5>, group: u32, on_tile: u8, tile: u32 }
    "zesEngineGetActivity" => Activity { active: u64, time: u64 }
    "zesFabricPortGetState" => PortState {
        head: Head<0x19>, status: u32, _issues_failures_remote: [u32; 5], _speeds: [i64; 4]
    }
    "zesFabricPortGetThroughput" => Throughput { _time: u64, received: u64, sent: u64 }
    "zesMemoryGetState" => MemoryState { head: Head<0x1e>, _health: u32, free: u64, size: u64 }
    "zesMemoryGetBandwidth" => Bandwidth { read: u64, written: u64, _most: u64, _time: u64 }
    "zesTemperatureGetProperties" => SensorProperties {
        head: Head<0x14>, place: u32, on_tile: u8, tile: u32, _max: f64, _flags: [u8; 3]
    }
    "zesTemperatureGetState" => Temperature { celsius: f64 }
}

pub struct Sysman(Library);

impl Sysman {
    /// `None` without a loader that has Sysman, or without a driver.
    pub fn load() -> Option<&'static Self> {
        // SAFETY: the loader is made to be loaded, and `zesInit` takes flags.
        unsafe {
            let sysman = Box::leak(Box::new(Self(Library::new("libze_loader.so.1").ok()?)));
            let initialize = sysman.0.get::<unsafe extern "C" fn(u32) -> u32>(b"zesInit").ok()?;
            (initialize(0) == 0).then_some(&*sysman)
        }
    }

    pub fn devices(&self) -> Vec<Handle> {
        // SAFETY: `zesDriverGet` has this type, and fills in at most as many handles as it is told.
        let drivers = unsafe {
            let function = self.0.get::<unsafe extern "C" fn(*mut u32, *mut Handle) -> u32>(b"zesDriverGet");
            function.map(|function| enumerate(|count, handles| function(count, handles)))
        };
        drivers.into_iter().flatten().flat_map(|driver| self.children(driver, "zesDeviceGet")).collect()
    }

    /// `kind` completes `zesDeviceEnum…`.
    pub fn parts(&self, device: Handle, kind: &str) -> Vec<Handle> {
        self.children(device, &format!("zesDeviceEnum{kind}"))
    }

    fn children(&self, parent: Handle, name: &str) -> Vec<Handle> {
        // SAFETY: all these functions have this type, and fill in at most as many handles as they are told.
        unsafe {
            let function =
                self.0.get::<unsafe extern "C" fn(Handle, *mut u32, *mut Handle) -> u32>(name.as_bytes());
            function
                .map_or(Vec::new(), |function| enumerate(|count, handles| function(parent, count, handles)))
        }
    }

    /// `None` if it is not supported.
    pub fn ask<T: Answer>(&self, part: Handle) -> Option<T> {
        let mut answer = T::default();
        // SAFETY: what `Answer` promises.
        unsafe {
            let function =
                self.0.get::<unsafe extern "C" fn(Handle, *mut c_void) -> u32>(T::FUNCTION.as_bytes());
            (function.ok()?(part, (&raw mut answer).cast()) == 0).then_some(answer)
        }
    }
}

fn enumerate(list: impl Fn(*mut u32, *mut Handle) -> u32) -> Vec<Handle> {
    let mut count = 0;
    if list(&mut count, std::ptr::null_mut()) != 0 || count == 0 {
        return Vec::new();
    }
    count = count.min(1024);
    let mut handles = vec![Handle::default(); count as usize];
    let result = list(&mut count, handles.as_mut_ptr());
    handles.truncate(if result == 0 { count as usize } else { 0 });
    handles
}

/// As a C compiler gives them for `zes_api.h`.
const _: () = assert!(
    size_of::<FrequencyProperties>() == 48
        && size_of::<FrequencyState>() == 64
        && size_of::<PowerProperties>() == 40
        && size_of::<EngineProperties>() == 32
        && size_of::<PortState>() == 72
        && size_of::<MemoryState>() == 40
        && size_of::<SensorProperties>() == 48
);
