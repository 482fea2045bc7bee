//! Writes the packets of a trace, and interns their text.

use std::io::{self, Write};

use foldhash::HashMap;
use gpuwhy_recording::{Name, unpack_dimensions};

use super::messages::*;
use crate::names::{NameId, Names};
use crate::symbols;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Text {
    Plain(NameId),
    /// A kernel's short name.
    Label(NameId),
    Signature(NameId),
    /// A packed grid or block.
    Dimensions(u64),
}

#[derive(Clone, Copy)]
pub enum Value {
    Number(u64),
    Text(Text),
}

pub struct Slice<'a> {
    pub category: &'static str,
    pub name: Text,
    pub arguments: &'a [(&'static str, Value)],
    /// Slices with the same id are joined by arrows, in the order of their starts.
    pub flow: Option<u64>,
}

/// Each has its own ids.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Table {
    Categories,
    Names,
    Keys,
    Values,
}

pub struct Writer<W> {
    out: W,
    names: Names,
    iids: [HashMap<Text, u64>; 4],
    /// What the next packet must define.
    interned: Option<InternedData>,
    has_begun: bool,
    tracks: u64,
    buffer: Vec<u8>,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        let (names, iids, buffer) = Default::default();
        Self { out, names, iids, interned: None, has_begun: false, tracks: 0, buffer }
    }

    pub fn name(&mut self, name: Option<&Name>, unnamed: &str) -> NameId {
        self.names.id_or(name, unnamed)
    }

    /// Gives the track an id, and returns it.
    pub fn track(&mut self, track: TrackDescriptor) -> io::Result<u64> {
        self.tracks += 1;
        let track_descriptor = Some(TrackDescriptor { uuid: self.tracks, ..track });
        self.packet(TracePacket { track_descriptor, ..TracePacket::default() })?;
        Ok(self.tracks)
    }

    pub fn begin(&mut self, track_uuid: u64, ns: u64, slice: &Slice) -> io::Result<()> {
        let annotation = |&(key, value): &(&str, Value)| {
            let (uint_value, string_value_iid) = match value {
                Value::Number(number) => (Some(number), None),
                Value::Text(text) => (None, Some(self.iid(Table::Values, text))),
            };
            DebugAnnotation { name_iid: self.word(Table::Keys, key), uint_value, string_value_iid }
        };
        let event = TrackEvent {
            debug_annotations: slice.arguments.iter().map(annotation).collect(),
            category_iid: Some(self.word(Table::Categories, slice.category)),
            r#type: SLICE_BEGIN,
            name_iid: Some(self.iid(Table::Names, slice.name)),
            track_uuid,
            double_counter_value: None,
            flow_id: slice.flow,
        };
        self.event(ns, event)
    }

    pub fn end(&mut self, track_uuid: u64, ns: u64) -> io::Result<()> {
        self.event(ns, TrackEvent { r#type: SLICE_END, track_uuid, ..TrackEvent::default() })
    }

    pub fn counter(&mut self, track_uuid: u64, ns: u64, value: f64) -> io::Result<()> {
        let double_counter_value = Some(value);
        self.event(
            ns,
            TrackEvent { r#type: COUNTER, track_uuid, double_counter_value, ..TrackEvent::default() },
        )
    }

    fn event(&mut self, ns: u64, event: TrackEvent) -> io::Result<()> {
        let interned_data = self.interned.take();
        let sequence_flags = if event.r#type == SLICE_BEGIN { NEEDS_STATE } else { 0 };
        let (timestamp, track_event) = (Some(ns), Some(event));
        self.packet(TracePacket {
            timestamp,
            track_event,
            interned_data,
            sequence_flags,
            ..TracePacket::default()
        })
    }

    /// A trace is a message with a repeated first field, so it can be written a packet at a time.
    fn packet(&mut self, mut packet: TracePacket) -> io::Result<()> {
        packet.trusted_packet_sequence_id = 1;
        if !std::mem::replace(&mut self.has_begun, true) {
            packet.sequence_flags |= STATE_CLEARED;
        }
        self.buffer.clear();
        prost::encoding::message::encode(1, &packet, &mut self.buffer);
        self.out.write_all(&self.buffer)
    }

    fn word(&mut self, table: Table, word: &str) -> u64 {
        let name = self.names.id_of_text(word);
        self.iid(table, Text::Plain(name))
    }

    fn iid(&mut self, table: Table, text: Text) -> u64 {
        let iid = self.iids[table as usize].len() as u64 + 1;
        *self.iids[table as usize].entry(text).or_insert_with(|| {
            let text = match text {
                Text::Plain(name) => self.names.get(name).to_string(),
                Text::Label(name) => symbols::label(self.names.get(name)),
                Text::Signature(name) => symbols::signature(self.names.get(name)),
                Text::Dimensions(packed) => format!("{:?}", unpack_dimensions(packed)),
            };
            let data = self.interned.get_or_insert_default();
            let list = match table {
                Table::Categories => &mut data.event_categories,
                Table::Names => &mut data.event_names,
                Table::Keys => &mut data.debug_annotation_names,
                Table::Values => &mut data.debug_annotation_string_values,
            };
            list.push(Interned { iid, text });
            iid
        })
    }
}
