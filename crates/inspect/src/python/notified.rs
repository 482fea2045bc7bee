//! Names the queue, event or future in which a thread waits to be notified.

use gpuwhy_recording::snapshot::{PythonObject, Resource};

use super::objects::Objects;
use super::threads::ThreadState;

/// All of them end in `Condition.wait`, and the standard library's frames above that say which it is.
pub fn awaited(objects: &Objects, thread: &ThreadState) -> Option<Resource> {
    use PythonObject::*;
    let (innermost, callers) = thread.frames.split_first().filter(|_| thread.is_in(&["wait"]))?;
    let library = innermost.code.file.strip_suffix("threading.py").unwrap_or_default();
    let (mut object, mut outermost) = (Condition, innermost);
    for frame in callers {
        object = match (frame.code.file.strip_prefix(library).unwrap_or_default(), frame.function(), object) {
            ("threading.py", "wait_for", Condition) => Condition,
            ("threading.py", "wait", Condition) => Event,
            ("threading.py", "acquire", Condition) => Semaphore,
            ("threading.py", "_wait" | "_enter", Condition) | ("threading.py", "wait", Barrier) => Barrier,
            ("queue.py", "get", _) => EmptyQueue,
            ("queue.py", "put", _) => FullQueue,
            ("queue.py", "join", _) => UnfinishedQueue,
            ("concurrent/futures/_base.py", "result" | "exception" | "wait" | "as_completed", _) => Future,
            ("multiprocessing/pool.py", "wait" | "get" | "next", _) => PoolResult,
            _ => break,
        };
        outermost = frame;
    }
    // A wait for several futures has no one object, and a timed one makes a new set of them at each turn.
    let is_several = object == Future && matches!(outermost.function(), "wait" | "as_completed");
    let address = if is_several { thread.address } else { *outermost.locals(objects).first()? };
    Some(Resource::Python { object, address })
}
