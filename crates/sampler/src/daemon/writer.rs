//! A thread that writes files, so that a slow or full disk costs samples and nothing else.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Instant;

/// Seconds of samples, at about two entries each.
const QUEUE: usize = 32;

pub struct Writer<T> {
    queue: Option<SyncSender<T>>,
    errors: (Option<Sender<io::Error>>, Receiver<io::Error>),
    error: Option<io::Error>,
    has_told: bool,
}

impl<T: Send + 'static> Writer<T> {
    pub fn start(mut write: impl FnMut(T) -> io::Result<()> + Send + 'static) -> io::Result<Self> {
        let ((queue, entries), (complain, errors)) = (mpsc::sync_channel(QUEUE), mpsc::channel());
        let theirs = complain.clone();
        crate::spawn("writer", move || {
            entries.iter().filter_map(|entry| write(entry).err()).for_each(|error| _ = theirs.send(error));
        })?;
        Ok(Self { queue: Some(queue), errors: (Some(complain), errors), error: None, has_told: false })
    }

    pub fn offer(&self, entry: T) {
        if let (Some(Err(_)), Some(complain)) =
            (self.queue.as_ref().map(|queue| queue.try_send(entry)), &self.errors.0)
        {
            let _ = complain.send(io::Error::other("the disk is too slow"));
        }
    }

    /// Gives an error only once.
    pub fn first_error(&mut self) -> Option<io::Error> {
        let first = self.error.take().into_iter().chain(self.errors.1.try_iter()).reduce(|first, _| first);
        first.filter(|_| !std::mem::replace(&mut self.has_told, true))
    }

    pub fn finish(&mut self, deadline: Instant) {
        (self.queue, self.errors.0) = (None, None);
        while let Ok(error) = self.errors.1.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            self.error.get_or_insert(error);
        }
    }
}
