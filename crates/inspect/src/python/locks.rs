//! Finds the `Lock`, `RLock`, `Thread` or `SimpleQueue` for which a Python thread waits, and who holds it.
//!
//! A wait counts only when an object of such a type is tied to the very word that the kernel waits on.

use std::cell::OnceCell;
use std::collections::HashMap;

use gpuwhy_recording::snapshot::{LockKind, LockWait, PythonObject, Resource};

use super::layout;
use super::notified;
use super::objects::{Objects, non_null};
use super::threads::{ThreadState, Threads};
use crate::proc::InKernel;

const LOCK: &str = "_thread.lock";
const RLOCK: &str = "_thread.RLock";
const SIMPLE_QUEUE: &str = "_queue.SimpleQueue";

pub enum Wait {
    Lock(LockWait),
    Notification(Resource),
}

pub struct Locks<'a> {
    objects: &'a Objects<'a>,
    threads: &'a Threads,
    /// The objects whose `with` statement a thread is inside, and that thread if there is only one.
    entered: OnceCell<HashMap<u64, Option<u32>>>,
    /// The words in each thread's state.
    state_words: OnceCell<HashMap<u64, u32>>,
}

impl<'a> Locks<'a> {
    pub fn new(objects: &'a Objects<'a>, threads: &'a Threads) -> Self {
        Self { objects, threads, entered: OnceCell::new(), state_words: OnceCell::new() }
    }

    pub fn wait(&self, tid: u32, call: &InKernel) -> Option<Wait> {
        let (objects, memory) = (self.objects, self.objects.memory);
        // The semaphores of `multiprocessing` are not private.
        let futex = call.futex().filter(|futex| futex.private)?;
        let thread = self.threads.states.get(&tid)?;
        // From 3.13 a thread may park on a semaphore on its own stack, which follows the address that it awaits.
        let on_own_stack = futex.address.wrapping_sub(call.sp) < 4096;
        let parked = on_own_stack.then(|| memory.u64(futex.address.wrapping_sub(8), 0)).flatten();
        let lock_wait =
            |kind, address, owner| (!futex.timed).then_some(Wait::Lock(LockWait { kind, address, owner }));

        let lock = match parked {
            Some(awaited) => {
                Some(awaited.wrapping_sub(objects.layout.header)).filter(|&at| self.has_lock(at))
            }
            None => self.lock_with(futex.address, thread, call.sp),
        };
        let Some(lock) = lock else {
            let handle = parked?
                .checked_sub(layout::HANDLE_EXITING)
                .filter(|_| thread.is_in(&["join", "_shutdown"]))?;
            let joined = self
                .threads
                .tid(memory.u64(handle, layout::HANDLE_IDENT)?)
                .filter(|&joined| joined != tid)?;
            return lock_wait(LockKind::Join, handle, Some(joined));
        };
        match &*objects.type_name(lock)? {
            SIMPLE_QUEUE => {
                Some(Wait::Notification(Resource::Python { object: PythonObject::EmptyQueue, address: lock }))
            }
            RLOCK => {
                lock_wait(LockKind::Python, lock, self.threads.tid(objects.field(lock, layout::RLOCK_OWNER)?))
            }
            // Conditions, and so events, queues and semaphores, sleep on a lock made for the purpose.
            _ if thread.is_in(&["wait"]) => notified::awaited(objects, thread).map(Wait::Notification),
            _ if futex.timed => None,
            _ if thread.is_in(&["_wait_for_tstate_lock", "_shutdown"]) => {
                lock_wait(LockKind::Join, lock, self.released_at_end_of(lock))
            }
            _ => lock_wait(LockKind::Python, lock, self.holder(lock)),
        }
    }

    fn has_lock(&self, object: u64) -> bool {
        matches!(self.objects.type_name(object).as_deref(), Some(LOCK | RLOCK | SIMPLE_QUEUE))
    }

    /// The lock, or a method bound to it, is on the innermost value stack, or on the C stack if C code took it.
    fn lock_with(&self, semaphore: u64, thread: &ThreadState, sp: u64) -> Option<u64> {
        let objects = self.objects;
        let slots = thread.frames.first().and_then(|frame| frame.all_slots(objects));
        let on_c_stack = std::iter::once_with(|| objects.memory.words(sp, 128)).flatten();
        let pointers =
            slots.into_iter().flatten().chain(on_c_stack).filter(|&word| word > 0xffff && word % 8 == 0);
        let mut candidates =
            pointers.flat_map(|object| [Some(object), objects.field(object, layout::METHOD_SELF)]).flatten();
        candidates
            .find(|&object| objects.field(object, layout::LOCK) == Some(semaphore) && self.has_lock(object))
    }

    /// Up to 3.12, a thread's state keeps a weak reference to the lock on which others join it.
    fn released_at_end_of(&self, lock: u64) -> Option<u32> {
        let reference = non_null(self.objects.field(lock, layout::LOCK_WEAKREFS))?;
        let words = self.state_words.get_or_init(|| {
            // The reference lies a few fields after the ident.
            let near_ident =
                |state: &ThreadState| self.objects.memory.words(state.address + self.objects.layout.ident, 8);
            let states = self.threads.states.iter();
            states
                .flat_map(|(&tid, state)| near_ident(state).into_iter().map(move |word| (word, tid)))
                .collect()
        });
        words.get(&reference).copied()
    }

    /// A plain lock records no owner, but a thread inside its `with` statement holds it.
    fn holder(&self, lock: u64) -> Option<u32> {
        let entered = self.entered.get_or_init(|| {
            let mut entered = HashMap::new();
            for (&tid, thread) in &self.threads.states {
                for object in self.entered_by(thread) {
                    let holder = entered.entry(object).or_insert(Some(tid));
                    *holder = holder.filter(|&holder| holder == tid);
                }
            }
            entered
        });
        *entered.get(&lock)?
    }

    fn entered_by(&self, thread: &ThreadState) -> Vec<u64> {
        let mut entered = Vec::new();
        for slots in thread.frames.iter().filter_map(|frame| frame.guarded_slots(self.objects)) {
            entered.extend((0..slots.len()).rev().filter_map(|index| self.context_manager(&slots[index..])));
        }
        // `Condition.wait` lets go of its lock, which is the one entered last.
        let released = usize::from(thread.is_in(&["wait", "_acquire_restore"]));
        entered.into_iter().skip(released).collect()
    }

    /// The object whose `__exit__` is in the first slot. For a method written in Python, the method stands in.
    fn context_manager(&self, slots: &[u64]) -> Option<u64> {
        let (objects, &method) = (self.objects, slots.first()?);
        let (definition, object) = match &*objects.type_name(method)? {
            "builtin_function_or_method" => (0, objects.field(method, layout::METHOD_SELF)?),
            // 3.14 keeps the unbound method and its object side by side.
            "method_descriptor" => (layout::DESCRIPTOR_DEFINITION, *slots.get(1)?),
            "method" | "function" => return Some(method),
            _ => return None,
        };
        let name = objects.memory.name(objects.memory.u64(objects.field(method, definition)?, 0)?)?;
        (name == "__exit__").then_some(object)
    }
}
