//! A thread behind a bounded queue, for work that may block.

use std::sync::mpsc::{self, RecvTimeoutError, SyncSender, TrySendError};
use std::thread;
use std::time::{Duration, Instant};

enum Order<T> {
    Do(T),
    Confirm(SyncSender<()>),
}

pub struct Worker<T>(SyncSender<Order<T>>);

impl<T> Clone for Worker<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + 'static> Worker<T> {
    pub fn start(queue: usize, mut work: impl FnMut(T) + Send + 'static) -> Self {
        let (sender, orders) = mpsc::sync_channel(queue);
        thread::spawn(move || {
            for order in orders {
                match order {
                    Order::Do(task) => work(task),
                    Order::Confirm(done) => drop(done.send(())),
                }
            }
        });
        Self(sender)
    }

    /// Never waits: a task for which there is no room is dropped.
    pub fn offer(&self, task: T) -> bool {
        self.0.try_send(Order::Do(task)).is_ok()
    }

    /// Whether all that was offered so far was done in time.
    pub fn catch_up(&self, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        let (done, confirmation) = mpsc::sync_channel(1);
        while let Err(TrySendError::Full(_)) = self.0.try_send(Order::Confirm(done.clone())) {
            if Instant::now() >= deadline {
                return false;
            }
            thread::sleep(Duration::from_millis(5));
        }
        confirmation.recv_timeout(deadline.saturating_duration_since(Instant::now()))
            != Err(RecvTimeoutError::Timeout)
    }
}
