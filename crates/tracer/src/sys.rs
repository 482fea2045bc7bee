//! What the tracer takes from glibc, the driver and the black box.

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The clock of the black box, and on x86_64 of torch.profiler. Unlike CUPTI's own, it never steps.
pub use gpuwhy_ring::ticks;
use gpuwhy_ring::trace::{SamplingRegion, TraceRegion};
use libc::{dladdr, dlerror, dlinfo, dlopen, dlsym, pthread_sigmask};

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

pub fn atexit(handler: extern "C" fn()) {
    // SAFETY: this library is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// A library that is never unloaded.
#[derive(Clone, Copy)]
pub struct Library(usize);

impl Library {
    /// The program and all that it has loaded globally, the black box among them.
    pub const GLOBAL: Self = Self(0);

    pub fn open(path: &Path) -> Result<Self, String> {
        Self::open_with(path, 0)
    }

    /// The one that this name already stands for.
    pub fn loaded(name: &Path) -> Option<Self> {
        Self::open_with(name, libc::RTLD_NOLOAD).ok()
    }

    pub fn path(self) -> Option<PathBuf> {
        let mut map = std::ptr::null::<[*const c_char; 2]>();
        // SAFETY: it stores a pointer to a `link_map`, whose second word is the path.
        unsafe {
            dlinfo(self.0 as _, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
            Some(OsStr::from_bytes(text(map.as_ref()?[1])?.to_bytes()).into())
        }
    }

    fn open_with(path: &Path, flags: c_int) -> Result<Self, String> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: takes a C string. `dlerror` gives one or null.
        match unsafe { dlopen(path.as_ptr(), libc::RTLD_LAZY | flags) } as usize {
            // SAFETY: as above.
            0 => Err(unsafe { text(dlerror()) }.map(CStr::to_string_lossy).unwrap_or_default().into_owned()),
            handle => Ok(Self(handle)),
        }
    }

    /// # Safety
    /// `F` is the type of a pointer to the function of that name.
    pub unsafe fn function<F: Copy>(self, name: &CStr) -> Option<F> {
        // SAFETY: as the caller promises. The job must not find our error in its next `dlerror()`.
        unsafe {
            let address = dlsym(self.0 as _, name.as_ptr()) as usize;
            dlerror();
            (address != 0).then(|| std::mem::transmute_copy(&address))
        }
    }
}

/// # Safety
/// `pointer` is null or a C string that lives for `'a`.
pub unsafe fn text<'a>(pointer: *const c_char) -> Option<&'a CStr> {
    // SAFETY: as the caller promises.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })
}

/// The file that this copy of the library was loaded from.
pub fn own_path() -> Option<PathBuf> {
    // SAFETY: all zeros is a `Dl_info`, whose path is then null or the loader's.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        dladdr(own_path as _, &raw mut info);
        Some(OsStr::from_bytes(text(info.dli_fname)?.to_bytes()).into())
    }
}

/// The job's signals must go to the job's threads.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    // SAFETY: all zeros is a set of signals, and the calls touch only these two.
    let former = unsafe {
        let [mut all, mut former]: [libc::sigset_t; 2] = std::mem::zeroed();
        libc::sigfillset(&raw mut all);
        pthread_sigmask(libc::SIG_SETMASK, &all, &raw mut former);
        former
    };
    let spawned = std::thread::Builder::new().name(name.into()).spawn(work);
    // SAFETY: as above.
    unsafe { pthread_sigmask(libc::SIG_SETMASK, &former, std::ptr::null_mut()) };
    spawned.map(drop)
}

#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Clock {
    Unix = libc::CLOCK_REALTIME,
    Monotonic = libc::CLOCK_MONOTONIC,
}

