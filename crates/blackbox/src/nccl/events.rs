//! Reads a collective, a send or a receive from the descriptor of an event, in each version of the plugin.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpuwhy_ring::LEGACY_STREAM;
use gpuwhy_ring::nccl::{DATATYPES, Message, OPERATIONS, RECEIVE, SEND, Told, UNKNOWN};

use super::communicators::Context;
use crate::sys::load;
use crate::{arch, sites, sys, threads};

pub const GROUP: u64 = 1;
pub const COLL: u64 = 1 << 1;
pub const P2P: u64 = 1 << 2;
pub const GROUP_API: u64 = 1 << 8;
pub const COLL_API: u64 = 1 << 9;
pub const P2P_API: u64 = 1 << 10;

const RANK: u8 = 16;
/// Before version 4.
const COMMUNICATOR: u8 = 32;

pub static HAS_RANGES: AtomicBool = AtomicBool::new(false);

/// Whether NCCL's NVTX ranges come to us. The first, of creating a communicator, comes before the plugin starts.
fn has_ranges() -> bool {
    HAS_RANGES.load(Relaxed)
}

/// Where a descriptor has the function, the count, the type, the root or peer, and the stream. 0 is nowhere.
#[inline(always)]
fn offsets(version: u8, kind: u64) -> Option<[u8; 5]> {
    Some(match (version, kind) {
        (1, COLL) => [48, 72, 84, 80, 0],
        (2 | 3, COLL) => [48, 72, 88, 80, 0],
        (1..=3, P2P) => [40, 64, 56, 72, 0],
        (4, COLL) => [32, 56, 72, 64, 0],
        (4, P2P) => [24, 48, 40, 56, 0],
        (5.., P2P) if !has_ranges() => [24, 48, 40, 56, 0],
        (5.., COLL_API) => [24, 32, 40, 48, 56],
        (5.., P2P_API) if has_ranges() => [24, 32, 40, 0, 48],
        _ => return None,
    })
}

/// The kinds of event that we ask for. The event at the call of a send or a receive lacks the peer, which only
/// NVTX has then. Without that, the later event must do.
pub fn wanted(version: u8) -> u64 {
    match version {
        ..=4 => COLL | P2P,
        _ if has_ranges() => COLL_API | P2P_API,
        _ => COLL_API | P2P,
    }
}

/// Under `CUDA_LAUNCH_BLOCKING`, the events that follow a launch come from a callback, which NCCL adds only where its
/// proxy has work. Up to 2.26 the others are left out. From 2.27 they come late, and never while the kernel hangs.
pub fn may_be_left_out(version: u8) -> bool {
    wanted(version) & P2P != 0
        && sys::with_variable(c"CUDA_LAUNCH_BLOCKING", |value| !matches!(value, None | Some(b"" | b"0")))
}

/// # Safety
/// `event` is a descriptor of this version and kind.
#[inline(always)]
pub unsafe fn record(version: u8, kind: u64, context: &Context, event: usize) {
    let Some([function, count, datatype, peer, stream]) = offsets(version, kind) else { return };
    let Some((region, ring)) = threads::ring().filter(|_| context.number() != 0) else { return };
    // Version 8 has two timestamps before all that we read.
    let at = |offset: u8| event + usize::from(offset) + if version >= 8 { 16 } else { 0 };
    // SAFETY: the descriptor has these members. Version 1 has enums where later ones have C strings.
    let mut message = unsafe {
        let code = |offset, table| match version {
            1 => load::<u8>(at(offset)).min(UNKNOWN),
            _ => index(load(at(offset)), table),
        };
        if version <= 3 {
            // A newer NCCL that translates for an old plugin leaves the id out.
            let id = Some(load(at(COMMUNICATOR))).filter(|id| *id != 0);
            context.name(id.unwrap_or_else(|| ring.called_communicator()), load(at(RANK)));
        }
        Message {
            communicator: context.number(),
            sequence: 0,
            operation: code(function, &OPERATIONS[..]),
            datatype: code(datatype, &DATATYPES[..]),
            count: load(at(count)),
            peer: if peer == 0 { 0 } else { load(at(peer)) },
            told: match stream {
                0 if ring.in_call() => Told::InCallback,
                0 => Told::AfterLaunch,
                _ if load::<u8>(at(stream + 8)) != 0 => Told::AtCapture,
                _ => Told::AtCall,
            },
            stream: if stream == 0 { 0 } else { load::<u64>(at(stream)).max(LEGACY_STREAM) },
        }
    };
    if message.told == Told::AtCapture {
        context.note_capture();
    }
    let is_receive = message.operation == RECEIVE;
    if peer == 0 {
        message.peer = ring.next_peer(is_receive);
    }
    message.sequence = context.count(match message.operation {
        SEND | RECEIVE => 1 + 2 * message.peer as usize + usize::from(is_receive),
        _ => 0,
    });
    // SAFETY: the ring and the registers are this thread's.
    let site = if ring.in_call() { 0 } else { unsafe { sites::here(region, ring, arch::caller(), false) } };
    ring.push(&message.record(arch::ticks(), ring.owner(), site));
}

/// # Safety
/// `name` is null or one of NCCL's string constants.
#[inline(always)]
unsafe fn index(name: usize, table: &[(&str, &str)]) -> u8 {
    #[cold]
    unsafe fn find(name: usize, table: &[(&str, &str)]) -> u32 {
        // SAFETY: here and below, as the caller promises.
        let name = unsafe { sys::text(name) }.unwrap_or_default();
        table
            .iter()
            .position(|(known, _)| known.as_bytes() == name)
            .map_or(UNKNOWN.into(), |index| index as u32)
    }
    // SAFETY: as above.
    sites::of_constant(name, || unsafe { find(name, table) }) as u8
}
