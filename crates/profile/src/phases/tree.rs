//! One row for each nested path, with what was launched in it.

use foldhash::HashMap;
use gpuwhy_recording::Name;
use serde::{Serialize, Serializer};

use crate::names::{NameId, Names};

/// Deeper phases are listed at this depth. A job that never pops its ranges would have paths without end.
const DEEPEST: u8 = 31;

macro_rules! tally {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// What was launched in a phase, its children included. The arithmetic wraps, so sums can be taken back.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
        pub struct Tally { $($(#[$doc])* pub $field: u64,)* }

        impl Tally {
            pub(crate) fn combine(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
                $(self.$field = operation(self.$field, other.$field);)*
            }
        }
    };
}

tally! {
    launches,
    graph_launches,
    kernels,
    graphs,
    copies,
    copy_bytes,
    /// The sum of the durations of kernels, graphs, copies and sets.
    gpu_ns,
    /// How long the phase's own thread waited for the GPU.
    wait_ns,
}

/// All phases with one path.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Phase {
    pub name: Name,
    /// An index into the same list, which is always smaller than this phase's own.
    pub parent: Option<u32>,
    pub depth: u8,
    pub count: u64,
    pub host_ns: u64,
    #[serde(flatten)]
    pub tally: Tally,
    /// What its processes' GPUs drew while it was open.
    pub energy_joules: Option<f64>,
}

/// In the order in which they first began.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Phases(pub Vec<Phase>);

impl Phases {
    /// "step/forward"
    pub fn path(&self, phase: &Phase) -> String {
        let line = std::iter::successors(Some(phase), |phase| self.0.get(phase.parent? as usize));
        let mut names: Vec<&str> = line.map(|phase| &*phase.name).collect();
        names.reverse();
        names.join("/")
    }
}

/// Each path is made only as it is written, because there can be millions.
impl Serialize for Phases {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct WithPath<'a> {
            path: String,
            #[serde(flatten)]
            phase: &'a Phase,
        }
        serializer.collect_seq(self.0.iter().map(|phase| WithPath { path: self.path(phase), phase }))
    }
}

/// Finds the row of a path. All processes share one.
#[derive(Default)]
pub struct Tree {
    pub rows: Vec<Phase>,
    index: HashMap<(Option<u32>, NameId), u32>,
}

impl Tree {
    pub fn row(&mut self, parent: Option<u32>, name: NameId, names: &Names) -> u32 {
        let (parent, depth) = match parent.map(|at| &self.rows[at as usize]) {
            None => (None, 0),
            Some(row) if row.depth == DEEPEST => (row.parent, DEEPEST),
            Some(row) => (parent, row.depth + 1),
        };
        *self.index.entry((parent, name)).or_insert_with(|| {
            let name = names.get(name).clone();
            self.rows.push(Phase {
                name,
                parent,
                depth,
                count: 0,
                host_ns: 0,
                tally: Tally::default(),
                energy_joules: None,
            });
            self.rows.len() as u32 - 1
        })
    }
}
