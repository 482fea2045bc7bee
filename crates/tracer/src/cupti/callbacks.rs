//! CUPTI's callbacks, as far as PC sampling needs them. They run on the job's threads.

use std::ffi::CStr;

use super::guard::{Error, Guard, check};
pub use super::raw::ApiCall;
use super::raw::SamplingFunctions;
use crate::contain::contained;
use crate::sys;

const DRIVER_API: u32 = 1;
const RESOURCE: u32 = 3;

/// Callback ids, each with its name in CUPTI's headers.
pub type Ids = &'static [(u32, &'static str)];
pub const RESOURCES: Ids = &[
    (1, "CONTEXT_CREATED"),
    (2, "CONTEXT_DESTROY_STARTING"),
    (6, "MODULE_LOADED"),
    (7, "MODULE_UNLOAD_STARTING"),
];
pub const LAUNCHES: Ids = &[
    (307, "cuLaunchKernel"),
    (442, "cuLaunchKernel_ptsz"),
    (477, "cuLaunchCooperativeKernel"),
    (478, "cuLaunchCooperativeKernel_ptsz"),
    (652, "cuLaunchKernelEx"),
    (653, "cuLaunchKernelEx_ptsz"),
];
pub const GRAPHS: Ids = &[
    (514, "cuGraphLaunch"),
    (515, "cuGraphLaunch_ptsz"),
    (539, "cuStreamBeginCapture_v2"),
    (540, "cuStreamBeginCapture_v2_ptsz"),
];

/// `CUpti_ResourceData`.
#[repr(C)]
pub struct Resource {
    pub context: usize,
    pub stream: usize,
    pub module: *const Module,
}

/// `CUpti_ModuleResourceData`.
#[repr(C)]
pub struct Module {
    pub id: u32,
    pub size: usize,
    pub cubin: *const u8,
}

/// # Safety
/// `start` is null, or has that many bytes for `'a`.
unsafe fn bytes<'a>(start: *const u8, size: usize) -> &'a [u8] {
    // SAFETY: as the caller promises.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, size) } }
}

pub enum Event<'a> {
    ContextCreated(usize),
    ContextEnding(usize),
    ModuleLoaded(usize),
    /// The driver holds its lock.
    ModuleUnloading {
        context: usize,
        cubin: &'a [u8],
    },
    Launching {
        context: usize,
        correlation: u32,
        kernel: &'a CStr,
    },
    Launched {
        context: usize,
        correlation: u32,
        has_failed: bool,
    },
    Graph,
}

pub trait Listener {
    fn on(event: Event<'_>);
    /// Gives the number by which samples will name this cubin.
    fn cubin(cubin: &[u8]) -> u64;
}

unsafe extern "C" fn on_callback<L: Listener>(_: usize, domain: u32, id: u32, data: *const ApiCall) {
    // SAFETY: CUPTI passes a `CUpti_CallbackData` for a call, and else a `Resource`.
    let event = unsafe {
        match (domain, id) {
            (RESOURCE, 1) => Event::ContextCreated(*data.cast()),
            (RESOURCE, 2) => Event::ContextEnding(*data.cast()),
            (RESOURCE, 6) => Event::ModuleLoaded(*data.cast()),
            (RESOURCE, 7) => {
                let Resource { context, module, .. } = *data.cast();
                let cubin = module.as_ref().map_or(&[][..], |module| bytes(module.cubin, module.size));
                Event::ModuleUnloading { context, cubin }
            }
            (DRIVER_API, _) if GRAPHS.iter().any(|(graph, _)| *graph == id) => Event::Graph,
            (DRIVER_API, _) => match *data {
                ApiCall { site: 0, context, correlation, symbol, .. } => {
                    Event::Launching { context, correlation, kernel: sys::text(symbol).unwrap_or_default() }
                }
                ApiCall { context, correlation, result, .. } => {
                    Event::Launched { context, correlation, has_failed: result.as_ref() != Some(&0) }
                }
            },
            _ => return,
        }
    };
    contained((), || L::on(event));
}

/// It stands in for `cuptiGetCubinCrc`, which can deadlock a lazy load.
unsafe extern "C" fn on_cubin<L: Listener>(cubin: *const u8, size: usize, crc: &mut u64) {
    // SAFETY: CUPTI passes the cubin that is being loaded.
    let cubin = unsafe { bytes(cubin, size) };
    *crc = contained(0, || L::cubin(cubin));
}

/// CUPTI has one.
pub struct Subscriber(usize, &'static SamplingFunctions);

impl Guard<'_> {
    pub fn subscribe<L: Listener>(&self, functions: &'static SamplingFunctions) -> Result<Subscriber, Error> {
        let mut handle = 0;
        check((functions.subscribe)(&mut handle, on_callback::<L>, 0))?;
        let subscriber = Subscriber(handle, functions);
        let listen = || {
            check((functions.register_crc)(on_cubin::<L>))?;
            RESOURCES
                .iter()
                .try_for_each(|(id, _)| check((functions.enable_callback)(1, handle, RESOURCE, *id)))
        };
        match listen() {
            Ok(()) => Ok(subscriber),
            Err(error) => {
                self.unsubscribe(subscriber);
                Err(error)
            }
        }
    }

    /// They add 0.7 µs to a launch.
    pub fn hear_launches(
        &self,
        Subscriber(handle, functions): &Subscriber,
        is_on: bool,
    ) -> Result<(), Error> {
        let mut ids = GRAPHS.iter().chain(LAUNCHES);
        ids.try_for_each(|(id, _)| check((functions.enable_callback)(is_on.into(), *handle, DRIVER_API, *id)))
    }

    pub fn unsubscribe(&self, Subscriber(handle, functions): Subscriber) {
        (functions.unsubscribe)(handle);
    }
}
