//! Numbers the names of a recording, so that rows are grouped without hashing their text.

use std::sync::Arc;

use foldhash::HashMap;
use gpuwhy_recording::{Name, Span, SpanKind};

pub type NameId = u32;

/// More than a segment defines.
const MOST_ADDRESSES: usize = 1 << 15;

#[derive(Default)]
pub struct Names {
    list: Vec<Name>,
    by_text: HashMap<Name, NameId>,
    /// A segment's rows share one allocation for each name. It is held here, so its address is not reused.
    by_address: HashMap<usize, (NameId, Name)>,
}

impl Names {
    /// Ids count up from 0.
    pub fn id(&mut self, name: &Name) -> NameId {
        let address = Arc::as_ptr(name).addr();
        if let Some((id, _)) = self.by_address.get(&address) {
            return *id;
        }
        if self.by_address.len() >= MOST_ADDRESSES {
            self.by_address.clear();
        }
        let id = self.id_of_text(name);
        self.by_address.insert(address, (id, name.clone()));
        id
    }

    pub fn id_of_text(&mut self, text: &str) -> NameId {
        self.by_text.get(text).copied().unwrap_or_else(|| {
            let (id, name) = (self.list.len() as NameId, Name::from(text));
            self.list.push(name.clone());
            self.by_text.insert(name, id);
            id
        })
    }

    pub fn id_or(&mut self, name: Option<&Name>, unnamed: &str) -> NameId {
        match name {
            Some(name) => self.id(name),
            None => self.id_of_text(unnamed),
        }
    }

    pub fn of_span(&mut self, span: &Span) -> NameId {
        self.id_or(span.name.as_ref(), unnamed(span.kind))
    }

    pub fn get(&self, id: NameId) -> &Name {
        &self.list[id as usize]
    }
}

/// What a span without a name is called.
pub fn unnamed(kind: SpanKind) -> &'static str {
    match kind {
        SpanKind::Kernel => "unnamed kernel",
        SpanKind::Copy => "Memcpy",
        SpanKind::Set => "Memset",
        SpanKind::Graph => "CUDA graph",
        SpanKind::Phase => "unnamed phase",
        SpanKind::Runtime => "runtime call",
        SpanKind::Driver => "driver call",
        SpanKind::Synchronization => "synchronization",
        SpanKind::Memory => "memory",
        SpanKind::Overhead => "overhead",
    }
}

pub fn without_numbers(name: &str) -> String {
    let mut pattern = String::with_capacity(name.len());
    for c in name.chars() {
        match c {
            '0'..='9' if pattern.ends_with('#') => {}
            '0'..='9' => pattern.push('#'),
            _ => pattern.push(c),
        }
    }
    pattern
}
