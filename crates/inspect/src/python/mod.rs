//! CPython: stacks and thread names through py-spy; the GIL, the collector and locks from its memory.

pub mod frames;
mod gc;
mod layout;
mod locks;
pub mod source;

use std::collections::HashMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use gpuwhy_recording::snapshot::{Frame, Gap};
use py_spy::config::LockingStrategy;
use py_spy::{Config, PythonSpy, StackTrace};

use crate::memory::Memory;
use crate::native::AddressSpace;
use crate::proc::{self, Mapping, ThreadIds};
use crate::pthread;

use layout::Layout;
pub use locks::Locks;
pub use source::add_sources;

/// The size of `struct _gil_runtime_state`.
const GIL_BYTES: u64 = 208;

pub struct Interpreter {
    spy: Mutex<PythonSpy>,
    layout: Option<Layout>,
    /// The address of the interpreter's state, and a place in `_PyRuntime` that points to it.
    state: u64,
    pointer_to_state: Option<u64>,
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

type Slot = Arc<OnceLock<Result<Option<Arc<Interpreter>>, Gap>>>;

/// Attaching is the dearest part of a look, and a forked worker can use its parent's result.
/// Keyed by the inode and the address of the interpreter's code.
#[derive(Default)]
pub struct Interpreters(Mutex<HashMap<(u64, u64), Slot>>);

impl Interpreters {
    /// `None` if the process has no Python in it.
    pub fn find(
        &self,
        pid: u32,
        memory: &Memory,
        space: &AddressSpace,
    ) -> Result<Option<Arc<Interpreter>>, Gap> {
        let executable = proc::link(format!("/proc/{pid}/exe"));
        let library = space.find(|mapping| py_spy::python_process_info::is_python_lib(&mapping.path));
        let library =
            library.or_else(|| space.find(|mapping| mapping.file_name().starts_with("libpython3.")));
        let program = || {
            // What cannot be opened through this process must not pass for "no Python" in its relatives.
            space.find(|m| Some(&m.path) == executable.as_ref() && space.loaded(m.range.start).is_some())
        };
        let Some(mapping) = library.or_else(program) else { return Ok(None) };
        let attach =
            || Ok(Interpreter::attach(pid, memory, space, mapping, library.is_some())?.map(Arc::new));
        let key = (mapping.inode, mapping.range.start);
        let slot = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        let mut is_own = false;
        let first = slot.get_or_init(|| {
            is_own = true;
            attach()
        });
        let fits = first.as_ref().is_ok_and(|found| found.as_ref().is_none_or(|python| python.is_in(memory)));
        if is_own || fits { first.clone() } else { attach() }
    }
}

impl Interpreter {
    fn attach(
        pid: u32,
        memory: &Memory,
        space: &AddressSpace,
        mapping: &Mapping,
        is_libpython: bool,
    ) -> Result<Option<Self>, Gap> {
        let symbol = |name| {
            let loaded = space.loaded(mapping.range.start)?;
            let range = loaded.module.find_symbol(name)?;
            Some(range.start.wrapping_add(loaded.bias)..range.end.wrapping_add(loaded.bias))
        };
        let runtime = symbol("_PyRuntime");
        if !is_libpython && runtime.is_none() && symbol("Py_GetVersion").is_none() {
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
        let pointer_to_state = runtime.and_then(|Range { start, .. }| {
            Some(start + 8 * memory.words(start, 256).iter().position(|&word| word == state)? as u64)
        });
        let (layout, gil) = (Layout::of(spy.version.major, spy.version.minor), gil.unwrap_or_default());
        Ok(Some(Self { spy: Mutex::new(spy), layout, state, pointer_to_state, gil, collecting_flag }))
    }

    /// Unrelated processes can have their code at one address and their state at different ones.
    fn is_in(&self, memory: &Memory) -> bool {
        self.pointer_to_state.and_then(|pointer| memory.u64(pointer, 0)) == Some(self.state)
    }

    fn traces(&self, pid: u32) -> Option<Vec<StackTrace>> {
        let mut spy = self.spy.lock().unwrap_or_else(PoisonError::into_inner);
        (spy.pid, spy.process.pid) = (pid as py_spy::Pid, pid as py_spy::Pid);
        spy.python_thread_names.clear();
        spy.get_stack_traces().ok()
    }

    pub fn is_gil(&self, futex: u64) -> bool {
        self.gil.contains(&futex)
    }

    /// The interpreter's threads by the kernel's thread id.
    pub fn threads(
        &self,
        pid: u32,
        memory: &Memory,
        ids: &ThreadIds,
    ) -> Result<HashMap<u32, PythonThread>, Gap> {
        let flag = self.collecting_flag;
        let collecting = || flag.and_then(|flag| memory.u32(flag, 0)) == Some(1);
        let was_collecting = collecting();
        let traces = retry(12, || self.traces(pid))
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
        Some(Locks::new(memory, self.layout?, self.state, threads))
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
