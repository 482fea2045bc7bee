//! Each stream's work that is not known to have finished.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use gpuwhy_recording::snapshot::{Site, Work};

use super::graphs::Graph;
use super::handles::Context;
pub use super::handles::Stream;
use super::progress::{Kernels, Meter, Trust, Turn};

/// The driver blocks once about 1,000 launches wait in a stream, so anything this far back has finished.
const DEPTH: usize = 4096;
const STREAMS: usize = 128;
const LINKS: usize = 128;

/// A stream's work up to some time, which is what an event stands for.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub stream: Stream,
    pub time_ns: u64,
}

pub enum Item {
    Work(Work),
    /// With where it was launched.
    Graph(Arc<Graph>, Option<Site>),
    After(Point),
    /// A communicator's number, and the serial of the last collective that the work before this is for.
    Collectives(u32, u64),
}

impl Item {
    /// The marks of collectives are no operations of the stream.
    pub fn is_numbered(&self) -> bool {
        !matches!(self, Self::Collectives(..))
    }

    /// Whether its end proves all that the end of an earlier one does.
    fn covers(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::After(new), Self::After(old)) => new.stream == old.stream && new.time_ns >= old.time_ns,
            (Self::Collectives(new, _), Self::Collectives(old, _)) => new == old,
            _ => false,
        }
    }
}

pub struct Entry {
    pub time_ns: u64,
    pub sequence: u64,
    pub item: Item,
    pub turn: Turn,
}

#[derive(Default)]
pub struct Queue {
    pub id: u32,
    pub context: Context,
    /// The last sequence number that was given out.
    pub enqueued: u64,
    pub entries: VecDeque<Entry>,
    /// Of the entries that fell off the front, those whose end also ends a collective or another stream's work.
    links: VecDeque<Entry>,
    /// When it last waited for its turn with the legacy stream.
    turn_ns: u64,
    pub meter: Meter,
}

impl Queue {
    fn push(&mut self, time_ns: u64, item: Item, kernels: Kernels) {
        if self.entries.len() == DEPTH {
            self.drop_oldest();
        }
        self.enqueued += u64::from(item.is_numbered());
        self.entries.push_back(Entry {
            time_ns,
            sequence: self.enqueued,
            item,
            turn: self.meter.add(kernels),
        });
    }

    fn drop_oldest(&mut self) {
        if let Some(link @ Entry { item: Item::After(_) | Item::Collectives(..), .. }) =
            self.entries.pop_front()
        {
            self.links.retain(|earlier| !link.item.covers(&earlier.item));
            if self.links.len() == LINKS {
                self.links.pop_front();
            }
            self.links.push_back(link);
        }
    }

    /// Takes the oldest, if it was enqueued by then.
    fn pop(&mut self, time_ns: u64) -> Option<Item> {
        let is_due = |entry: &mut Entry| entry.time_ns <= time_ns;
        let entry = self.links.pop_front_if(is_due).or_else(|| self.entries.pop_front_if(is_due))?;
        if entry.turn.may_run_a_kernel() {
            self.meter.wait_returned(entry.turn);
        }
        Some(entry.item)
    }

    fn last_ns(&self) -> Option<u64> {
        self.entries.back().map(|entry| entry.time_ns)
    }
}

#[derive(Default)]
pub struct Queues {
    queues: HashMap<Stream, Queue>,
    last_id: u32,
    /// When a legacy stream last got work, and when another blocking stream did.
    legacy_ns: u64,
    blocking_ns: u64,
    /// What whole contexts have been made to wait for, which holds for their streams that are still to come.
    barriers: VecDeque<(Context, Point)>,
    pub trust: Trust,
    /// When a GPU was last seen to start some work, in whichever stream.
    pub started_ns: u64,
    /// When records were last missed, which holds for streams that are still to come too.
    gap_ns: Option<u64>,
}

impl Queues {
    pub fn all(&self) -> impl Iterator<Item = (&Stream, &Queue)> {
        self.queues.iter()
    }

    pub fn get(&self, stream: Stream) -> Option<&Queue> {
        self.queues.get(&stream)
    }

    /// There can be several for a legacy stream whose context is not known.
    pub fn of(&self, stream: Stream) -> impl Iterator<Item = (&Stream, &Queue)> {
        self.all().filter(move |(other, _)| other.may_be(stream))
    }

    pub fn metered(&mut self, stream: Stream) -> Option<(&mut Queue, &mut Trust)> {
        Some((self.queues.get_mut(&stream)?, &mut self.trust))
    }

    pub fn meters(&mut self) -> impl Iterator<Item = &mut Meter> {
        self.queues.values_mut().map(|queue| &mut queue.meter)
    }

    pub fn miss(&mut self, until_ns: u64) {
        self.gap_ns = Some(until_ns);
        self.meters().for_each(|meter| meter.miss(until_ns));
    }

    pub fn push(&mut self, at: Point, context: Context, item: Item) {
        self.push_work(at, context, item, Kernels::default());
    }

    pub fn push_work(&mut self, at: Point, context: Context, item: Item, kernels: Kernels) {
        if at.stream.is_blocking == Some(true) {
            let latest_ns = if at.stream.is_legacy { &mut self.legacy_ns } else { &mut self.blocking_ns };
            *latest_ns = at.time_ns.max(*latest_ns);
        }
        self.queue(at, context).push(at.time_ns, item, kernels);
    }

