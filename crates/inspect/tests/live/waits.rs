//! Each way to sleep is told apart.

use std::process::Command;

use gpuwhy_inspect::proc;
use gpuwhy_recording::snapshot::Direction::{Read, Write};
use gpuwhy_recording::snapshot::{
    Blocked, Direction, HostProcess, PythonObject, Resource, SocketPeer, Thread,
};

use crate::support::*;

/// The first process alone, once all its threads but the `restless` are blocked.
fn blocked(job: &Job, restless: &[&str]) -> HostProcess {
    sample_until(job.pid(), |process| {
        process
            .threads
            .iter()
            .all(|thread| thread.blocked.is_some() || restless.contains(&thread.name.as_str()))
    })
}

fn pipe(process: &HostProcess, name: &str, wanted: Direction) -> u64 {
    match *awaited(thread(process, name)) {
        [Resource::Pipe { inode, direction }] if direction == wanted => inode,
        ref other => panic!("{name}: {other:?}"),
    }
}

#[test]
fn pipes_children_terminals_and_sleeps() {
    let (job, _folder) = with_scratch("python3", "waits.py", "pipes");
    let process = blocked(&job, &[]);
    let held = handles(&process);
    for (name, direction) in [("read", Read), ("readv", Read), ("write", Write)] {
        let inode = pipe(&process, name, direction);
        assert!(held.reads.contains(&inode) && held.writes.contains(&inode), "{name}: {held:?}");
        assert!(!held.external_pipes.contains(&inode), "{name}: {held:?}");
    }
    for name in ["stdin", "fifo", "shared"] {
        assert!(held.external_pipes.contains(&pipe(&process, name, Read)), "{name}: {held:?}");
    }
    assert_eq!(held.reads.len(), 8, "a pipe on which nobody waits is left out");
    let on = |name| awaited(thread(&process, name));
    assert!(matches!(
        on("splice"),
        [Resource::Pipe { direction: Read, .. }, Resource::Pipe { direction: Write, .. }]
    ));
    assert_eq!(on("terminal"), [Resource::Terminal]);
    assert_eq!(on("child"), [Resource::Child(Some(proc::descendants(job.pid())[0]))]);
    assert_eq!(on("any child"), [Resource::Child(None)]);
    assert_eq!(
        thread(&process, "sleep").blocked,
        Some(Blocked { on: vec![Resource::Timer], has_timeout: true })
    );

    let shared = pipe(&process, "shared", Read);
    let tree = tree_until(job.pid(), |tree| handles(&tree[1]).writes == [shared]);
    assert!(!handles(&tree[0]).external_pipes.contains(&shared), "its other holder is now in the sample");
}

#[test]
fn sockets_have_their_peers() {
    let (job, _folder) = with_scratch("python3", "waits.py", "sockets");
    let process = blocked(&job, &[]);
    let peer_of = |inode| handles(&process).sockets.iter().find(|s| s.inode == inode).unwrap().peer.clone();
    let socket = |name, wanted| match *awaited(thread(&process, name)) {
        [Resource::Socket { inode, direction }] if direction == wanted => inode,
        ref other => panic!("{name}: {other:?}"),
    };
    for inode in [socket("unix", Read), socket("unix full", Write)] {
        let SocketPeer::Unix(other) = peer_of(inode) else { panic!("{:?}", peer_of(inode)) };
        assert_eq!(peer_of(other), SocketPeer::Unix(inode));
    }
    for name in ["unix accept", "accept", "udp"] {
        assert_eq!(peer_of(socket(name, Read)), SocketPeer::Anyone, "{name}");
    }
    let client = peer_of(socket("client", Read));
    let SocketPeer::Tcp { local, remote, accepted: false } = client else { panic!("{client:?}") };
    assert!(local.is_ipv4());
    assert_eq!(
        peer_of(socket("server", Read)),
        SocketPeer::Tcp { local: remote, remote: local, accepted: true }
    );
}

