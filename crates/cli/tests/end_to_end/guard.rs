//! The three-thread deadlock: an unload holds the driver's lock and wants the guard, a flush waits for
//! CUPTI's worker, and the worker wants the driver's lock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{SyncSender, sync_channel};

use gpuwhy_tracer::cupti::{Cupti, Error, Flush, Thread};

use crate::testkit;

/// The stand-in's worker gives this when it has waited in vain, so that the test itself does not hang.
const DEADLOCK: Error = Error(999);

static UNDER_GUARD: AtomicU64 = AtomicU64::new(0);
static SHARED: OnceLock<(Cupti, &AtomicI32, SyncSender<()>)> = OnceLock::new();

/// Takes the guard once the flush has begun, as draining PC samples does.
extern "C" fn on_unload() {
    let (cupti, flushes, unloading) = SHARED.get().unwrap();
    let before = flushes.load(SeqCst);
    unloading.send(()).unwrap();
    while flushes.load(SeqCst) == before {
        std::thread::yield_now();
    }
    cupti.guard(&Thread::at_entry()).version();
}

#[test]
fn a_flush_under_the_guard_deadlocks_and_is_counted_and_one_outside_it_does_not() {
    let (unloading, is_unloading) = sync_channel(0);
    // SAFETY: these are the stand-ins' symbols, with their types.
    let (unload, patience) = unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(testkit::cupti()).unwrap()));
        let number = |name: &[u8]| &**library.get::<*const AtomicI32>(name).unwrap();
        SHARED.get_or_init(|| {
            (Cupti::load(&testkit::cupti(), &UNDER_GUARD).unwrap(), number(b"standin_flushes"), unloading)
        });
        library.get::<extern "C" fn(usize, extern "C" fn(), usize) -> i32>(b"cuptiSubscribe").unwrap()(
            0, on_unload, 0,
        );
        (
            *library.get::<extern "C" fn(usize) -> i32>(b"cuModuleUnload").unwrap(),
            number(b"standin_patience_seconds"),
        )
    };
    let cupti = &SHARED.get().unwrap().0;
    let flush_during_an_unload = |breaks_the_rule: bool| {
        let unloader = std::thread::spawn(move || unload(0));
        is_unloading.recv().unwrap();
        // Only a second token, such as a callback under the guard has, gets this past the compiler.
        let outer = Thread::at_entry();
        let guard = breaks_the_rule.then(|| (cupti.guard(&outer), cupti.guard(&outer)));
        let flushed = cupti.flush(&mut Thread::at_entry(), Flush::Plain);
        drop(guard);
        unloader.join().unwrap();
        (flushed, UNDER_GUARD.load(SeqCst))
    };
    patience.store(60, SeqCst);
    assert_eq!(flush_during_an_unload(false), (Ok(()), 0));
    patience.store(2, SeqCst);
    assert_eq!(flush_during_an_unload(true), (Err(DEADLOCK), 1));
}