    fn queue(&mut self, at: Point, context: Context) -> &mut Queue {
        if self.queues.len() >= STREAMS && !self.queues.contains_key(&at.stream) {
            let stalest = self.all().min_by_key(|(_, queue)| queue.last_ns()).map(|(stream, _)| *stream);
            self.queues.retain(|stream, _| Some(*stream) != stalest);
        }
        let queue = self.queues.entry(at.stream).or_insert_with(|| {
            self.last_id = self.last_id.wrapping_add(1);
            let mut queue = Queue { id: self.last_id, ..Queue::default() };
            self.gap_ns.into_iter().for_each(|gap_ns| queue.meter.miss(gap_ns));
            for (_, point) in self.barriers.iter().filter(|(waiter, _)| waiter.may_contain(context)) {
                queue.push(at.time_ns, Item::After(*point), Kernels::default());
            }
            queue
        });
        queue.context = context;
        queue
    }

    /// Makes all later work of a context wait.
    pub fn hold(&mut self, context: Context, time_ns: u64, awaited: Point) {
        for (stream, queue) in &mut self.queues {
            if context.may_contain(queue.context) && *stream != awaited.stream {
                queue.push(time_ns, Item::After(awaited), Kernels::default());
            }
        }
        self.barriers.retain(|(waiter, point)| {
            !(waiter.may_be(context) && point.stream == awaited.stream && point.time_ns <= awaited.time_ns)
        });
        if self.barriers.len() == LINKS {
            self.barriers.pop_front();
        }
        self.barriers.push_back((context, awaited));
    }

    /// What new work at this point has to wait for unasked: the legacy stream waits for the blocking streams of its
    /// context, and they for it.
    pub fn turns(&self, at: Point, context: Context) -> Vec<Point> {
        let others_ns = if at.stream.is_legacy { self.blocking_ns } else { self.legacy_ns };
        if at.stream.is_blocking != Some(true) || others_ns == 0 {
            return Vec::new();
        }
        let turn_ns = self.queues.get(&at.stream).map_or(0, |queue| queue.turn_ns);
        if others_ns <= turn_ns {
            return Vec::new();
        }
        let is_before = |(stream, queue): &(&Stream, &Queue)| {
            stream.is_blocking == Some(true)
                && stream.is_legacy != at.stream.is_legacy
                && queue.context.may_be(context)
                && queue.last_ns().is_some_and(|last_ns| last_ns > turn_ns)
        };
        self.all().filter(is_before).map(|(stream, _)| Point { stream: *stream, ..at }).collect()
    }

    /// Enqueues the waits of [`Self::turns`].
    pub fn take_turn(&mut self, at: Point, context: Context) {
        // Most jobs have no blocking stream but the legacy one.
        if at.stream.is_blocking == Some(true) && (!at.stream.is_legacy || self.blocking_ns != 0) {
            for point in self.turns(at, context) {
                self.push(at, context, Item::After(point));
            }
            self.queue(at, context).turn_ns = at.time_ns;
        }
    }

    /// A stream that is destroyed still finishes its work.
    pub fn destroy(&mut self, stream: Stream) {
        self.queues.entry(stream).and_modify(|queue| queue.meter.destroy());
        if self.queues.get(&stream).is_some_and(|queue| queue.entries.is_empty()) {
            self.queues.remove(&stream);
        }
    }

    /// Whether the stream has anything unfinished up to that point.
    pub fn is_pending(&self, point: Point) -> bool {
        let oldest = self.queues.get(&point.stream).and_then(|queue| queue.entries.front());
        oldest.is_some_and(|entry| entry.time_ns <= point.time_ns)
    }

    /// Whether one of these points can be reached only after `earlier`.
    pub fn leads_to(&self, mut points: Vec<Point>, earlier: Point) -> bool {
        let mut seen = Vec::new();
        while let Some(point) = points.pop() {
            if point.stream.may_be(earlier.stream) && point.time_ns >= earlier.time_ns {
                return true;
            }
            if !seen.contains(&(point.stream, point.time_ns)) {
                seen.push((point.stream, point.time_ns));
                let entries = self.queues.get(&point.stream).into_iter().flat_map(|queue| &queue.entries);
                let since = entries.rev().take_while(|entry| entry.time_ns >= earlier.time_ns);
                points.extend(since.take(LINKS).filter_map(|entry| match entry.item {
                    Item::After(awaited) if entry.time_ns <= point.time_ns => Some(awaited),
                    _ => None,
                }));
            }
        }
        false
    }

    /// Every stream of a context, up to some time.
    pub fn whole_context(&self, context: Context, time_ns: u64) -> Vec<Point> {
        let queues = self.all().filter(|(_, queue)| context.may_contain(queue.context));
        queues.map(|(stream, _)| Point { stream: *stream, time_ns }).collect()
    }

    pub fn everything(&self) -> Vec<Point> {
        self.whole_context(Context::default(), u64::MAX)
    }

    /// These points have been reached, and so has all that they waited for in other streams. `drained` is told of each
    /// stream whose last work that was.
    pub fn finish(
        &mut self,
        mut points: Vec<Point>,
        mut collectives: impl FnMut(u32, u64),
        mut drained: impl FnMut(Stream, u64),
    ) {
        while let Some(point) = points.pop() {
            for (stream, queue) in self.queues.iter_mut().filter(|(stream, _)| stream.may_be(point.stream)) {
                let had_work = !queue.entries.is_empty();
                while let Some(item) = queue.pop(point.time_ns) {
                    match item {
                        Item::After(earlier) => points.push(earlier),
                        Item::Collectives(communicator, serial) => collectives(communicator, serial),
                        _ => {}
                    }
                }
                if had_work && queue.entries.is_empty() {
                    drained(*stream, point.time_ns);
                }
            }
        }
    }
}
