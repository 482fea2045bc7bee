//! Recognises waits from machine code, since most shipped kernels have no line information.

mod instruction;
mod loops;
mod operands;

use gpuwhy_recording::snapshot::GpuSpin;
use instruction::{Instruction, Op};

pub use instruction::{Family, SIZE};
pub use operands::Lane;

/// A warp issues instructions after a barrier until one of them makes it block.
const OVERRUN: usize = 8;
/// Further into a wait loop, a warp is taken to be in the loop, unless the hardware says that it is blocked.
const OVERRUN_INTO_LOOP: usize = 1;
/// How far the branch on an mbarrier's test may be from the test.
const TEST_REACH: usize = 24;
/// How far an mbarrier's loop may have been moved.
const ENTRY_REACH: usize = 1 << 17;

/// The instructions of one section, counted from 0.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    words: &'a [[u8; SIZE as usize]],
    family: Family,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Spin(GpuSpin),
    Mbarrier,
    Barrier,
    ClusterBarrier,
    EarlierKernel,
    WarpSync,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    /// The instruction that stands for the wait: the barrier, or the poll of a loop.
    pub at: usize,
    pub wait: Wait,
    pub repeats: Option<Repeats>,
}

/// The loop in which a wait is spent. Its poll and its branch are the ones to carry its lines: a
/// `YIELD`, or an mbarrier's first test before the loop, has those of some earlier statement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Repeats {
    pub poll: usize,
    pub branch: usize,
    /// For an mbarrier's loop that was moved out of line: the branch that leads there, and its target.
    entry: Option<(usize, usize)>,
}

impl Repeats {
    /// ptxas leaves the loops that it moves to a function's end, as it does CUTLASS's, with the inline chain
    /// of whatever precedes them. The branch that leads to such a loop has the true one.
    pub fn find_lines<T: PartialEq>(&mut self, lines: impl Fn(usize) -> Option<T>) {
        if let Some((entry, head)) = self.entry
            && lines(self.poll).is_some_and(|own| Some(own) == lines(head - 1))
        {
            (self.poll, self.branch) = (entry, entry);
        }
    }
}

impl Found {
    pub fn new(at: usize, wait: Wait) -> Self {
        Self { at, wait, repeats: None }
    }
}

/// What a lane at one instruction may be waiting for. The other lanes of its block decide between them.
#[derive(Clone, Copy, Default)]
pub struct Candidates {
    pub barrier: Option<Found>,
    pub poll: Option<Found>,
    pub warp_sync: Option<Found>,
}

impl<'a> Code<'a> {
    pub fn new(bytes: &'a [u8], family: Family) -> Self {
        Self { words: bytes.as_chunks().0, family }
    }

    fn len(self) -> usize {
        self.words.len()
    }

    fn get(self, at: usize) -> Option<Instruction> {
        Some(Instruction { word: u128::from_le_bytes(*self.words.get(at)?), family: self.family })
    }

    fn op(self, at: usize) -> Option<Op> {
        self.get(at).map(Instruction::op)
    }

    fn target(self, at: usize) -> Option<usize> {
        let Op::Branch(distance) = self.op(at)? else { return None };
        (at + 1).checked_add_signed(isize::try_from(distance / SIZE as i64).ok()?)
    }

    fn successors(self, at: usize) -> impl Iterator<Item = usize> {
        let goes_on = self.get(at).is_some_and(|instruction| match instruction.op() {
            Op::Branch(_) | Op::Leave => instruction.is_conditional(),
            Op::Trap => instruction.bits(12, 4) != 7,
            _ => true,
        });
        goes_on.then_some(at + 1).into_iter().chain(self.target(at))
    }

    /// The branch to `head`, if the instruction before does not lead there.
    fn branch_to(self, head: usize) -> Option<usize> {
        let leads = |at| self.successors(at).any(|next| next == head);
        let before = head.checked_sub(1).filter(|&before| !leads(before))?;
        (head.saturating_sub(ENTRY_REACH)..before).rev().find(|&at| self.target(at) == Some(head))
    }

    /// The trap that a lane at `at` has stopped for.
    pub fn trap(self, at: usize) -> Option<usize> {
        [at.wrapping_sub(1), at].into_iter().find(|&at| self.op(at) == Some(Op::Trap))
    }

    pub fn candidates(self, at: usize, known_blocked: bool) -> Candidates {
        let here_or_before = |op, wait| {
            let found = [at, at.wrapping_sub(1)].into_iter().find(|&at| self.op(at) == Some(op));
            found.map(|at| Found::new(at, wait))
        };
        let poll = loops::wait_around(self, at)
            .or_else(|| self.first_mbarrier_test(at))
            .or_else(|| here_or_before(Op::MbarrierTest, Wait::Mbarrier));
        let barrier = self
            .barrier_before(at, if known_blocked || poll.is_none() { OVERRUN } else { OVERRUN_INTO_LOOP })
            .or_else(|| here_or_before(Op::ClusterWait, Wait::ClusterBarrier))
            .or_else(|| here_or_before(Op::EarlierKernelWait, Wait::EarlierKernel));
        Candidates { barrier, poll, warp_sync: here_or_before(Op::WarpSync, Wait::WarpSync) }
    }

    /// An mbarrier's first test is often outside its loop, and can itself block for a long time. The lane is
    /// then at the test, or at the branch that needs its answer.
    fn first_mbarrier_test(self, at: usize) -> Option<Found> {
        let is_branch = |&at: &usize| matches!(self.op(at), Some(Op::Branch(_)));
        let before = (at.saturating_sub(TEST_REACH)..at).rev().take_while(|at| !is_branch(at));
        let test = std::iter::once(at).chain(before).find(|&at| self.op(at) == Some(Op::MbarrierTest))?;
        let branch = (test..=test + TEST_REACH).find(is_branch)?;
        let retries = self.successors(branch).filter_map(|next| loops::wait_around(self, next));
        let retry = retries.filter(|found| found.wait == Wait::Mbarrier).last()?;
        (at <= test + 1 || at == branch).then_some(Found { at: test, ..retry })
    }

    /// Each time that a warp goes round a loop, it is also sampled at the instruction after the loop's branch.
    pub fn sampled_at(self, at: usize) -> usize {
        let is_in_wait = |at| self.candidates(at, false).poll.is_some();
        let branch = at.checked_sub(1).filter(|&before| self.target(before).is_some() && is_in_wait(before));
        branch.filter(|_| !is_in_wait(at)).unwrap_or(at)
    }

    /// The barrier that a warp at `at` waits at, given that it waits at one.
    pub fn barrier_behind(self, at: usize) -> Option<Found> {
        self.barrier_before(at, OVERRUN)
    }

    fn barrier_before(self, pc: usize, overrun: usize) -> Option<Found> {
        for at in (pc.saturating_sub(overrun + 1)..pc).rev() {
            match self.op(at)? {
                Op::Barrier => return Some(Found::new(at, Wait::Barrier)),
                Op::ClusterWait => return Some(Found::new(at, Wait::ClusterBarrier)),
                Op::Other | Op::Arithmetic | Op::Time => {}
                // A warp does not get past a branch or a memory access while it is at a barrier.
                _ => return None,
            }
        }
        None
    }
}
