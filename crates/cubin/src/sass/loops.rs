//! Finds the loop around an instruction, and tells a loop that waits from one that works.
//!
//! A loop waits when it reads one address again and again, and does next to nothing else.

use std::ops::RangeInclusive;

use gpuwhy_recording::snapshot::{GpuSpin, SpinOn};

use super::instruction::{AtomicKind, Family, Instruction, Op, Register};
use super::{Code, Found, Repeats, Wait};

/// In instructions. A poll with a timeout and a message takes about a hundred.
const LONGEST_LOOP: usize = 192;
/// A plain load is a poll only in a loop that is too short to do much else.
const LONGEST_PLAIN_POLL: usize = 24;
/// The loop in which an mbarrier is tested again, without a timeout.
const LONGEST_RETRY: usize = 8;
/// A poll may record an abort or a timeout.
const MOST_STORES: usize = 2;
const MOST_NESTED: usize = 4;
/// How far before its loop the arrival at a grid barrier is looked for.
const SIGNAL_REACH: usize = 48;

/// The innermost loop around `at` that waits.
pub fn wait_around(code: Code<'_>, at: usize) -> Option<Found> {
    let ends = at..code.len().min(at + LONGEST_LOOP);
    let spans = ends.filter_map(|end| Some(code.target(end)?..=end));
    let mut spans: Vec<_> =
        spans.filter(|s| *s.start() <= at && s.end() - s.start() < LONGEST_LOOP).collect();
    spans.sort_by_key(|span| span.end() - span.start());
    let loops = spans.into_iter().take(MOST_NESTED).map(|span| Loop::within(code, span));
    loops.filter(|found| found.body.iter().any(|&(index, _)| index == at)).find_map(|found| found.wait())
}

struct Loop<'a> {
    code: Code<'a>,
    /// In the order of addresses.
    body: Vec<(usize, Instruction)>,
}

impl<'a> Loop<'a> {
    /// What lies on a path from the span's first instruction to the backward branch that ends it. The
    /// compiler also branches backwards to return from code that it moved out of line, which gives no path.
    fn within(code: Code<'a>, span: RangeInclusive<usize>) -> Self {
        let (first, last) = (*span.start(), *span.end());
        let inside =
            |at: usize| code.successors(at).filter(|next| span.contains(next)).map(|next| next - first);
        let mut reached = vec![false; last - first + 1];
        let mut pending = vec![0];
        while let Some(at) = pending.pop() {
            if !std::mem::replace(&mut reached[at], true) {
                pending.extend(inside(first + at));
            }
        }
        let mut returns = vec![false; reached.len()];
        returns[last - first] = true;
        // Each pass follows one more level of inner loops.
        for at in (0..MOST_NESTED).flat_map(|_| (0..last - first).rev()) {
            returns[at] = returns[at] || inside(first + at).any(|next| returns[next]);
        }
        let body = span.clone().filter(|at| reached[at - first] && returns[at - first]);
        Self { code, body: body.filter_map(|at| Some((at, code.get(at)?))).collect() }
    }

    fn count(&self, wanted: impl Fn(Op) -> bool) -> usize {
        self.body.iter().filter(|(_, instruction)| wanted(instruction.op())).count()
    }

    /// The first instruction of a kind whose address is the same in every round.
    fn poll(&self, wanted: impl Fn(Op) -> bool) -> Option<usize> {
        let is_poll = |position: usize, instruction: Instruction| {
            let [lane, uniform] = instruction.address();
            // An update built from compare-and-swap compares with what it last read; a lock does not.
            let swaps = matches!(instruction.op(), Op::Atomic { kind: AtomicKind::CompareAndSwap, .. });
            let compared = instruction.register(32).filter(|_| swaps);
            wanted(instruction.op()) && !self.varies(position, [lane, uniform, compared])
        };
        self.body.iter().enumerate().find(|&(position, &(_, i))| is_poll(position, i)).map(|(_, &(at, _))| at)
    }

    /// Whether registers, as read at a position in the body, depend on the round before.
    fn varies(&self, position: usize, registers: [Option<Register>; 3]) -> bool {
        let mut needed: Vec<Register> = registers.into_iter().flatten().collect();
        let flows =
            |body: &'_ [(usize, Instruction)]| body.iter().filter_map(|(_, i)| i.flow()).collect::<Vec<_>>();
        let trace = |needed: &mut Vec<Register>, body| {
            for (written, sources) in flows(body).into_iter().rev() {
                if needed.contains(&written) {
                    needed.retain(|&register| register != written);
                    needed.extend(sources.into_iter().flatten());
                }
            }
        };
        trace(&mut needed, &self.body[..position]);
        // A register that is set afresh in each round is traced back to ones that the loop leaves alone.
        trace(&mut needed, &self.body);
        let reloaded = registers[2].is_some() && self.feeds_itself(position, registers[2]);
        reloaded || flows(&self.body).iter().any(|(written, _)| needed.contains(written))
    }

