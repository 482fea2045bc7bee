use std::io::Write;

use crate::support::*;

#[test]
fn calls_that_a_debugger_would_cut_short_see_nothing() {
    let (mut job, _folder) = Job::c("fragile.c", &[], &[]);
    let process = settled(job.pid());
    let calls: Vec<_> = process.threads.iter().map(|thread| thread.syscall.clone().unwrap()).collect();
    assert!(calls[0].name.starts_with("epoll_"));
    assert_eq!((calls[1].name.as_str(), calls[2].name.as_str()), ("rt_sigtimedwait", "write"));
    assert!(calls[2].file.as_ref().unwrap().starts_with("pipe:["));

    job.child.stdin.as_mut().unwrap().write_all(b"x").unwrap();
    assert_eq!(job.line(), "3 intact");
}

#[test]
fn a_python_thread_is_never_woken() {
    let job = Job::python("python3", "states.py", "reading");
    let switches = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", job.pid())).unwrap();
        status.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>()
    };
    settled(job.pid());
    let before = switches();
    assert!(!sample_once(job.pid()).processes[0].threads[0].python.is_empty());
    assert_eq!(switches(), before);
}
