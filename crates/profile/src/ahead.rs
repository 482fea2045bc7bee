//! Decodes a track on a second core while the first uses its records.

use std::sync::mpsc::{channel, sync_channel};
use std::thread;

use gpuwhy_recording::Track;
use gpuwhy_recording::segment::Record;
use gpuwhy_recording::snapshot::Gap;

const RECORDS_AHEAD: usize = 16;

/// As [`Track::read`].
pub fn read(track: &Track, gaps: &mut Vec<Gap>, mut each: impl FnMut(&Record)) {
    let (decoded, to_use) = sync_channel(RECORDS_AHEAD);
    // Rows count the references to their names. Dropping them where they were made keeps the counts in one cache.
    let (used, to_drop) = channel();
    let has_read = thread::scope(|scope| {
        let gaps = &mut *gaps;
        let decode = move || {
            track.read(gaps, |record| {
                to_drop.try_iter().for_each(drop);
                drop(decoded.send(record));
            });
        };
        let has_thread = thread::Builder::new().spawn_scoped(scope, decode).is_ok();
        for record in to_use {
            each(&record);
            drop(used.send(record));
        }
        has_thread
    });
    if !has_read {
        track.read(gaps, |record| each(&record));
    }
}