pub fn nanoseconds(clock: Clock) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only `time`.
    unsafe { libc::clock_gettime(clock as c_int, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// `gettid` came with glibc 2.30.
pub fn thread_id() -> u32 {
    // SAFETY: takes no argument.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Through C's buffer, so that it keeps its place among the program's own lines.
pub fn print(text: &str) {
    // SAFETY: `stdout` is the C library's.
    unsafe {
        libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
        libc::fflush(stdout);
    }
}

/// # Safety
/// All zeros is a value, and the watcher may change any bit.
pub unsafe trait Region {}
// SAFETY: it is all atomics.
unsafe impl Region for TraceRegion {}
// SAFETY: it is all atomics.
unsafe impl Region for SamplingRegion {}

/// Memory that the watcher reads, if this process has one that traces.
pub fn shared_region<R: Region>() -> Option<&'static R> {
    // SAFETY: the black box returns null or that many zeroed bytes, for good. A region is all atomics.
    unsafe {
        let share: extern "C" fn(usize) -> *const R = Library::GLOBAL.function(c"gpuwhy_share_trace")?;
        share(size_of::<R>()).as_ref()
    }
}

/// Only the pages that are written take memory.
pub fn private_region() -> &'static TraceRegion {
    // SAFETY: the region is all atomics.
    Box::leak(unsafe { Box::<TraceRegion>::new_zeroed().assume_init() })
}

/// Has the black box call `hook` before another profiler uses CUPTI. Gives whether one already has.
pub fn before_other_profiler(hook: extern "C" fn(Option<extern "C" fn() -> u64>) -> bool) -> bool {
    // SAFETY: the black box's function takes such a hook.
    let register =
        unsafe { Library::GLOBAL.function::<extern "C" fn(usize) -> bool>(c"gpuwhy_before_other_profiler") };
    register.is_some_and(|register| register(hook as usize))
}

/// Has the black box lead later profilers to this copy of CUPTI.
pub fn announce_cupti(library: Library) {
    // SAFETY: the black box's function takes a handle.
    if let Some(announce) = unsafe { Library::GLOBAL.function::<extern "C" fn(usize)>(c"gpuwhy_using_cupti") }
    {
        announce(library.0);
    }
}

/// The black box's phases.
#[derive(Clone, Copy)]
pub struct RecordedPhases {
    begin: extern "C" fn(*const c_char) -> u64,
    pub end: extern "C" fn(u64),
}

impl RecordedPhases {
    pub fn find() -> Option<Self> {
        // SAFETY: those are their signatures.
        unsafe {
            Some(Self {
                begin: Library::GLOBAL.function(c"gpuwhy_phase_begin")?,
                end: Library::GLOBAL.function(c"gpuwhy_phase_end")?,
            })
        }
    }

    pub fn begin(self, name: &CStr) -> u64 {
        (self.begin)(name.as_ptr())
    }
}

#[derive(Clone, Copy)]
pub struct Driver(Library);

impl Driver {
    pub fn open() -> Result<Self, String> {
        Library::open("libcuda.so.1".as_ref()).map(Self)
    }

    /// For the functions that take a place for an `int`, and up to two numbers.
    fn ask(self, name: &CStr, [a, b]: [c_int; 2]) -> Option<c_int> {
        let mut answer = 0;
        // SAFETY: in this ABI a function ignores the arguments that it does not take.
        let function: extern "C" fn(&mut c_int, c_int, c_int) -> c_int = unsafe { self.0.function(name) }?;
        (function(&mut answer, a, b) == 0).then_some(answer)
    }

    pub fn initialise(self) -> bool {
        // SAFETY: `cuInit` takes flags.
        unsafe { self.0.function::<extern "C" fn(u32) -> c_int>(c"cuInit") }.is_some_and(|init| init(0) == 0)
    }

    /// The newest CUDA that it supports, as 13000 for 13.0. It answers before `cuInit` has returned.
    pub fn version(self) -> u32 {
        self.ask(c"cuDriverGetVersion", [0, 0]).unwrap_or(0) as u32
    }

    pub fn uuid(self, device: c_int) -> Option<[u8; 16]> {
        let mut uuid = [0; 16];
        // SAFETY: that is its signature.
        let ask: extern "C" fn(&mut [u8; 16], c_int) -> c_int =
            unsafe { self.0.function(c"cuDeviceGetUuid") }?;
        (ask(&mut uuid, device) == 0).then_some(uuid)
    }

    /// Each device's compute capability. `None` until `cuInit` has returned.
    pub fn capabilities(self) -> Option<Vec<[c_int; 2]>> {
        const MAJOR_AND_MINOR: [c_int; 2] = [75, 76];
        let of = |device| {
            MAJOR_AND_MINOR
                .map(|attribute| self.ask(c"cuDeviceGetAttribute", [attribute, device]).unwrap_or(0))
        };
        Some(
            (0..self.ask(c"cuDeviceGetCount", [0, 0])?)
                .filter_map(|ordinal| self.ask(c"cuDeviceGet", [ordinal, 0]))
                .map(of)
                .collect(),
        )
    }
}
