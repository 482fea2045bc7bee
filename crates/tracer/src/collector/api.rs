//! The seven functions of `cupti_collector.h`, and the struct that the caller owns.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use super::output;
use super::session::{Collector, say};
use super::view::{KindRow, View};
use crate::contain::{contained, lock};
use crate::cupti::Thread;
use crate::sys::{self, Library};
use crate::tally::Counts;
use crate::tracer;

const PHASES: usize = 16;

#[repr(C)]
struct CuptiPhase {
    name: *const c_char,
    start_ns: u64,
    end_ns: u64,
    counts: Counts,
}

#[repr(C)]
struct CuptiCollector {
    initialized: u8,
    hw_coherent_uma: u8,
    kinds: [KindRow; 32],
    kind_count: c_int,
    phases: [CuptiPhase; PHASES],
    phase_count: c_int,
    current_phase: *mut CuptiPhase,
}
const _: () = assert!(size_of::<CuptiCollector>() == 2336);

/// With the address of its struct.
static ACTIVE: Mutex<Option<(usize, Collector)>> = Mutex::new(None);

/// Under `gpuwhy run --trace`, the injected copy of this library does the work, so that there is one tracer.
fn injected() -> Option<Library> {
    static INJECTED: OnceLock<Option<Library>> = OnceLock::new();
    *INJECTED.get_or_init(|| {
        let path = PathBuf::from(std::env::var_os("CUDA_INJECTION64_PATH")?);
        // A copy in memory is named by a link in `/proc`.
        let file = path.read_link().unwrap_or(path.clone());
        let name = file.file_name()?.as_bytes();
        let is_another_copy = name.strip_prefix(b"memfd:").unwrap_or(name).starts_with(b"libgpuwhy-tracer")
            && sys::own_path().as_ref() != Some(&path);
        is_another_copy.then(|| Library::open(&path).ok())?
    })
}

macro_rules! failure {
    () => {
        ()
    };
    ($value:literal) => {
        $value
    };
}

macro_rules! exported {
    ($(fn $name:ident($col:ident $(, $text:ident)?) $(-> $result:ty = $failure:literal)? $body:block)*) => {$(
        /// # Safety
        /// `col` is null or points to a `CuptiCollector`. A text is null or a C string.
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($col: *mut CuptiCollector $(, $text: *const c_char)?) $(-> $result)? {
            let symbol = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).unwrap_or_default();
            type Function = unsafe extern "C" fn(*mut CuptiCollector $(, $text: *const c_char)?) $(-> $result)?;
            // SAFETY: the other copy has this same function, and the caller vouches for the arguments.
            contained(failure!($($failure)?), || unsafe {
                match injected().and_then(|library| library.function::<Function>(symbol)) {
                    Some(theirs) => theirs($col $(, $text)?),
                    None => $body,
                }
            })
        }
    )*};
}

exported! {
    fn cupti_collector_init(col) -> c_int = -1 {
        init(col).map_or_else(|why| { say(&why); -1 }, |()| 0)
    }

    fn cupti_collector_phase_begin(col, name) {
        update(col, |collector, _| collector.begin(sys::text(name).unwrap_or_default()))
    }

    fn cupti_collector_phase_end(col) {
        update(col, |collector, thread| { collector.end(); collector.flush(thread) })
    }

    fn cupti_collector_flush(col) {
        update(col, Collector::flush)
    }

    fn cupti_collector_print(col) {
        rendered(col, output::tables).iter().for_each(|text| sys::print(text))
    }

    fn cupti_collector_write_json(col, path) -> c_int = -1 {
        let Some((path, json)) = sys::text(path).zip(rendered(col, output::json)) else { return -1 };
        let path = OsStr::from_bytes(path.to_bytes());
        std::fs::write(path, json).map_or_else(|error| { say(&format!("cannot write {path:?}: {error}")); -1 }, |()| 0)
    }

    fn cupti_collector_destroy(col) {
        update(col, |collector, thread| { while collector.end() {} collector.flush(thread) });
        if let Some(collector) = active(col) {
            collector.stop(&mut Thread::at_entry(), PHASES);
            *lock(&ACTIVE) = None;
            (*col).initialized = 0;
        }
    }
}

unsafe fn init(col: *mut CuptiCollector) -> Result<(), String> {
    if col.is_null() {
        return Err("the collector is null".into());
    }
    // SAFETY: as the caller promises. All zeros is a valid struct.
    unsafe {
        if active(col).is_some() {
            cupti_collector_destroy(col);
        }
        col.write_bytes(0, 1);
        let mut active = lock(&ACTIVE);
        if active.is_some() {
            return Err("this process has a collector already; destroy it first".into());
        }
        let collector = Collector::start(&mut Thread::at_entry())?;
        collector.view(PHASES, |view| fill(&mut *col, view));
        *active = Some((col as usize, collector));
    }
    Ok(())
}

/// The struct may be uninitialised, so it is known by its address and not by what it holds.
fn active(col: *const CuptiCollector) -> Option<Collector> {
    tracer::running()?;
    lock(&ACTIVE).filter(|(address, _)| *address == col as usize).map(|(_, collector)| collector)
}

unsafe fn update(col: *mut CuptiCollector, change: impl FnOnce(&Collector, &mut Thread)) {
    if let Some(collector) = active(col) {
        change(&collector, &mut Thread::at_entry());
        // SAFETY: it is the caller's struct, and views exclude each other.
        collector.view(PHASES, |view| fill(unsafe { &mut *col }, view));
    }
}

fn rendered(col: *const CuptiCollector, render: fn(&View) -> String) -> Option<String> {
    let collector = active(col)?;
    collector.flush(&mut Thread::at_entry());
    Some(collector.view(usize::MAX, render))
}

fn fill(col: &mut CuptiCollector, view: &View) {
    (col.initialized, col.hw_coherent_uma) = (1, view.is_gb10.into());
    col.kinds[..view.kinds.len()].copy_from_slice(&view.kinds);
    (col.kind_count, col.phase_count) = (view.kinds.len() as c_int, view.phases.len() as c_int);
    for (to, from) in col.phases.iter_mut().zip(&view.phases) {
        *to = CuptiPhase {
            name: from.name.as_ptr(),
            start_ns: from.start_ns,
            end_ns: from.end_ns,
            counts: from.counts,
        };
    }
    col.current_phase =
        view.current.and_then(|index| col.phases.get_mut(index)).map_or(std::ptr::null_mut(), |phase| phase);
}
