//! Records NCCL's collectives as its profiler plugin, and notes which of its calls a thread is inside.

mod communicators;
mod events;
mod joining;
pub mod lookup;
mod plugin;

use core::sync::atomic::Ordering::Relaxed;

use gpuwhy_ring::nccl::{CALLS, Deed, Inside, JOINS};

use crate::{arch, sites, threads};

/// The handle of an NVTX range's name: one of [`CALLS`], or a number past them.
pub fn call_named(name: &[u8]) -> usize {
    events::HAS_RANGES.store(true, Relaxed);
    let find = |name| CALLS.iter().position(|(known, _)| known.as_bytes() == name);
    // Newer releases have a twin of each collective that takes settings, such as `ncclAllReduceConfig`.
    1 + find(name).or_else(|| find(name.strip_suffix(b"Config")?)).unwrap_or(CALLS.len())
}

/// The plugin starts only after the ranks have met, and hears of no wait. NCCL's NVTX ranges tell of both.
///
/// The range's payload, if it has one, gives the communicator's id, and the peer or the root.
#[inline(always)]
pub fn enter(call: usize, communicator: u64, peer: u32) {
    let Some((name, deed)) = CALLS.get(call.wrapping_sub(1)) else { return };
    let Some((region, ring)) = threads::ring() else { return };
    arch::prefetch_to_write(ring.next_slot());
    // NCCL makes the last three into sends and receives, which go through the ranks in order.
    match *name {
        "ncclSend" | "ncclRecv" => ring.set_peers([peer; 2]),
        "ncclAlltoAll" => ring.set_peers([0, 0]),
        "ncclGather" => ring.set_peers([peer, 0]),
        "ncclScatter" => ring.set_peers([0, peer]),
        // The group's collectives have been told of, and will not run.
        "ncclGroupSimulateEnd" => communicators::Context::miscount_all(),
        _ => {}
    }
    ring.set_called_communicator(match deed {
        Deed::Enqueue => communicator,
        Deed::Create if name.starts_with(JOINS) => joining::size_and_rank(ring, communicator),
        _ => 0,
    });
    plugin::pass_on_mask();
    let last = ring.inside_nccl();
    // SAFETY: the ring and the registers are this thread's.
    let site = unsafe { sites::here(region, ring, arch::caller(), false) };
    let sequence = last.sequence.wrapping_add(1);
    ring.set_inside_nccl(Inside { is_open: true, call: call as u8, previous: last.call, site, sequence });
}

pub fn leave() {
    if let Some((_, ring)) = threads::existing_ring() {
        ring.set_inside_nccl(Inside { is_open: false, ..ring.inside_nccl() });
    }
}
