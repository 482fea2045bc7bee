//! Packs calls and spans. A job repeats a few shapes of them, and only their times differ.

use foldhash::HashMap;
use gpuwhy_ring::Op;
use serde::{Deserialize, Serialize};

use super::sites;
use crate::{Call, Message, Name, Origin, Span, SpanKind};

type Shape = [u64; 8];

/// `names` and `shapes` extend the segment's lists. Each column has one value for each row.
#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    names: Vec<Name>,
    shapes: Vec<Shape>,
    rows: Vec<u32>,
    durations: Vec<u64>,
    /// Each value is the difference from the one before it, or from 0.
    rising: Vec<Vec<i64>>,
}

/// What format 2 adds to a table of calls. A call's site is in its shape, above the operation.
#[derive(Default, Serialize, Deserialize)]
pub struct Details {
    sites: sites::Additions,
    messages: Vec<StoredMessage>,
}

#[derive(Serialize, Deserialize)]
struct StoredMessage {
    /// The difference from the row of the message before it.
    row: usize,
    communicator: u64,
    rank: u32,
    datatype: u64,
    peer: Option<u32>,
    replayed: bool,
    order: u64,
}

/// The names and shapes that a segment has defined so far, by their indices.
#[derive(Default)]
pub struct Writer {
    names: HashMap<Name, u64>,
    shapes: HashMap<Shape, u32>,
    sites: sites::Writer,
    /// The names of the rows at hand, by their addresses. Hashing a kernel's whole name is slow.
    at_hand: HashMap<usize, u64>,
}

fn differences(values: impl Iterator<Item = u64>) -> Vec<i64> {
    values.scan(0, |last, value| Some(value.wrapping_sub(std::mem::replace(last, value)) as i64)).collect()
}

impl Writer {
    pub fn entries(&self) -> usize {
        self.names.len() + self.shapes.len().max(self.sites.entries())
    }

    /// One more than its index, or 0.
    fn name(&mut self, table: &mut Table, name: Option<&Name>) -> u64 {
        let Some(name) = name else { return 0 };
        *self.at_hand.entry(name.as_ptr() as usize).or_insert_with(|| {
            let next = self.names.len() as u64 + 1;
            let number = *self.names.entry(name.clone()).or_insert(next);
            table.names.extend((number == next).then(|| name.clone()));
            number
        })
    }

    fn row(&mut self, table: &mut Table, shape: Shape, duration: u64) {
        let next = self.shapes.len() as u32;
        let index = *self.shapes.entry(shape).or_insert(next);
        table.shapes.extend((index == next).then_some(shape));
        table.rows.push(index);
        table.durations.push(duration);
    }

    pub fn calls(&mut self, calls: &[Call]) -> (Table, Details) {
        self.at_hand.clear();
        let mut table =
            Table { rising: vec![differences(calls.iter().map(|call| call.start_ns))], ..Table::default() };
        let (mut details, mut last_row) = (Details::default(), 0);
        for (row, call) in calls.iter().enumerate() {
            if let Some(Message { communicator, rank, order, ref datatype, peer, replayed }) =
                call.message.as_deref().cloned()
            {
                let (row, datatype) =
                    (row - std::mem::replace(&mut last_row, row), self.name(&mut table, Some(datatype)));
                details.messages.push(StoredMessage {
                    row,
                    communicator,
                    rank,
                    datatype,
                    peer,
                    replayed,
                    order,
                });
            }
            let [function, kernel] =
                [Some(&call.function), call.kernel.as_ref()].map(|name| self.name(&mut table, name));
            let shape = [
                call.op as u64 | self.sites.number(&mut details.sites, call.site.as_ref()) << 8,
                call.tid.into(),
                kernel,
                function,
                call.result.into(),
                call.stream,
                call.a,
                call.b,
            ];
            self.row(&mut table, shape, call.duration_ns);
        }
        (table, details)
    }

    pub fn spans(&mut self, spans: &[Span]) -> Table {
        self.at_hand.clear();
        let columns: [fn(&Span) -> u64; 3] = [
            |span| span.start_ns,
            |span| span.origin.map_or(span.start_ns, |origin| origin.ns),
            |span| span.correlation.into(),
        ];
        let mut table = Table {
            rising: columns.map(|column| differences(spans.iter().map(column))).into(),
            ..Table::default()
        };
        for span in spans {
            let (tid, name) =
                (span.origin.map_or(0, |origin| origin.tid), self.name(&mut table, span.name.as_ref()));
            let shape = [
                span.kind as u64,
                tid.into(),
                name,
                span.in_graph.into(),
                span.device.into(),
                span.stream.into(),
                span.a,
                span.b,
            ];
            self.row(&mut table, shape, span.duration_ns);
        }
        table
    }
}

/// Gives `None` for a table that makes no sense.
#[derive(Default)]
pub struct Reader {
    names: Vec<Name>,
    shapes: Vec<Shape>,
    sites: sites::Reader,
}

impl Reader {
    fn name(&self, number: u64) -> Option<Option<Name>> {
        number.checked_sub(1).map_or(Some(None), |index| self.names.get(index as usize).cloned().map(Some))
    }

    fn rows<T, const N: usize>(
        &mut self,
        table: Table,
        row: impl Fn(&mut Self, Shape, u64, [u64; N]) -> Option<T>,
    ) -> Option<Vec<T>> {
        self.names.extend(table.names);
        self.shapes.extend(table.shapes);
        let mut values = [0u64; N];
        let each = |(at, shape): (usize, &u32)| {
            for (column, value) in values.iter_mut().enumerate() {
                *value = value.wrapping_add_signed(*table.rising.get(column)?.get(at)?);
            }
            let shape = *self.shapes.get(*shape as usize)?;
            row(self, shape, *table.durations.get(at)?, values)
        };
        table.rows.iter().enumerate().map(each).collect()
    }

    pub fn calls(&mut self, table: Table, details: Details) -> Option<Vec<Call>> {
        self.sites.add(details.sites)?;
        let mut calls = self.rows(
            table,
            |reader, [op, tid, kernel, function, result, stream, a, b], duration_ns, [start_ns]| {
                let site = reader.sites.site(op >> 8)?;
                let (op, function, kernel) =
                    (Op::from_code(op as u8)?, reader.name(function)??, reader.name(kernel)?);
                Some(Call {
                    start_ns,
                    duration_ns,
                    tid: tid as u32,
                    op,
                    function,
                    result: result as u16,
                    kernel,
                    stream,
                    a,
                    b,
                    site,
                    message: None,
                })
            },
        )?;
        let mut at = 0usize;
        for StoredMessage { row, communicator, rank, datatype, peer, replayed, order } in details.messages {
            at = at.checked_add(row)?;
            let message =
                Message { communicator, rank, order, datatype: self.name(datatype)??, peer, replayed };
            calls.get_mut(at)?.message = Some(message.into());
        }
        Some(calls)
    }

    pub fn spans(&mut self, table: Table) -> Option<Vec<Span>> {
        self.rows(
            table,
            |reader,
             [kind, tid, name, in_graph, device, stream, a, b],
             duration_ns,
             [start_ns, ns, correlation]| {
                Some(Span {
                    kind: SpanKind::from_code(kind as u8)?,
                    start_ns,
                    duration_ns,
                    name: reader.name(name)?,
                    origin: (tid != 0).then_some(Origin { tid: tid as u32, ns }),
                    in_graph: in_graph != 0,
                    device: device as u32,
                    stream: stream as u32,
                    correlation: correlation as u32,
                    a,
                    b,
                })
            },
        )
    }
}
