use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::channel;

use super::*;

const NOW: Duration = Duration::ZERO;
const OFTEN: Duration = Duration::from_millis(1);
const NEVER: Duration = Duration::from_secs(3600);

fn wait_until(is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline);
        thread::sleep(OFTEN);
    }
}

#[test]
fn the_thread_comes_and_goes_with_the_tasks() {
    let scheduler = Scheduler::default();
    for _ in 0..3 {
        assert!(scheduler.state().thread.is_none());
        let (sender, calls) = channel();
        let id = scheduler.register(NOW, OFTEN, move |_| _ = sender.send(())).unwrap();
        assert_eq!(calls.iter().take(3).count(), 3);
        scheduler.unregister(id);
        wait_until(|| scheduler.state().thread.is_none());
    }
}

#[test]
fn a_callback_unregisters_itself_and_registers_another() {
    let (scheduler, own, (sender, calls)) = (Scheduler::default(), Arc::new(OnceLock::new()), channel());
    let (inner, id) = (scheduler.clone(), own.clone());
    let first = move |_| {
        inner.unregister(*id.wait());
        sender.send("first").unwrap();
        let (sender, last) = (sender.clone(), inner.clone());
        inner.register(OFTEN, OFTEN, move |_| {
            last.stop();
            sender.send("second").unwrap();
        });
    };
    own.set(scheduler.register(NOW, OFTEN, first).unwrap()).unwrap();
    assert_eq!(calls.iter().collect::<Vec<_>>(), ["first", "second"]);
    assert_eq!(scheduler.register(NOW, OFTEN, |_| {}), None);
}

#[test]
fn unregistering_waits_for_the_running_call() {
    let (scheduler, inside) = (Scheduler::default(), Arc::new(AtomicBool::new(false)));
    let flag = inside.clone();
    let id = scheduler.register(NOW, OFTEN, move |_| {
        flag.store(true, SeqCst);
        thread::sleep(Duration::from_millis(50));
        flag.store(false, SeqCst);
    });
    wait_until(|| inside.load(SeqCst));
    scheduler.unregister(id.unwrap());
    assert!(!inside.load(SeqCst));
}

#[test]
fn hurrying_runs_a_task_out_of_turn() {
    let (scheduler, (sender, calls)) = (Scheduler::default(), channel());
    scheduler.register(NEVER, NEVER, move |occasion| sender.send(occasion).unwrap());
    scheduler.hurry();
    scheduler.settle(Instant::now() + NEVER);
    assert_eq!(calls.try_iter().collect::<Vec<_>>(), [Occasion::Hurried]);
    scheduler.stop();
}

#[test]
fn slow_stuck_and_panicking_callbacks_show() {
    let [slow, stuck, broken] = [(); 3].map(|()| Scheduler::default());
    let (release, gate) = channel::<()>();
    stuck.register(NOW, OFTEN, move |_| _ = gate.recv());
    slow.register(NOW, OFTEN, |_| thread::sleep(NOTICEABLE + OFTEN));
    broken.register(NOW, OFTEN, |_| panic!("on purpose"));
    wait_until(|| slow.health().slow.is_some() && broken.health().has_panicked);
    wait_until(|| stuck.health().overdue > Some(NOTICEABLE));
    assert_eq!(stuck.health().slow, None);
    [slow, stuck].iter().for_each(Scheduler::stop);
    drop(release);
}

#[test]
fn deadlines_keep_their_phase_and_skip_what_was_missed() {
    let start = Instant::now();
    let at = |ms| start + Duration::from_millis(ms);
    let next = |now| next_due(at(100), Duration::from_millis(100), at(now));
    assert_eq!([next(50), next(100), next(130), next(1250)], [at(100), at(200), at(200), at(1300)]);
}
