//! CPython: stacks and thread names through py-spy; the GIL, the collector and locks from its memory.

mod frames;
mod gc;
mod layout;
mod locks;
mod source;

use std::collections::HashMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use gpuwhy_recording::snapshot::{Frame, Gap};
use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};

use crate::memory::Memory;
use crate::native::AddressSpace;
use crate::proc::{self, ThreadIds};
use crate::pthread;

pub use locks::Locks;
pub use source::add_sources;

/// The size of `struct _gil_runtime_state`.
const GIL_BYTES: u64 = 208;

pub struct Interpreter {
    spy: PythonSpy,
    /// The memory that holds the GIL's mutexes and conditions, and no others.
    gil: Range<u64>,
    collecting_flag: Option<u64>,
}

#[derive(Default)]
pub struct PythonThread {
    /// Its `pthread_t`.
    pub ident: u64,
    pub name: Option<String>,
    pub frames: Vec<Frame>,
    pub holds_gil: bool,
    pub collecting: bool,
}

impl Interpreter {
    /// `None` if the process has no Python in it.
    pub fn attach(pid: u32, memory: &Memory, space: &AddressSpace) -> Result<Option<Self>, Gap> {
        let executable = proc::link(format!("/proc/{pid}/exe"));
        let library = space.find(|mapping| py_spy::python_process_info::is_python_lib(&mapping.path));
        let library =
            library.or_else(|| space.find(|mapping| mapping.file_name().starts_with("libpython3.")));
        let Some(mapping) = library.or_else(|| space.find(|m| Some(&m.path) == executable.as_ref())) else {
            return Ok(None);
        };
        let symbol = |name| {
            let loaded = space.loaded(mapping.range.start)?;
            let range = loaded.module.find_symbol(name)?;
            Some(range.start.wrapping_add(loaded.bias)..range.end.wrapping_add(loaded.bias))
        };
        let runtime = symbol("_PyRuntime");
        if library.is_none() && runtime.is_none() && symbol("Py_GetVersion").is_none() {
            return Ok(None);
        }

        // py-spy's default is to stop the process with ptrace.
        let config =
            Config { blocking: LockingStrategy::NonBlocking, full_filenames: true, ..Config::default() };
        let spy = retry(3, || PythonSpy::new(pid as py_spy::Pid, &config).ok()).ok_or_else(|| {
            let name = mapping.file_name();
            Gap::new(
                "Python stacks",
                format!("{name} is starting, ending, or a Python that gpuwhy cannot read"),
            )
            .fix("use CPython 3.6 to 3.14, built with the GIL")
        })?;

        let state = spy.addresses.interpreter_address as u64;
        let (gil, collecting_flag) = match (spy.version.major, spy.version.minor) {
            (3, minor @ 12..) => {
                let gil = spy.addresses.threadstate_address as u64;
                (
                    Some(gil..gil.saturating_add(GIL_BYTES)),
                    gc::find_flag(memory, minor, runtime.as_ref(), state),
                )
            }
            (3, minor @ 7..) => (runtime.clone(), gc::find_flag(memory, minor, runtime.as_ref(), state)),
            _ => (symbol("gil_cond"), symbol("collecting").map(|flag| flag.start)),
        };
        Ok(Some(Self { spy, gil: gil.unwrap_or_default(), collecting_flag }))
    }

    pub fn is_gil(&self, futex: u64) -> bool {
        self.gil.contains(&futex)
    }

    /// The interpreter's threads by the kernel's thread id.
    pub fn threads(&mut self, memory: &Memory, ids: &ThreadIds) -> Result<HashMap<u32, PythonThread>, Gap> {
        let flag = self.collecting_flag;
        let collecting = || flag.and_then(|flag| memory.u32(flag, 0)) == Some(1);
        let was_collecting = collecting();
        let traces = retry(12, || self.spy.get_stack_traces().ok())
            .ok_or_else(|| Gap::new("Python stacks", "they changed each time that they were read"))?;
        let collector = (was_collecting && collecting()).then(|| collector(&traces)).flatten();

        let mut threads = HashMap::<u32, PythonThread>::new();
        for trace in traces {
            // Before 3.11 Python keeps no kernel id, and some later releases keep the parent's after a fork.
            let tid = pthread::thread_id(memory, ids, trace.thread_id);
            let Some(tid) = tid.or_else(|| ids.live(trace.os_thread_id?.try_into().ok()?)) else { continue };
            // The state of a thread that is being started carries its starter's id, and no frames.
            let thread = threads.entry(tid).or_default();
            if thread.frames.is_empty() {
                *thread = PythonThread {
                    ident: trace.thread_id,
                    name: trace.thread_name,
                    frames: trace.frames.into_iter().map(frame).collect(),
                    holds_gil: trace.owns_gil,
                    collecting: collector == Some(trace.thread_id),
                };
            }
        }
        Ok(threads)
    }

    /// `None` for a version whose frames are laid out in a way that is not known.
    pub fn locks<'a>(
        &self,
        memory: &'a Memory,
        threads: &'a HashMap<u32, PythonThread>,
    ) -> Option<Locks<'a>> {
        let layout = layout::Layout::of(self.spy.version.major, self.spy.version.minor)?;
        Some(Locks::new(memory, layout, self.spy.addresses.interpreter_address as u64, threads))
    }
}

/// The collector holds the GIL, except in a finaliser, which may let other threads run.
fn collector(traces: &[StackTrace]) -> Option<u64> {
    let finalising = |trace: &&StackTrace| trace.frames.iter().any(|frame| frame.name.ends_with("__del__"));
    let trace = traces.iter().filter(finalising).max_by_key(|trace| trace.owns_gil);
    Some(trace.or_else(|| traces.iter().find(|trace| trace.owns_gil))?.thread_id)
}

fn frame(frame: py_spy::Frame) -> Frame {
    let line = u32::try_from(frame.line).ok().filter(|&line| line != 0);
    Frame { function: Some(frame.name), file: Some(frame.filename), line, ..Frame::default() }
}

/// The process runs on while it is read, so a read can be torn, and py-spy can panic on what it then sees.
fn retry<T>(attempts: u32, mut read: impl FnMut() -> Option<T>) -> Option<T> {
    (0..attempts).find_map(|attempt| {
        std::thread::sleep(Duration::from_micros(200) * attempt);
        catch_unwind(AssertUnwindSafe(&mut read)).ok().flatten()
    })
}
