//! Finds the interpreter in a process: by the offsets that it publishes from 3.13, and before that by its symbols.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use gpuwhy_recording::snapshot::Gap;

use super::gc;
use super::layout::{self, Layout, Published};
use super::objects::{Objects, non_null};
use crate::memory::Memory;
use crate::native::AddressSpace;
use crate::proc::{self, Mapping};

/// The size of `struct _gil_runtime_state`.
const GIL_BYTES: u64 = 208;
const MOST_INTERPRETERS: usize = 1024;
const MOST_ZEROED_BYTES: u64 = 4 << 20;

pub struct Interpreter {
    pub(super) layout: Layout,
    /// The address of the interpreter's state, and a place in `_PyRuntime` that points to it.
    pub(super) state: u64,
    pointer_to_state: Option<u64>,
    /// Where it points to `sys.modules`.
    pub(super) modules: u64,
    /// The memory that holds the GIL's mutexes and conditions, and no others.
    gil: Range<u64>,
    /// Before 3.12, where it points to the thread that holds the GIL.
    current_thread: u64,
    collecting_flag: Option<u64>,
}

type Slot = Arc<OnceLock<Result<Option<Arc<Interpreter>>, Gap>>>;

/// Attaching is the dearest part of a sample, and a forked worker can use its parent's result.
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
        let is_libpython = |name: &str| {
            // `libpython3.so` only forwards to the real one.
            name.strip_prefix("libpython3.")
                .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let library = space.find(|mapping| is_libpython(mapping.file_name()));
        let program = || {
            // What cannot be opened through this process must not pass for "no Python" in its relatives.
            space.find(|m| Some(&m.path) == executable.as_ref() && space.loaded(m.range.start).is_some())
        };
        let Some(mapping) = library.or_else(program) else { return Ok(None) };
        let attach = || Ok(Interpreter::attach(memory, space, mapping, library.is_some())?.map(Arc::new));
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

        let published = runtime.as_ref().and_then(|at| Some((at.start, Published::read(memory, at.start)?)));
        let found = match published {
            Some((runtime, offsets)) => Self::published(memory, runtime, &offsets),
            None => Self::older(memory, runtime.as_ref(), &symbol),
        };
        let why = format!("{} is starting, ending, or a Python that gpuwhy cannot read", mapping.file_name());
        let mut found = found.ok_or_else(|| Gap::new("Python stacks", why).fix("use CPython 3.6 to 3.15"))?;
        found.pointer_to_state = runtime.and_then(|Range { start, .. }| {
            Some(start + 8 * memory.words(start, 256).iter().position(|&word| word == found.state)? as u64)
        });
        Ok(Some(found))
    }

    fn published(memory: &Memory, runtime: u64, offsets: &Published) -> Option<Self> {
        let newest = non_null(memory.u64(runtime, offsets.first_interpreter));
        let all =
            std::iter::successors(newest, |&state| non_null(memory.u64(state, offsets.next_interpreter)));
        let state = all.take(MOST_INTERPRETERS).last().filter(|&main| memory.u64(main, 0).is_some())?;
        Some(Self {
            layout: offsets.layout,
            state,
            pointer_to_state: None,
            modules: state + offsets.modules,
            gil: state + offsets.gil..state + offsets.gil + GIL_BYTES,
            current_thread: 0,
            collecting_flag: Some(state + offsets.collecting),
        })
    }

    fn older(
        memory: &Memory,
        runtime: Option<&Range<u64>>,
        symbol: &dyn Fn(&'static str) -> Option<Range<u64>>,
    ) -> Option<Self> {
        // A program that embeds Python may have any name, but each version exports something new.
        let firsts = [
            ("Py_NewRef", 10),
            ("PyCMethod_New", 9),
            ("PyCode_NewWithPosOnlyArgs", 8),
            ("_PyRuntime", 7),
            ("PyOS_FSPath", 6),
        ];
        let minor = match symbol("Py_Version") {
            Some(version) => u64::from(memory.u32(version.start, 0)? >> 16 & 0xff),
            None => firsts.into_iter().find(|(name, _)| symbol(name).is_some())?.1,
        };
        let (layout, (main, modules, gil)) = (Layout::of(minor)?, layout::older_runtime(minor));
        let objects = Objects::new(memory, layout);
        let is_state = |&state: &u64| {
            let owner = memory
                .u64(state, layout.first_thread)
                .and_then(|first| memory.u64(first, layout::INTERPRETER));
            owner == Some(state)
                && memory.u64(state, modules).is_some_and(|modules| objects.is(modules, "dict"))
        };
        let (state, gil) = match runtime {
            Some(runtime) => {
                let state = memory.u64(runtime.start, main).filter(is_state)?;
                (state, if minor == 12 { memory.u64(state, gil)? } else { runtime.start + gil })
            }
            // 3.6 keeps it in a variable that is not exported.
            None => {
                let (start, end) = (symbol("__bss_start")?.start & !7, symbol("_end")?.start);
                let words = memory.words(start, end.checked_sub(start)?.min(MOST_ZEROED_BYTES) as usize / 8);
                let state = words.into_iter().filter(|&word| word > 0xffff).find(is_state)?;
                (state, symbol("_PyThreadState_Current")?.start)
            }
        };
        Some(Self {
            layout,
            state,
            pointer_to_state: None,
            modules: state + modules,
            gil: match layout.minor {
                12.. => gil..gil.saturating_add(GIL_BYTES),
                7.. => runtime.cloned().unwrap_or_default(),
                _ => symbol("gil_cond").unwrap_or_default(),
            },
            current_thread: gil,
            collecting_flag: match layout.minor {
                7.. => gc::find_flag(memory, layout.minor, runtime, state),
                _ => symbol("collecting").map(|flag| flag.start),
            },
        })
    }

    /// Unrelated processes can have their code at one address and their state at different ones.
    fn is_in(&self, memory: &Memory) -> bool {
        self.pointer_to_state.and_then(|pointer| memory.u64(pointer, 0)) == Some(self.state)
    }

    pub fn is_gil(&self, futex: u64) -> bool {
        self.gil.contains(&futex)
    }

    /// The address of its thread state.
    pub(super) fn gil_holder(&self, memory: &Memory) -> Option<u64> {
        if self.layout.minor < 12 {
            return memory.u64(self.current_thread, 0);
        }
        let [_interval, last_holder, locked] = memory.words(self.gil.start, 3).try_into().ok()?;
        (locked as u32 == 1).then_some(last_holder)
    }

    pub(super) fn is_collecting(&self, memory: &Memory) -> bool {
        self.collecting_flag.and_then(|flag| memory.u32(flag, 0)) == Some(1)
    }
}
