//! The buffers that CUPTI fills.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;

use crate::{contained, lock, pc, sys, tracer};

/// About 1,200 kernels. One unfinished record holds back its whole buffer, so they are small.
const BYTES: usize = 256 << 10;
/// When it was handed out is noted behind it. A profiler that takes over may `free` it, so nothing is in front.
const WHOLE: Layout = Layout::new::<[u64; BYTES / 8 + 1]>();

/// A fresh buffer would cost the launching thread a page fault for every 20 kernels.
static SPARE: Mutex<Vec<usize>> = Mutex::new(Vec::new());
const MOST_SPARE: usize = 16;

/// Declining can crash CUPTI before 12.9, so it happens only when the process is out of memory.
pub extern "C" fn requested(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize) {
    // SAFETY: the layout is not empty, and the last word of it lies behind what CUPTI is told of.
    unsafe {
        *buffer = lock(&SPARE).pop().map_or_else(|| System.alloc(WHOLE), |spare| spare as *mut u8);
        if !buffer.is_null() {
            buffer.add(BYTES).cast::<u64>().write(sys::ticks());
        }
    }
    (*size, *most_records) = (if buffer.is_null() { 0 } else { BYTES }, 0);
}

/// # Safety
/// Only CUPTI calls this.
pub unsafe extern "C" fn completed(
    _context: usize,
    _stream: u32,
    buffer: *mut u8,
    size: usize,
    valid: usize,
) {
    // A buffer of another size is one that another profiler gave out before we came.
    let Some(tracer) = tracer::running().filter(|_| !buffer.is_null() && size == BYTES) else { return };
    contained((), || {
        let (mut sink, sampler) = (lock(&tracer.sink), pc::sampler());
        // SAFETY: it is one of ours, and CUPTI is done with it.
        let dropped = unsafe {
            sink.begin_buffer(buffer.add(BYTES).cast::<u64>().read());
            tracer.cupti.read_buffer(buffer, valid, |activity| {
                sampler.inspect(|sampler| sampler.see(&activity));
                sink.take(&activity, &tracer.cupti);
            })
        };
        sink.end_buffer(dropped);
    });
    let mut spare = lock(&SPARE);
    if spare.len() < MOST_SPARE {
        spare.push(buffer as usize);
    } else {
        // SAFETY: it was allocated so.
        unsafe { System.dealloc(buffer, WHOLE) };
    }
}
