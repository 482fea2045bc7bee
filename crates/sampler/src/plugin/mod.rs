//! Loads a shared library as a source. It is alone in its process, so its context can be a global.

mod native;
mod thapi;
mod units;

use std::path::Path;
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::scheduler::Scheduler;
use crate::source::{Context, Outcome, Unfit};

static PLUGIN: OnceLock<(Context, Scheduler)> = OnceLock::new();

pub fn initialize(context: &Context, path: &Path) -> Outcome {
    let (_, scheduler) = PLUGIN.get_or_init(|| (context.clone(), context.scheduler()));
    // Only a plugin that needs it fails for the lack of it.
    let thapi_library = thapi::provide_library();
    // SAFETY: the user asked for this code to be run, and this process exists to run it.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
        let error = error.to_string();
        let own = error.strip_prefix(&*path.to_string_lossy()).and_then(|rest| rest.strip_prefix(": "));
        let beside = thapi_library.err().filter(|_| error.to_lowercase().contains("thapi"));
        let beside =
            beside.map_or_else(String::new, |why| format!(", and gpuwhy's own cannot be loaded: {why}"));
        Unfit::Failed(format!("{} cannot be loaded: {}{beside}", path.display(), own.unwrap_or(&error)))
    })?;
    // Its threads and exit handlers may outlast its finalisation.
    let library = Box::leak(Box::new(library));
    native::initialize(library, context, scheduler).or_else(|| thapi::initialize(library)).unwrap_or_else(
        || {
            let why = "defines neither gpuwhy_plugin_initialize nor thapi_initialize_sampling_plugin";
            Err(Unfit::Failed(format!("{} {why}", path.display())))
        },
    )
}

/// # Safety
/// `T` must be the pointer that the symbol is.
unsafe fn symbol<T: Copy>(library: &Library, name: &str) -> Option<T> {
    // SAFETY: the caller's promise. No library is ever unloaded.
    unsafe { library.get::<T>(name.as_bytes()) }.ok().map(|symbol| *symbol)
}
