//! Hands cubins and samples to the watcher.

use std::collections::HashMap;

use gpuwhy_ring::trace::{Counter, Pc, Place, Sampled, SamplingRegion};

use crate::cupti::sampling::{self, Counts};
use crate::sink::{add_name, count};

/// Beyond this many cubins or functions, they are forgotten and sent again.
const MOST_REMEMBERED: usize = 1 << 16;

pub struct Outlet {
    region: &'static SamplingRegion,
    cubins: HashMap<u64, Place>,
    /// By cubin and symbol.
    functions: HashMap<(u64, u32), u32>,
    reasons: Vec<String>,
}

/// For each of one device's stall reasons, its row in the region.
pub type Rows = HashMap<u32, u8>;

impl Outlet {
    pub fn new(region: &'static SamplingRegion) -> Self {
        Self { region, cubins: HashMap::new(), functions: HashMap::new(), reasons: Vec::new() }
    }

    /// Samples arrive after their module may be gone, so each cubin is copied as it is loaded.
    pub fn cubin(&mut self, hash: u64, cubin: &[u8]) {
        if self.cubins.len() >= MOST_REMEMBERED {
            self.cubins.clear();
        }
        if !self.cubins.get(&hash).is_some_and(|place| self.region.cubins.holds(*place))
            && let Some(place) = self.region.cubins.add(cubin)
        {
            self.cubins.insert(hash, place);
            self.region.ring.push(&Sampled::Cubin { hash, place }.into());
            count(&self.region.trace, Counter::CubinBytes, cubin.len() as u64);
        }
    }

    pub fn rows(&mut self, reasons: Vec<(u32, String)>) -> Rows {
        let trace = &self.region.trace;
        let row = |(index, name): (u32, String)| {
            let row = self.reasons.iter().position(|known| *known == name).or_else(|| {
                let free = trace.report.sampling.reasons.get(self.reasons.len())?;
                free.store(add_name(trace, name.as_bytes()), std::sync::atomic::Ordering::Release);
                self.reasons.push(name);
                Some(self.reasons.len() - 1)
            });
            Some((index, row? as u8))
        };
        reasons.into_iter().filter_map(row).collect()
    }

    pub fn pc(&mut self, pc: &sampling::Pc, rows: &Rows) {
        for part in self.parts(pc, rows) {
            self.send(part);
        }
    }

    /// The entries of the ring that an instruction's samples take.
    pub fn parts<'a>(&mut self, pc: &sampling::Pc<'a>, rows: &'a Rows) -> impl Iterator<Item = Pc> + use<'a> {
        let trace = &self.region.trace;
        if self.functions.len() >= MOST_REMEMBERED {
            self.functions.clear();
        }
        let function = self.functions.entry((pc.cubin, pc.function_index));
        let function = *function.or_insert_with(|| add_name(trace, pc.function.to_bytes()));
        let (cubin, offset, correlation) = (pc.cubin, pc.offset as u32, pc.correlation.unwrap_or(0));
        count(trace, Counter::Pcs, 1);
        pc.stalls.chunks(3).map(move |part| {
            let stall = |at: usize| Some((*rows.get(&part.get(at)?[0])?, part[at][1]));
            Pc {
                cubin,
                function,
                offset,
                correlation,
                stalls: std::array::from_fn(|at| stall(at).unwrap_or_default()),
            }
        })
    }

    pub fn send(&mut self, pc: Pc) {
        self.region.ring.push(&Sampled::Pc(pc).into());
    }

    pub fn counts(&self, counts: Counts) {
        count(&self.region.trace, Counter::Samples, counts.all);
        count(&self.region.trace, Counter::SamplesDropped, counts.dropped);
        count(&self.region.trace, Counter::SamplesUnattributed, counts.unattributed);
    }
}
