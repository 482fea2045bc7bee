//! Finds the `Lock`, `RLock` or `Thread` for which a Python thread waits, and who holds it.
//!
//! A wait counts only when an object of a lock's type is tied to the very word that the kernel waits on.

use std::cell::OnceCell;
use std::collections::HashMap;

use gpuwhy_recording::snapshot::{LockKind, LockWait};

use super::PythonThread;
use super::frames::Frames;
use super::layout::{self, Layout};
use crate::memory::Memory;
use crate::proc::InKernel;

pub struct Locks<'a> {
    frames: Frames<'a>,
    threads: &'a HashMap<u32, PythonThread>,
    /// Each thread state's ident and address.
    states: Vec<(u64, u64)>,
    /// Objects whose `with` statement a thread is inside, and that thread.
    entered: OnceCell<Vec<(u64, u32)>>,
}

impl<'a> Locks<'a> {
    pub(super) fn new(
        memory: &'a Memory,
        layout: Layout,
        interpreter: u64,
        threads: &'a HashMap<u32, PythonThread>,
    ) -> Self {
        let frames = Frames { memory, layout };
        Self { frames, threads, states: frames.thread_states(interpreter), entered: OnceCell::new() }
    }

    pub fn wait(&self, tid: u32, blocked: &InKernel) -> Option<LockWait> {
        let memory = self.frames.memory;
        // The semaphores of `multiprocessing` are not private.
        let semaphore = blocked.futex().filter(|futex| futex.private && !futex.timed)?.address;
        let thread = self.threads.get(&tid)?;
        // From 3.13 a thread may park on a semaphore on its own stack, which follows the address that it awaits.
        let on_own_stack = semaphore.wrapping_sub(blocked.sp) < 4096;
        let parked = memory.u64(semaphore.wrapping_sub(8), 0).filter(|_| on_own_stack);

        let lock = match parked {
            Some(awaited) => Some(awaited.wrapping_sub(layout::LOCK)).filter(|&object| self.is_lock(object)),
            None => self.lock_with(semaphore, thread, blocked.sp),
        };
        let Some(lock) = lock else {
            let handle = parked?.checked_sub(layout::HANDLE_EXITING)?;
            let joined =
                self.tid(memory.u64(handle, layout::HANDLE_IDENT)?).filter(|&joined| joined != tid)?;
            let joins = is_in(thread, &["join", "_shutdown"]);
            return joins.then_some(LockWait { kind: LockKind::Join, address: handle, owner: Some(joined) });
        };

        let (kind, owner) = if self.frames.type_name(lock)? == "_thread.RLock" {
            (LockKind::Python, self.tid(memory.u64(lock, layout::RLOCK_OWNER)?))
        } else if is_in(thread, &["wait"]) {
            // Conditions, and so events, queues and semaphores, sleep on a lock made for the purpose.
            return None;
        } else if is_in(thread, &["_wait_for_tstate_lock", "_shutdown"]) {
            (LockKind::Join, self.released_at_end_of(lock))
        } else {
            (LockKind::Python, self.holder(lock))
        };
        Some(LockWait { kind, address: lock, owner })
    }

    fn tid(&self, ident: u64) -> Option<u32> {
        self.threads.iter().find(|(_, thread)| thread.ident == ident).map(|(&tid, _)| tid)
    }

    fn frames_of(&self, thread: &PythonThread) -> impl Iterator<Item = u64> {
        let states = self.states.iter().filter(|(ident, _)| *ident == thread.ident);
        states.flat_map(|&(_, state)| self.frames.of_thread(state))
    }

    fn is_lock(&self, object: u64) -> bool {
        matches!(self.frames.type_name(object).as_deref(), Some("_thread.lock" | "_thread.RLock"))
    }

    /// The lock, or a method bound to it, is on the innermost value stack, or on the C stack if C code took it.
    fn lock_with(&self, semaphore: u64, thread: &PythonThread, sp: u64) -> Option<u64> {
        let memory = self.frames.memory;
        let slots = self.frames_of(thread).next().and_then(|frame| self.frames.all_slots(frame));
        let objects = slots.into_iter().flatten().chain(memory.words(sp, 128));
        let pointers = objects.filter(|&word| word > 0xffff && word % 8 == 0);
        let mut candidates =
            pointers.flat_map(|object| [Some(object), memory.u64(object, layout::BUILTIN_SELF)]).flatten();
        candidates.find(|&object| memory.u64(object, layout::LOCK) == Some(semaphore) && self.is_lock(object))
    }

    /// Up to 3.12, a thread's state keeps a weak reference to the lock on which others join it.
    fn released_at_end_of(&self, lock: u64) -> Option<u32> {
        let memory = self.frames.memory;
        let refers = |object: u64| {
            memory.u64(object, layout::WEAKREF_TARGET) == Some(lock)
                && self.frames.type_name(object).is_some_and(|name| name.starts_with("weakref"))
        };
        let &(ident, _) =
            self.states.iter().find(|&&(_, state)| memory.words(state, 32).into_iter().any(refers))?;
        self.tid(ident)
    }

    /// A plain lock records no owner, but a thread inside its `with` statement holds it.
    fn holder(&self, lock: u64) -> Option<u32> {
        let entered = self.entered.get_or_init(|| {
            let pairs = |(&tid, thread)| self.entered_by(thread).into_iter().map(move |object| (object, tid));
            self.threads.iter().flat_map(pairs).collect()
        });
        let mut holders = entered.iter().filter(|(object, _)| *object == lock).map(|&(_, tid)| tid);
        let first = holders.next()?;
        holders.all(|tid| tid == first).then_some(first)
    }

    fn entered_by(&self, thread: &PythonThread) -> Vec<u64> {
        let mut entered = Vec::new();
        for slots in self.frames_of(thread).filter_map(|frame| self.frames.guarded_slots(frame)) {
            entered.extend((0..slots.len()).rev().filter_map(|index| self.context_manager(&slots[index..])));
        }
        // `Condition.wait` lets go of its lock, which is the one entered last.
        let released = usize::from(is_in(thread, &["wait", "_acquire_restore"]));
        entered.into_iter().skip(released).collect()
    }

    /// The object whose `__exit__` is in the first slot. For a method written in Python, the method stands in.
    fn context_manager(&self, slots: &[u64]) -> Option<u64> {
        let (memory, &method) = (self.frames.memory, slots.first()?);
        let (definition, object) = match self.frames.type_name(method)?.as_str() {
            "builtin_function_or_method" => {
                (layout::BUILTIN_DEFINITION, memory.u64(method, layout::BUILTIN_SELF)?)
            }
            // 3.14 keeps the unbound method and its object side by side.
            "method_descriptor" => (layout::DESCRIPTOR_DEFINITION, *slots.get(1)?),
            "method" | "function" => return Some(method),
            _ => return None,
        };
        (memory.name(memory.u64(memory.u64(method, definition)?, 0)?)? == "__exit__").then_some(object)
    }
}

/// Whether the innermost frame is one of these functions of the `threading` module.
fn is_in(thread: &PythonThread, functions: &[&str]) -> bool {
    thread.frames.first().is_some_and(|frame| {
        let function = frame.function.as_deref().and_then(|name| name.rsplit('.').next());
        let file = frame.file.as_deref().and_then(|path| path.rsplit('/').next());
        matches!(file, Some("threading.py" | "<frozen threading>"))
            && function.is_some_and(|name| functions.contains(&name))
    })
}
