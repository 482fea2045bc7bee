//! A driver call, as a recording holds it.

use std::sync::Arc;

use gpuwhy_ring::Op;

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
    /// The `CUresult`.
    pub result: u16,
    pub kernel: Option<Name>,
    pub stream: u64,
    /// What these two mean depends on [`Op`].
    pub a: u64,
    pub b: u64,
}

impl Call {
    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.duration_ns)
    }
}

impl Default for Call {
    fn default() -> Self {
        let function = Name::default();
        let (op, kernel) = (Op::Setup, None);
        Self { start_ns: 0, duration_ns: 0, tid: 0, op, function, result: 0, kernel, stream: 0, a: 0, b: 0 }
    }
}