#[test]
fn polls_list_each_descriptor() {
    let (job, _folder) = with_scratch("python3", "waits.py", "polls");
    let process = blocked(&job, &["fed", "feeder"]);
    let empty = Resource::Pipe { inode: pipe(&process, "ppoll", Read), direction: Read };
    let child = Resource::Child(Some(proc::descendants(job.pid())[0]));
    for name in ["select", "poll", "epoll", "select timed", "poll timed", "epoll timed"] {
        let Blocked { on, has_timeout } = thread(&process, name).blocked.as_ref().unwrap();
        assert_eq!((on.len(), *has_timeout), (5, name.ends_with("timed")), "{name}: {on:?}");
        assert!(
            [&empty, &child, &Resource::Wakeup, &Resource::Timer].iter().all(|r| on.contains(r)),
            "{name}: {on:?}"
        );
        assert!(on.iter().any(|on| matches!(on, Resource::Pipe { direction: Write, .. })), "{name}: {on:?}");
    }
    assert_eq!(thread(&process, "looping").blocked, Some(Blocked { on: vec![empty], has_timeout: true }));
    // A reader that is fed is caught in the same call, but is not blocked.
    sample_until(job.pid(), |process| {
        let fed = thread(process, "fed");
        !fed.moved && fed.syscall.as_ref().is_some_and(|call| call.name == "read") && fed.blocked.is_none()
    });
}

#[test]
fn file_locks_name_their_present_holders() {
    let (job, folder) = with_scratch("python3", "waits.py", "file_locks");
    let tree = tree_until(job.pid(), |tree| tree[0].threads.iter().all(|thread| thread.blocked.is_some()));
    let lock = |name, holder: &HostProcess| {
        [Resource::FileLock {
            path: folder.path().join(name).display().to_string(),
            holders: vec![holder.pid],
        }]
    };
    assert_eq!(awaited(thread(&tree[0], "flock")), lock("flock", &tree[1]));
    assert_eq!(awaited(thread(&tree[0], "fcntl")), lock("ranges", &tree[2]));
}

#[test]
fn anyone_may_post_a_named_semaphore() {
    let (job, _folder) = with_scratch("python3", "waits.py", "named_semaphore");
    let process = blocked(&job, &[]);
    std::fs::remove_file(format!("/dev/shm/sem.gpuwhy-test-{}", job.pid())).unwrap();
    assert!(matches!(awaited(thread(&process, "waiter")), [Resource::Semaphore { .. }, Resource::Other]));
    assert!(matches!(awaited(thread(&blocked(&job, &[]), "waiter")), [Resource::Semaphore { .. }]));
}

#[test]
fn pythons_objects_are_named() {
    use PythonObject::*;
    for python in pythons() {
        let (job, _folder) = with_scratch(&python, "waits.py", "objects");
        // One that waits in a loop can be seen between two waits.
        let has_settled = |thread: &Thread| match &thread.blocked {
            Some(blocked) => thread.name != "looping event" || blocked.on != [Resource::Wakeup],
            None => thread.name.starts_with("Thread-"),
        };
        let process = sample_until(job.pid(), |process| process.threads.iter().all(has_settled));
        let object = |name| match thread(&process, name).blocked.as_ref().map(|b| (&b.on[..], b.has_timeout))
        {
            Some((&[Resource::Python { object, address }], has_timeout)) => (object, has_timeout, address),
            other => panic!("{name}: {other:?}"),
        };
        for (name, expected) in [
            ("get", EmptyQueue),
            ("simple", EmptyQueue),
            ("put", FullQueue),
            ("join", UnfinishedQueue),
            ("condition", Condition),
            ("event", Event),
            ("timed event", Event),
            ("looping event", Event),
            ("semaphore", Semaphore),
            ("barrier", Barrier),
            ("result", Future),
            ("wait", Future),
            ("as_completed", Future),
            ("apply", PoolResult),
            ("imap", PoolResult),
        ] {
            assert_eq!((object(name).0, object(name).1), (expected, name.ends_with(" event")), "{name}");
        }
        assert_eq!((object("get").2, object("put").2), (object("get too").2, object("join").2));
        assert_ne!(object("get").2, object("put").2);
        assert_eq!(awaited(thread(&process, "native é世")), [Resource::Wakeup]);
    }
}

#[test]
fn a_great_many_descriptors_make_a_small_sample() {
    let (job, _folder) = with_scratch("python3", "waits.py", "many_descriptors");
    let process = blocked(&job, &[]);
    assert!(matches!(awaited(thread(&process, "epoll")), [Resource::Other, Resource::Pipe { .. }]));
    assert_eq!(handles(&process).reads.len(), 1);
}

#[test]
fn a_great_many_threads_each_have_their_wait() {
    let mut command = Command::new("python3");
    let job = Job::start(command.arg(source("waits.py")).arg("many_threads").env("THREADS", "4200"));
    let process =
        sample_until(job.pid(), |p| p.threads.iter().all(|t| t.blocked.is_some() || t.lock.is_some()));
    let owners = process.threads.iter().filter_map(|thread| thread.lock.as_ref()?.owner);
    assert_eq!(owners.collect::<Vec<_>>(), [job.pid(); 2100]);
    assert!(thread(&process, "worker 4199").native.len() > 5);
}
