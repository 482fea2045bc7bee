//! Reads what NCCL has told the black box.

use std::sync::atomic::Ordering::Acquire;

use gpuwhy_recording::snapshot::{Communicator, Joining, WaitKind};
use gpuwhy_recording::{Call, Message, Name};
use gpuwhy_ring::nccl::{self, CALLS, DATATYPES, Deed, Facts, Inside, JOINS, MAX_COMMUNICATORS, OPERATIONS};
use gpuwhy_ring::{Op, Record};
use gpuwhy_track::Tracker;

use super::clock::Clock;
use super::memory::Memory;
use super::names::NameCache;

pub struct Nccl {
    changes: u32,
    seen: Vec<Facts>,
    operations: Vec<Name>,
    datatypes: Vec<Name>,
}

impl Default for Nccl {
    fn default() -> Self {
        let names = |table: &[(&str, &str)]| {
            (0..=usize::from(nccl::UNKNOWN))
                .map(|code| table.get(code).map_or("unknown", |(_, name)| name).into())
                .collect()
        };
        Self { changes: 0, seen: Vec::new(), operations: names(&OPERATIONS), datatypes: names(&DATATYPES) }
    }
}

impl Nccl {
    /// Tells the tracker of the communicators that have changed, and gives whether any has.
    pub fn follow(
        &mut self,
        memory: &Memory,
        names: &mut NameCache,
        clock: &Clock,
        tracker: &mut Tracker,
    ) -> bool {
        let changes = memory.header().communicator_changes.load(Acquire);
        if std::mem::replace(&mut self.changes, changes) == changes {
            return false;
        }
        self.seen.resize(MAX_COMMUNICATORS, Facts::default());
        for (entry, seen) in memory.header().communicators.iter().zip(&mut self.seen) {
            let Some(facts) = entry.get().filter(|facts| facts != seen) else { continue };
            // Its entry was taken again before its end was seen.
            let replaced = (seen.number != 0 && seen.number != facts.number && !seen.is_destroyed)
                .then_some(Facts { is_destroyed: true, ..*seen });
            for Facts {
                number,
                id,
                size,
                rank,
                name,
                created_ticks,
                is_destroyed,
                is_miscounted,
                is_captured,
            } in replaced.into_iter().chain([facts])
            {
                let (size, name) = (
                    (size > 0).then_some(size),
                    names.get(memory.names(), name).map(|name| name.to_string()),
                );
                let facts = Communicator {
                    id,
                    size,
                    rank,
                    name,
                    destroyed: is_destroyed,
                    miscounted: is_miscounted,
                    ..Communicator::default()
                };
                tracker.communicator(number, facts, clock.unix_ns(created_ticks));
                if is_captured {
                    tracker.captured(number);
                }
            }
            *seen = facts;
        }
        true
    }

    /// The tracker completes its message, and the caller its thread.
    pub fn call(&self, record: &Record, told: &nccl::Message, clock: &Clock) -> Call {
        let message = Message {
            datatype: self.datatypes[usize::from(told.datatype)].clone(),
            peer: told.has_peer().then_some(told.peer),
            ..Message::default()
        };
        Call {
            start_ns: clock.unix_ns(record.start),
            op: Op::Collective,
            function: self.operations[usize::from(told.operation)].clone(),
            stream: told.stream,
            a: told.count,
            message: Some(message.into()),
            ..Call::default()
        }
    }
}

/// The function that a thread is inside, and what it does.
pub fn open_call(inside: Inside) -> Option<(&'static str, WaitKind)> {
    let row = |call: u8| CALLS.get(usize::from(call).checked_sub(1)?).copied();
    let (name, deed) = row(inside.call).filter(|_| inside.is_open)?;
    let deed = row(inside.previous).filter(|_| deed == Deed::EndGroup).map_or(deed, |(_, before)| before);
    let kind = match deed {
        Deed::Enqueue | Deed::EndGroup => WaitKind::Collective,
        Deed::Create => WaitKind::Creating,
        Deed::Destroy => WaitKind::Destroying,
    };
    Some((name, kind))
}

/// The communicator that a process waits to create. One whose threads join as several ranks has no one answer.
pub fn joining(memory: &Memory) -> Option<Joining> {
    let joins = |inside| open_call(inside).is_some_and(|(name, _)| name.starts_with(JOINS));
    let mut rings = memory.rings().map(|(_, ring)| ring).filter(|ring| joins(ring.inside_nccl()));
    let word = rings.next().filter(|_| rings.next().is_none())?.called_communicator();
    let (size, rank) = ((word >> 32) as u32, word as u32);
    (rank < size).then_some(Joining { size, rank: Some(rank) })
}
