//! The nodes of the wait-for graph, and what a builder says of one.

use gpuwhy_recording::snapshot::StreamPoint;

use super::solver::Outlook;
use crate::job::{ProcessId, ThreadId};

/// Ranks and collectives are known by their places in [`super::ranks::Ranks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// It goes on.
    Thread(ThreadId),
    /// Any of its threads does something for the job.
    Process(ProcessId),
    /// Any of its threads runs Python code.
    Python(ProcessId),
    /// One of the things that a thread sleeps on becomes ready.
    Resource(ThreadId, usize),
    /// A stream gets to a point, as far as that depends on the host.
    Stream(ProcessId, StreamPoint),
    /// A host callback that is queued gets to run.
    Callback(ProcessId),
    /// A rank's host gets to its next collective.
    Rank(usize),
    /// A rank's GPU gets past the collectives at which it stands.
    Gpu(usize),
    Collective(usize),
    /// The ranks that wait for no other come: a wait in Gloo or in a kernel does not say for whom.
    Peers,
    /// A wait times out, or something that cannot be seen ends it.
    Timer,
}

pub enum Edges {
    Root(Outlook),
    All(Vec<Node>),
    Any(Vec<Node>),
}

impl Edges {
    pub fn all_or(nodes: Vec<Node>, otherwise: Outlook) -> Self {
        if nodes.is_empty() { Self::Root(otherwise) } else { Self::All(nodes) }
    }

    pub fn any_or(nodes: Vec<Node>, otherwise: Outlook) -> Self {
        if nodes.is_empty() { Self::Root(otherwise) } else { Self::Any(nodes) }
    }
}
