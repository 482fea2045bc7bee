//! Each stream's work that is not known to have finished.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use gpuwhy_recording::Name;
use gpuwhy_recording::snapshot::{Backlog, Site, Work, WorkKind};
use gpuwhy_ring::{LEGACY_STREAM, PER_THREAD_STREAM};

use super::graphs::Graph;
use gpuwhy_diagnose::coalesce::coalesce;

/// The driver blocks once about 1,000 launches wait in a stream, so anything this far back has finished.
const DEPTH: usize = 4096;
const STREAMS: usize = 128;
const LINKS: usize = 128;
const DISTINCT_WORK: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream {
    handle: u64,
    /// The default streams' handles mean another stream in each context or thread.
    scope: u64,
}

impl Stream {
    pub fn new(handle: u64, tid: u32, context: u64) -> Self {
        let scope = match handle {
            LEGACY_STREAM => context,
            PER_THREAD_STREAM => tid.into(),
            _ => 0,
        };
        Self { handle, scope }
    }

    pub fn handle(self) -> u64 {
        self.handle
    }

    fn may_be(self, other: Self) -> bool {
        self.handle == other.handle && may_be_equal(self.scope, other.scope)
    }
}

/// 0 stands for a context that is not known.
fn may_be_equal(a: u64, b: u64) -> bool {
    a == b || a == 0 || b == 0
}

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
    /// Whether its end proves all that the end of an earlier one does.
    fn covers(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::After(new), Self::After(old)) => new.stream == old.stream && new.time_ns >= old.time_ns,
            (Self::Collectives(new, _), Self::Collectives(old, _)) => new == old,
            _ => false,
        }
    }
}

#[derive(Default)]
struct Queue {
    context: u64,
    items: VecDeque<(u64, Item)>,
    /// Of the items that fell off the front, those whose end also ends a collective or another stream's work.
    links: VecDeque<(u64, Item)>,
}

impl Queue {
    fn drop_oldest(&mut self) {
        if let Some((time, link @ (Item::After(_) | Item::Collectives(..)))) = self.items.pop_front() {
            self.links.retain(|(_, earlier)| !link.covers(earlier));
            if self.links.len() == LINKS {
                self.links.pop_front();
            }
            self.links.push_back((time, link));
        }
    }

    /// Takes the oldest, if it was enqueued by then.
    fn pop(&mut self, time_ns: u64) -> Option<Item> {
        let is_due = |(time, _): &mut (u64, Item)| *time <= time_ns;
        self.links.pop_front_if(is_due).or_else(|| self.items.pop_front_if(is_due)).map(|(_, item)| item)
    }
}

#[derive(Default)]
pub struct Queues(HashMap<Stream, Queue>);

impl Queues {
    pub fn push(&mut self, at: Point, context: u64, item: Item) {
        if self.0.len() >= STREAMS && !self.0.contains_key(&at.stream) {
            let last_used = |queue: &Queue| queue.items.back().map(|(time, _)| *time);
            let stalest = self.0.iter().min_by_key(|(_, queue)| last_used(queue)).map(|(stream, _)| *stream);
            self.0.retain(|stream, _| Some(*stream) != stalest);
        }
        let queue = self.0.entry(at.stream).or_default();
        if queue.items.len() == DEPTH {
            queue.drop_oldest();
        }
        queue.context = context;
        queue.items.push_back((at.time_ns, item));
    }

    /// Whether the stream has anything unfinished up to that point.
    pub fn is_pending(&self, point: Point) -> bool {
        let oldest = self.0.get(&point.stream).and_then(|queue| queue.items.front());
        oldest.is_some_and(|(time, _)| *time <= point.time_ns)
    }

    /// Every stream of a context, up to some time.
    pub fn whole_context(&self, context: u64, time_ns: u64) -> Vec<Point> {
        let queues = self.0.iter().filter(|(_, queue)| may_be_equal(queue.context, context));
        queues.map(|(stream, _)| Point { stream: *stream, time_ns }).collect()
    }

    /// These points have been reached, and so has all that they waited for in other streams.
    pub fn finish(&mut self, mut points: Vec<Point>, mut collectives: impl FnMut(u32, u64)) {
        while let Some(point) = points.pop() {
            for (_, queue) in self.0.iter_mut().filter(|(stream, _)| stream.may_be(point.stream)) {
                while let Some(item) = queue.pop(point.time_ns) {
                    match item {
                        Item::After(earlier) => points.push(earlier),
                        Item::Collectives(communicator, serial) => collectives(communicator, serial),
                        _ => {}
                    }
                }
            }
        }
    }

    /// All that must finish before these points are reached, and the last serial of each communicator in it.
    pub fn backlog(&self, mut points: Vec<Point>) -> (Backlog, HashMap<u32, u64>) {
        let mut serials: HashMap<u32, u64> = HashMap::default();
        let mut taken: HashMap<Stream, usize> = HashMap::default();
        let mut work = Vec::new();
        let mut length = 0;
        while let Some(point) = points.pop() {
            for (stream, queue) in self.0.iter().filter(|(stream, _)| stream.may_be(point.stream)) {
                let taken = taken.entry(*stream).or_default();
                for (time, item) in queue.items.range(*taken..).take_while(|(time, _)| *time <= point.time_ns)
                {
                    *taken += 1;
                    length += u64::from(!matches!(item, Item::After(_) | Item::Collectives(..)));
                    let node = |kernel, site: &Option<Site>| {
                        (
                            *time,
                            Work {
                                site: site.clone(),
                                ..unsized_work(WorkKind::Graph, kernel, stream.handle)
                            },
                        )
                    };
                    match item {
                        Item::After(earlier) => points.push(*earlier),
                        Item::Work(one) => work.push((*time, one.clone())),
                        Item::Graph(graph, site) if graph.kernels.is_empty() => work.push(node(None, site)),
                        Item::Graph(graph, _) => work.extend(
                            graph.kernels.iter().map(|(kernel, site)| node(Some(kernel.clone()), site)),
                        ),
                        Item::Collectives(communicator, serial) => {
                            let last = serials.entry(*communicator).or_default();
                            *last = (*last).max(*serial);
                        }
                    }
                }
            }
        }
        work.sort_by_key(|(time, work)| (*time, work.stream));
        let distinct =
            coalesce(work, |(_, work)| (work.kind, work.kernel.clone())).into_iter().take(DISTINCT_WORK);
        let work = distinct.map(|(_, same)| Work { count: same.len() as u64, ..same[0].1.clone() }).collect();
        (Backlog { work, length, collectives: Vec::new() }, serials)
    }
}

pub fn unsized_work(kind: WorkKind, kernel: Option<Name>, stream: u64) -> Work {
    Work { kind, kernel, grid: None, block: None, stream, count: 1, site: None }
}
