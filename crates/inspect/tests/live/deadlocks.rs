//! The facts from which deadlocks between processes follow. `python_locks` has those between threads' locks.

use gpuwhy_inspect::proc::thread_exists;
use gpuwhy_recording::snapshot::{
    Direction, HostProcess, LockKind, PythonObject, Resource, Semaphore, Thread,
};

use crate::support::*;

/// Each job must come to a state in which `holds` is true.
fn in_every_python(case: &str, holds: impl Fn(&[HostProcess]) -> bool) {
    for python in pythons() {
        let (job, _folder) = with_scratch(&python, "deadlocks.py", case);
        let tree = tree_until(job.pid(), &holds);
        // The resource tracker outlives this signal, and removes the job's files from /dev/shm.
        job.signal(libc::SIGTERM);
        until(|| tree.iter().any(|process| thread_exists(process.pid, process.pid)), |any| !any);
    }
}

fn threads(tree: &[HostProcess]) -> impl Iterator<Item = (&HostProcess, &Thread)> {
    tree.iter().flat_map(|process| process.threads.iter().map(move |thread| (process, thread)))
}

fn is_in(thread: &Thread, wanted: PythonObject) -> bool {
    matches!(awaited(thread), [Resource::Python { object, .. }] if *object == wanted)
}

/// The process that cannot write to a pipe which the first process could read, and nobody outside.
fn writer_to_first(tree: &[HostProcess]) -> Option<&HostProcess> {
    let is_it = |(process, thread): &(&HostProcess, &Thread)| {
        matches!(awaited(thread), [Resource::Pipe { inode, direction: Direction::Write }]
            if handles(&tree[0]).reads.contains(inode)
                && handles(process).writes.contains(inode)
                && !handles(process).external_pipes.contains(inode))
    };
    threads(tree).find(is_it).map(|(process, _)| process)
}

/// The holder's record of the semaphore for which a thread waits.
fn held_for<'a>(tree: &'a [HostProcess], thread: &Thread) -> Option<&'a Semaphore> {
    let [Resource::Semaphore { id }] = *awaited(thread) else { return None };
    let mut all = tree.iter().flat_map(|process| &handles(process).semaphores);
    all.find(|semaphore| semaphore.id == id && semaphore.is_lock && semaphore.holder.is_some())
}

#[test]
fn a_parent_waits_for_a_child_whose_pipe_is_full() {
    in_every_python("unread_pipe", |tree| {
        writer_to_first(tree)
            .is_some_and(|child| awaited(&tree[0].threads[0]) == [Resource::Child(Some(child.pid))])
    });
}

#[test]
fn a_worker_is_joined_before_its_queue_is_read() {
    in_every_python("joined_before_read", |tree| {
        let Some(worker) = writer_to_first(tree) else { return false };
        let joins_feeder = worker.threads[0].lock.as_ref().is_some_and(|lock| lock.kind == LockKind::Join);
        // A fork server reports its child's end through a pipe.
        joins_feeder
            && match awaited(&tree[0].threads[0]) {
                [Resource::Child(child)] => *child == Some(worker.pid),
                [Resource::Pipe { inode, direction: Direction::Read }] => tree
                    .iter()
                    .any(|server| server.pid == worker.parent && handles(server).writes.contains(inode)),
                _ => false,
            }
    });
}

#[test]
fn a_pool_waits_for_the_result_of_a_killed_worker() {
    in_every_python("killed_in_pool", |tree| {
        // One idle worker reads the tasks' pipe, and holds the lock for which the other waits.
        let reads = |tid| {
            threads(tree).any(|(_, t)| Some(t.tid) == tid && matches!(awaited(t), [Resource::Pipe { .. }]))
        };
        is_in(&tree[0].threads[0], PythonObject::PoolResult)
            && threads(tree).any(|(_, thread)| held_for(tree, thread).is_some_and(|lock| reads(lock.holder)))
    });
}

#[test]
fn a_task_waits_for_a_future_of_its_own_pool() {
    in_every_python("nested_future", |tree| {
        matches!(&tree[0].threads[..], [main, worker]
            if is_in(main, PythonObject::Future) && is_in(worker, PythonObject::Future) && main.blocked != worker.blocked)
    });
}

#[test]
fn the_only_thread_waits_for_an_event() {
    in_every_python("unset_event", |tree| is_in(&tree[0].threads[0], PythonObject::Event));
}

#[test]
fn a_process_waits_for_its_own_flock() {
    in_every_python(
        "own_flock",
        |tree| matches!(awaited(&tree[0].threads[0]), [Resource::FileLock { holders, .. }] if *holders == [tree[0].pid]),
    );
}

#[test]
fn two_processes_take_shared_locks_in_opposite_order() {
    in_every_python("shared_locks", |tree| {
        let (parent, child) = (&tree[0].threads[0], &tree[tree.len() - 1].threads[0]);
        let holder = |thread| held_for(tree, thread).and_then(|lock| lock.holder);
        tree.len() > 1 && holder(parent) == Some(child.tid) && holder(child) == Some(parent.tid)
    });
}

#[test]
fn a_holder_is_found_though_no_local_names_its_lock() {
    in_every_python("holder_elsewhere", |tree| {
        held_for(tree, &tree[tree.len() - 1].threads[0]).is_some_and(|lock| lock.holder == Some(tree[0].pid))
    });
}

#[test]
fn the_one_slot_of_a_queue_is_no_lock() {
    in_every_python("full_shared_queue", |tree| {
        matches!(*awaited(&tree[0].threads[0]), [Resource::Semaphore { id }]
            if handles(&tree[0]).semaphores == [Semaphore { id, is_lock: false, holder: None }])
    });
}
