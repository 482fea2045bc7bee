//! Finds the `multiprocessing.Lock` behind a shared semaphore. Only its holder's copy records who took it.

use std::collections::{HashMap, HashSet, VecDeque};

use gpuwhy_recording::snapshot::Semaphore;

use super::layout;
use super::objects::Objects;
use super::threads::Threads;

/// The search goes from the frames' variables through this many references, as in `self.queue._rlock`.
const MOST_DEPTH: u32 = 4;
const MOST_OBJECTS: usize = 10_000;
const MOST_ITEMS: u64 = 64;

/// Fills in the semaphores, which are keyed by their addresses, for which a lock is found.
pub fn examine(objects: &Objects, threads: &Threads, mut wanted: HashMap<u64, &mut Semaphore>) {
    let frames = || threads.states.values().flat_map(|thread| &thread.frames);
    let mut modules = HashSet::new();
    let variables =
        frames().flat_map(|frame| [frame.locals(objects), frame.guarded_slots(objects).unwrap_or_default()]);
    let globals = frames().map(|frame| frame.globals).filter(|&globals| modules.insert(globals));
    let globals = globals.filter_map(|globals| objects.entries(globals)).map(values);

    let (mut seen, mut queue) = (HashSet::new(), VecDeque::new());
    let mut add = |queue: &mut VecDeque<_>, found: Vec<u64>, depth| {
        queue.extend(
            found.into_iter().filter(|&o| seen.len() < MOST_OBJECTS && seen.insert(o)).map(|o| (o, depth)),
        );
    };
    if !wanted.is_empty() {
        variables.take(MOST_OBJECTS).chain(globals).for_each(|found| add(&mut queue, found, 0));
    }
    while let Some((object, depth)) = queue.pop_front().filter(|_| !wanted.is_empty()) {
        let Some(type_name) = objects.type_name(object) else { continue };
        if let "Lock" | "RLock" | "Semaphore" | "BoundedSemaphore" = &*type_name
            && let Some(inner) = objects.attribute(object, "_semlock")
            && objects.is(inner, "_multiprocessing.SemLock")
            && let Some(semaphore) = objects.field(inner, layout::LOCK).and_then(|at| wanted.remove(&at))
        {
            // A semaphore counts in the same way, but its taker is not the one who must release it.
            semaphore.is_lock = type_name.ends_with("Lock");
            let is_held = objects.field(inner, layout::SEMLOCK_COUNT).is_some_and(|count| count as i32 > 0);
            let owner = objects.field(inner, layout::SEMLOCK_OWNER).filter(|_| semaphore.is_lock && is_held);
            semaphore.holder = owner.and_then(|ident| threads.tid(ident));
        } else if depth < MOST_DEPTH {
            add(&mut queue, referents(objects, object, &type_name).unwrap_or_default(), depth + 1);
        }
    }
}

fn values(entries: Vec<(u64, u64)>) -> Vec<u64> {
    entries.into_iter().map(|(_, value)| value).collect()
}

fn referents(objects: &Objects, object: u64, type_name: &str) -> Option<Vec<u64>> {
    match type_name {
        "module" | "type" | "function" | "str" | "int" => None,
        "tuple" | "list" => objects.items(object, MOST_ITEMS),
        "dict" => {
            objects.entries(object).filter(|_| objects.field(object, 0) <= Some(MOST_ITEMS)).map(values)
        }
        "cell" => Some(vec![objects.field(object, 0)?]),
        "method" => Some(vec![objects.field(object, layout::METHOD_SELF)?]),
        _ => objects.attributes(object).map(values),
    }
}