    /// Whether a compare-and-swap compares with something that the loop has read from memory.
    fn feeds_itself(&self, position: usize, mut compared: Option<Register>) -> bool {
        let earlier = self.body[..position].iter().rev().chain(self.body[position..].iter().rev());
        for (_, instruction) in earlier {
            if let Some((written, sources)) = instruction.flow()
                && Some(written) == compared
            {
                if instruction.op() != Op::Other {
                    return true;
                }
                compared = sources.into_iter().flatten().next();
            }
        }
        false
    }

    fn wait(&self) -> Option<Found> {
        let (head, branch) = (self.body.first()?.0, self.body.last()?.0);
        let found = |at, wait| {
            let entry = (wait == Wait::Mbarrier).then(|| Some((self.code.branch_to(head)?, head))).flatten();
            Some(Found { at, wait, repeats: Some(Repeats { poll: at, branch, entry }) })
        };
        let spin = |at, on| {
            let signals_first = on == SpinOn::GlobalFlag && self.signals_first(head);
            found(at, Wait::Spin(GpuSpin { on, signals_first }))
        };
        let in_body = |at| self.body.binary_search_by_key(&at, |&(index, _)| index).is_ok();
        let leaves = |&(at, instruction): &(usize, Instruction)| {
            matches!(instruction.op(), Op::Leave | Op::Trap | Op::Call)
                || !self.code.successors(at).all(in_body)
        };
        if self.count(|op| matches!(op, Op::Barrier | Op::ClusterWait)) > 0 {
            return None;
        }
        let goes_back =
            |&&(at, _): &&(usize, Instruction)| self.code.target(at).is_some_and(|to| head < to && to <= at);
        let nested = self.body.iter().any(|step| goes_back(&step));
        let stores = self.count(|op| matches!(op, Op::Store | Op::Signal));
        let works =
            self.count(|op| op == Op::Arithmetic) > 0 || stores > if nested { 0 } else { MOST_STORES };

        // The critical section of a lock is often inside the loop, so that lanes of one warp can take turns.
        let takes = |wanted| self.poll(move |op| matches!(op, Op::Atomic { kind, .. } if kind == wanted));
        if let Some(at) = takes(AtomicKind::CompareAndSwap).or(takes(AtomicKind::Exchange).filter(|_| !works))
        {
            return spin(at, SpinOn::Lock);
        }
        if works {
            return None;
        }
        if let Some(at) = self.poll(|op| op == Op::MbarrierTest) {
            // A pipeline's loop over its stages has tests too, each with a loop of its own to wait in.
            let is_retry =
                |to: usize| !in_body(to) && (to..to + 2).any(|at| self.code.op(at) == Some(Op::MbarrierTest));
            let retries_elsewhere =
                self.body.iter().any(|&(at, _)| self.code.target(at).is_some_and(is_retry));
            let is_pipeline = self.body.len() > LONGEST_RETRY && (nested || retries_elsewhere);
            return found(at, Wait::Mbarrier).filter(|_| !is_pipeline);
        }
        if let Some(at) = self.poll(|op| op == Op::GlobalLoad { strong: true }) {
            // In `while (!done && !abort)` the first test is the point of the loop.
            let is_tested =
                |&load: &usize| self.body.iter().any(|step| (load..at).contains(&step.0) && leaves(step));
            let first = self.poll(|op| op == Op::SharedLoad).filter(is_tested);
            return match first.filter(|_| self.body.len() <= LONGEST_PLAIN_POLL) {
                Some(first) => spin(first, SpinOn::SharedFlag),
                None => spin(at, SpinOn::GlobalFlag),
            };
        }
        if stores > 0 {
            return None;
        }
        let is_read = |op| matches!(op, Op::GlobalLoad { .. } | Op::SharedLoad | Op::Atomic { .. });
        let pauses = self.body.iter().find(|(_, instruction)| instruction.op() == Op::Time);
        if let Some(at) =
            self.poll(is_read).filter(|_| pauses.is_some() || self.body.len() <= LONGEST_PLAIN_POLL)
        {
            return match self.code.get(at)?.op() {
                Op::SharedLoad if self.tests_phase() => found(at, Wait::Mbarrier),
                Op::SharedLoad | Op::Atomic { shared: true, .. } => spin(at, SpinOn::SharedFlag),
                _ => spin(at, SpinOn::GlobalFlag),
            };
        }
        match pauses {
            _ if !self.body.iter().any(leaves) => spin(branch, SpinOn::Nothing),
            Some(&(at, _)) if self.count(is_read) == 0 => spin(at, SpinOn::Clock),
            _ => None,
        }
    }

    /// Ampere has no instruction to test an mbarrier. It loads the word and compares the top bit.
    fn tests_phase(&self) -> bool {
        let compares =
            |i: &Instruction| i.opcode() == 0x812 && i.bits(32, 32) == 1 << 31 && i.bits(72, 8) == 0x48;
        self.code.family == Family::Ampere && self.body.iter().any(|(_, instruction)| compares(instruction))
    }

    fn signals_first(&self, head: usize) -> bool {
        let before = (head.saturating_sub(SIGNAL_REACH)..head).filter_map(|at| self.code.get(at));
        let signals = |op| matches!(op, Op::Signal | Op::Atomic { shared: false, kind: AtomicKind::Other });
        before.map(Instruction::op).any(signals)
    }
}
