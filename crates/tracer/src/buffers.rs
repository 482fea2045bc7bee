//! The buffers that CUPTI fills.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::contain::{contained, lock};
use crate::sys::Clock;
use crate::{pc, sys, tracer};

/// One unfinished record holds back its whole buffer, so they are small.
const BYTES: usize = 256 << 10;
/// About this many kernels fit.
const FULL: usize = 1200;
/// From `malloc`, because a profiler that takes over may `free` it.
const WHOLE: Layout = Layout::new::<[u64; BYTES / 8]>();

/// The buffers that CUPTI has from us, and when each was handed out. It may also have another profiler's.
static LENT: Mutex<BTreeMap<usize, u64>> = Mutex::new(BTreeMap::new());

/// A fresh buffer would cost the launching thread a page fault for every 20 kernels.
static SPARE: Mutex<Vec<usize>> = Mutex::new(Vec::new());
const MOST_SPARE: usize = 16;

/// When the last buffer was handed out, and for how many records.
static PACE: Mutex<(u64, usize)> = Mutex::new((0, 0));

/// While the GPU is busy, the open buffer always has an unfinished record, and comes back only when it is full. So
/// each is given as many records as the last one's pace brings in 0.2 s. `None` is as many as fit.
fn records_for(last: usize, lasted_ns: u64) -> Option<usize> {
    let paced = last as u64 * 200_000_000 / lasted_ns.max(1);
    Some((paced as usize).min(4 * last).max(8)).filter(|records| *records < FULL)
}

/// Declining can crash CUPTI before 12.9, so it happens only when the process is out of memory.
pub extern "C" fn requested(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize) {
    (*buffer, *size, *most_records) = contained(None, lend).unwrap_or((std::ptr::null_mut(), 0, 0));
}

fn lend() -> Option<(*mut u8, usize, usize)> {
    // SAFETY: the layout is not empty.
    let buffer = lock(&SPARE).pop().unwrap_or_else(|| unsafe { System.alloc(WHOLE) } as usize);
    lock(&LENT).insert(Some(buffer).filter(|buffer| *buffer != 0)?, sys::ticks());
    let (now, mut pace) = (sys::nanoseconds(Clock::Monotonic), lock(&PACE));
    let records = records_for(pace.1, now.saturating_sub(pace.0));
    *pace = (now, records.unwrap_or(FULL));
    Some((buffer as *mut u8, BYTES, records.unwrap_or(0)))
}

/// # Safety
/// Only CUPTI calls this.
pub unsafe extern "C" fn completed(
    _context: usize,
    _stream: u32,
    buffer: *mut u8,
    _size: usize,
    valid: usize,
) {
    contained((), || {
        let Some(tracer) = tracer::running() else { return };
        let Some(lent_at) = lock(&LENT).remove(&(buffer as usize)) else { return };
        let (mut sink, sampler) = (lock(&tracer.sink), pc::sampler());
        sink.begin_buffer(lent_at);
        // SAFETY: it is one of ours, and CUPTI is done with it.
        let dropped = unsafe {
            tracer.cupti.read_buffer(buffer, valid, |activity| {
                sampler.inspect(|sampler| sampler.see(&activity));
                sink.take(&activity, &tracer.cupti);
            })
        };
        sink.end_buffer(dropped);
        let mut spare = lock(&SPARE);
        if spare.len() < MOST_SPARE {
            spare.push(buffer as usize);
        } else {
            // SAFETY: it was allocated so.
            unsafe { System.dealloc(buffer, WHOLE) };
        }
    });
}
