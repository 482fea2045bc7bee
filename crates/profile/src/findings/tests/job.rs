//! A simulated training loop, with every problem that can be planted in it and the fix for each.

use gpuwhy_recording::Op;

use super::machine::{MAIN, Machine, Rank, SIDE};
use crate::findings::Finding;

pub const UPLOAD: u32 = 11;
pub const FORWARD: u32 = 12;
pub const MASK: u32 = 13;
pub const BACKWARD: u32 = 14;
pub const OPTIMIZER: u32 = 15;
pub const ITEM: u32 = 16;
pub const EMPTY_CACHE: u32 = 17;
pub const COMPILED: u32 = 18;

/// Times are in microseconds.
#[derive(Clone, Debug)]
pub struct Job {
    pub steps: u32,
    pub ranks: u32,
    pub has_phases: bool,
    /// In each of the two passes.
    pub kernels: u32,
    pub kernel: f64,
    /// Before each launch.
    pub python: f64,
    pub batch_bytes: u64,
    pub loader: f64,
    pub is_pageable: bool,
    pub has_mask: bool,
    pub has_item: bool,
    pub has_graphs: bool,
    /// What a free and an allocation take in each step.
    pub churn: f64,
    /// In every seventh step.
    pub compile: f64,
    /// How much longer the forward pass's kernels are by the last step, as a share.
    pub growth: f64,
    /// What rank 1 has more than the others: time in the loader, and a share of each kernel's.
    pub late: f64,
    pub weak: f64,
}

pub const HEALTHY: Job = Job {
    steps: 40,
    ranks: 1,
    has_phases: false,
    kernels: 40,
    kernel: 120.0,
    python: 25.0,
    batch_bytes: 1 << 20,
    loader: 0.0,
    is_pageable: false,
    has_mask: false,
    has_item: false,
    has_graphs: false,
    churn: 0.0,
    compile: 0.0,
    growth: 0.0,
    late: 0.0,
    weak: 0.0,
};

impl Job {
    /// With the time at which each step had ended, in nanoseconds.
    pub fn run(&self) -> (Machine, Vec<f64>) {
        let mut machine = Machine::new(self.ranks);
        machine.each(|_, rank| set_up(rank));
        let ends = (0..self.steps).map(|step| self.step(&mut machine, step)).collect();
        machine.each(|_, rank| rank.at(30).wait());
        (machine, ends)
    }

    fn step(&self, machine: &mut Machine, step: u32) -> f64 {
        let starts: Vec<f64> = machine.0.iter().map(|rank| rank.now).collect();
        let kernel = |number| self.kernel * if number == 1 { 1.0 + self.weak } else { 1.0 };
        machine.each(|number, rank| {
            rank.at(UPLOAD).think(50.0 + self.loader + if number == 1 { self.late } else { 0.0 });
            if self.is_pageable {
                rank.upload_pageable(self.batch_bytes)
            } else {
                rank.upload_pinned(self.batch_bytes)
            }
            if step == 0 || self.compile > 0.0 && step % 7 == 6 {
                rank.at(COMPILED).think(if step == 0 { 2e6 } else { self.compile });
                rank.call(Op::ModuleLoad, "cuModuleLoadData", 0, 0.0, 300.0);
            }
            rank.at(COMPILED).think(self.python).kernel("embed", 5.0);
            if self.churn > 0.0 {
                rank.at(FORWARD).call(Op::Alloc, "cuMemAlloc", 0, 0.0, self.churn).a = 1 << 30;
            }
            let grown = 1.0 + self.growth * f64::from(step) / f64::from(self.steps);
            self.pass(rank.at(FORWARD), self.kernels, kernel(number) * grown);
            if self.has_mask {
                rank.at(MASK).think(20.0).item();
            }
        });
        // Gradients are summed bucket by bucket, beside the rest of the backward pass.
        let buckets = if self.ranks > 1 { 4 } else { 1 };
        for _ in 0..buckets {
            machine.each(|number, rank| {
                rank.tid = 2;
                self.pass(rank.at(BACKWARD), self.kernels / buckets, kernel(number));
            });
            if self.ranks > 1 {
                machine.all_reduce(150.0);
            }
        }
        machine.each(|number, rank| {
            rank.tid = 1;
            rank.order(SIDE, MAIN);
            rank.at(OPTIMIZER).think(100.0).kernel("adam", 30.0);
            if self.has_item {
                rank.at(ITEM).think(20.0).item();
            }
            if self.churn > 0.0 {
                let drained = rank.drained();
                rank.at(EMPTY_CACHE).call(Op::Free, "cuMemFree", 0, drained, self.churn);
            }
            if self.has_phases {
                rank.step_since(starts[number as usize]);
            }
        });
        if step == 0 {
            // The first collective connects the ranks, and holds up their hosts.
            let met = machine.0.iter().map(Rank::drained).fold(0.0, f64::max);
            machine.each(|_, rank| rank.now = met);
        }
        1e3 * machine.0[0].drained()
    }

    fn pass(&self, rank: &mut Rank, kernels: u32, us: f64) {
        let all = (0..kernels as usize).map(|kernel| [("gemm", 1.6), ("gelu", 0.4)][kernel % 2]);
        if self.has_graphs {
            return rank.think(self.python).graph(all.map(|(_, share)| share * us + 0.7).sum());
        }
        for (name, share) in all {
            rank.think(self.python).kernel(name, share * us);
        }
    }

    /// The job after doing what the finding says, at the lines that it names and no others.
    pub fn fixed(&self, finding: &Finding) -> Self {
        let names =
            |line: u32| finding.at.iter().chain(&finding.also_at).any(|at| *at == format!("train.py:{line}"));
        let mut job = self.clone();
        match finding.kind {
            "straggler" => (job.late, job.weak) = (0.0, 0.0),
            "slowdown" if names(FORWARD) => job.growth = 0.0,
            "starved" if names(UPLOAD) => job.loader = 0.0,
            "launch-bound" => job.has_graphs = true,
            "compile" if names(COMPILED) => job.compile = 0.0,
            _ => {}
        }
        // A finding can name another kind's lines that must be fixed with it.
        job.is_pageable &= !names(UPLOAD) || matches!(finding.kind, "starved" | "straggler");
        job.has_mask &= !names(MASK);
        job.has_item &= !names(ITEM);
        job.churn = if names(EMPTY_CACHE) { 0.0 } else { job.churn };
        job
    }

    /// In nanoseconds, for the last so many steps.
    pub fn time_of(&self, steps: u64) -> f64 {
        let (_, ends) = self.run();
        ends[ends.len() - 1] - ends[ends.len() - 1 - steps as usize]
    }
}

/// Loading a model is all that a finding looks for, and none of it is a finding.
fn set_up(rank: &mut Rank) {
    for _ in 0..30 {
        rank.at(3).think(8000.0).call(Op::Alloc, "cuMemAlloc", 0, 0.0, 500.0).a = 2 << 20;
        rank.upload_pageable(1 << 19);
    }
    rank.think(5e6);
}
