//! A driver call or a collective, as a recording holds it.

use std::sync::Arc;

pub use gpuwhy_ring::nccl::Told;
pub use gpuwhy_ring::{Op, unpack_dimensions};

use crate::snapshot::Site;

/// The name of a kernel or a driver function. Millions of calls share a few of them.
pub type Name = Arc<str>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// Since the Unix epoch.
    pub start_ns: u64,
    pub duration_ns: u64,
    pub tid: u32,
    pub op: Op,
    pub function: Name,
    /// The vendor's code, to show. [`Self::status`] says what it means.
    pub result: u16,
    pub kernel: Option<Name>,
    /// Its handle, or 0. [`Self::stream_kind`] tells the default streams.
    pub stream: u64,
    /// What these two mean depends on [`Op`].
    pub a: u64,
    pub b: u64,
    pub site: Option<Site>,
    /// For an [`Op::Collective`], whose `function` is its operation.
    pub message: Option<Box<Message>>,
}

/// See [`Collective`](crate::snapshot::Collective) and [`Communicator`](crate::snapshot::Communicator).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub communicator: u64,
    pub rank: u32,
    /// 0 for one that was captured into a graph. Each replay of it has an order.
    pub order: u64,
    pub datatype: Name,
    pub peer: Option<u32>,
    pub replayed: bool,
}

impl Call {
    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.duration_ns)
    }

    /// How much memory it copies, sets or allocates.
    pub fn bytes(&self) -> Option<u64> {
        matches!(self.op, Op::Copy | Op::CopyToHost | Op::Set | Op::Alloc).then_some(self.a)
    }
}

impl Default for Call {
    fn default() -> Self {
        let function = Name::default();
        let (op, kernel) = (Op::Setup, None);
        Self {
            start_ns: 0,
            duration_ns: 0,
            tid: 0,
            op,
            function,
            result: 0,
            kernel,
            stream: 0,
            a: 0,
            b: 0,
            site: None,
            message: None,
        }
    }
}
