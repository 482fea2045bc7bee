use gpuwhy_recording::snapshot::{HostProcess, LockKind, Thread};

use crate::support::*;

fn in_every_python(case: &str, check: impl Fn(&HostProcess)) {
    for python in pythons() {
        let job = Job::python(&python, "locks.py", case);
        check(&settled(job.ready.parse().unwrap_or(job.pid())));
    }
}

fn wait(thread: &Thread) -> Option<(LockKind, Option<u32>)> {
    thread.lock.as_ref().map(|lock| (lock.kind, lock.owner))
}

fn opposite_order(case: &str, owners_known: bool) {
    in_every_python(case, |process| {
        let (ab, ba) = (thread(process, "ab"), thread(process, "ba"));
        assert_eq!(wait(ab), Some((LockKind::Python, owners_known.then_some(ba.tid))));
        assert_eq!(wait(ba), Some((LockKind::Python, owners_known.then_some(ab.tid))));
        assert_ne!(ab.lock.as_ref().unwrap().address, ba.lock.as_ref().unwrap().address);
        assert_eq!(wait(thread(process, "MainThread")), Some((LockKind::Join, Some(ab.tid))));
    });
}

#[test]
fn with_statements_name_the_owners() {
    opposite_order("with", true);
}

#[test]
fn acquire_calls_are_waits_without_owners() {
    opposite_order("acquire", false);
}

#[test]
fn rlocks_name_their_owners() {
    opposite_order("rlock", true);
}

#[test]
fn a_lock_taken_twice_is_held_by_its_waiter() {
    in_every_python("twice", |process| {
        assert_eq!(wait(&process.threads[0]), Some((LockKind::Python, Some(process.pid))));
    });
}

#[test]
fn a_forked_child_waits_for_a_lock_that_nobody_holds() {
    in_every_python("forked", |process| {
        assert!(process.forked);
        assert_eq!(functions(&process.threads[0].python), ["take", "forked", "<module>"]);
        assert_eq!(wait(&process.threads[0]), Some((LockKind::Python, None)));
    });
}

#[test]
fn threads_that_let_go_are_not_owners() {
    in_every_python("former_holders", |process| {
        assert_eq!(wait(thread(process, "waiter")), Some((LockKind::Python, Some(process.pid))));
    });
}

#[test]
fn resting_threads_wait_for_no_lock() {
    in_every_python("resting", |process| {
        assert_eq!(process.threads.len(), 11);
        for thread in &process.threads {
            assert!(thread.lock.is_none() && !thread.python.is_empty(), "{thread:#?}");
        }
    });
}

#[test]
fn the_wait_at_exit_is_a_join() {
    in_every_python("exiting", |process| {
        assert_eq!(wait(&process.threads[0]), Some((LockKind::Join, Some(thread(process, "worker").tid))));
    });
}
