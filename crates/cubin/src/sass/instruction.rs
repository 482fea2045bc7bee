//! Decodes as much of an instruction as the recognition of waits needs.
//!
//! The encodings are not published. They were read off nvdisasm's listings, and the tests compare with it.

pub const SIZE: u64 = 16;

/// The architectures that share an encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Turing,
    Ampere,
    Hopper,
    Blackwell,
}

impl Family {
    pub fn of(architecture: u32) -> Option<Self> {
        match architecture {
            75 => Some(Self::Turing),
            80 | 86..=89 => Some(Self::Ampere),
            90 => Some(Self::Hopper),
            100 | 101 | 103 | 110 | 120 | 121 => Some(Self::Blackwell),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    Lane(u8),
    Uniform(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// `BAR.SYNC` or `BAR.RED`.
    Barrier,
    ClusterWait,
    EarlierKernelWait,
    /// `WARPSYNC` or `BSYNC`.
    WarpSync,
    MbarrierTest,
    /// A strong load is volatile or atomic.
    GlobalLoad {
        strong: bool,
    },
    SharedLoad,
    Atomic {
        shared: bool,
        kind: AtomicKind,
    },
    /// A write that other blocks are meant to see: a strong store or a reduction.
    Signal,
    Store,
    /// Floating-point or matrix arithmetic.
    Arithmetic,
    /// `NANOSLEEP`, or a read of a clock.
    Time,
    /// To this many bytes after the next instruction.
    Branch(i64),
    Call,
    /// `EXIT`, `RET`, or a jump through a register.
    Leave,
    Trap,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicKind {
    CompareAndSwap,
    Exchange,
    Other,
}

#[derive(Clone, Copy)]
pub struct Instruction {
    pub word: u128,
    pub family: Family,
}

impl Instruction {
    pub fn bits(self, first: u32, count: u32) -> u32 {
        (self.word >> first) as u32 & (u32::MAX >> (32 - count))
    }

    pub fn opcode(self) -> u32 {
        self.bits(0, 12)
    }

    pub fn op(self) -> Op {
        let hopper = self.family >= Family::Hopper;
        let atomic = |shared| {
            let kind = if self.bits(87, 4) == 8 { AtomicKind::Exchange } else { AtomicKind::Other };
            Op::Atomic { shared, kind }
        };
        match self.opcode() {
            0xb1d | 0x91d | 0x51d | 0x31d if matches!(self.bits(77, 2), 0 | 2) => Op::Barrier,
            0xdc7 if hopper => Op::ClusterWait,
            0x82e if hopper => Op::EarlierKernelWait,
            0x5a7 if hopper => Op::MbarrierTest,
            0x348 | 0x948 | 0x941 => Op::WarpSync,
            0x980 | 0x981 | 0x381 => Op::GlobalLoad { strong: self.is_strong() },
            0x984 => Op::SharedLoad,
            0x3a9 | 0x38b => Op::Atomic { shared: false, kind: AtomicKind::CompareAndSwap },
            0x38d | 0x58d => Op::Atomic { shared: true, kind: AtomicKind::CompareAndSwap },
            0x9a8 | 0x3a8 | 0x98a | 0x38a => atomic(false),
            0x38c | 0x98c => atomic(true),
            0x98e | 0x38e | 0x9a6 => Op::Signal,
            0x985 | 0x385 | 0x986 | 0x386 if self.is_strong() => Op::Signal,
            0x985 | 0x385 | 0x986 | 0x386 | 0x388 | 0x988 => Op::Store,
            0x95d | 0x35d => Op::Time,
            0x805 | 0x8cb if matches!(self.bits(72, 8), 0x50..=0x53) => Op::Time,
            0x947 | 0x547 => Op::Branch(self.branch_distance()),
            0x343 | 0x943 | 0x344 | 0x944 => Op::Call,
            0x94d | 0x950 | 0x949 | 0x958 => Op::Leave,
            0x95c => Op::Trap,
            // FMUL, FADD, FFMA; the same for doubles; HMMA, IMMA, HGMMA.
            _ if matches!(self.bits(0, 9), 0x20 | 0x21 | 0x23 | 0x28 | 0x29 | 0x2b | 0x3c | 0x37 | 0x1f0) => {
                Op::Arithmetic
            }
            _ => Op::Other,
        }
    }

    fn is_strong(self) -> bool {
        match self.family {
            Family::Turing => self.bits(79, 2) >= 2,
            _ => matches!(self.bits(77, 4), 5..=10 | 12),
        }
    }

    fn branch_distance(self) -> i64 {
        let high = ((self.word >> 18) as i64) >> 16;
        4 * if self.family >= Family::Hopper { high << 8 | i64::from(self.bits(16, 8)) } else { high }
    }

    /// Whether a branch or an exit may be passed over.
    pub fn is_conditional(self) -> bool {
        const ALWAYS: u32 = 7;
        let on_divergence = self.opcode() == 0x947 && self.bits(32, 2) >= 2;
        self.bits(12, 4) != ALWAYS || self.bits(87, 4) != ALWAYS || on_divergence || self.opcode() == 0x547
    }

    /// The register named at a bit position, unless it is the zero register.
    pub fn register(self, at: u32) -> Option<Register> {
        Some(self.bits(at, 8) as u8).filter(|&number| number != 255).map(Register::Lane)
    }

    pub fn uniform_register(self, at: u32) -> Option<Register> {
        let width = if self.family >= Family::Blackwell { 8 } else { 6 };
        Some(self.bits(at, width)).filter(|&n| n != (1 << width) - 1).map(|n| Register::Uniform(n as u8))
    }

    /// The registers that make up the address of a load or an atomic; of a pair, the low one.
    pub fn address(self) -> [Option<Register>; 2] {
        let uniform = match self.op() {
            _ if self.bits(91, 1) == 0 => None,
            Op::GlobalLoad { .. } | Op::SharedLoad => self.uniform_register(32),
            _ => self.uniform_register(64),
        };
        [self.register(24), uniform]
    }

    /// The register written and the registers read, for the instructions that compute addresses.
    pub fn flow(self) -> Option<(Register, [Option<Register>; 3])> {
        let operation = self.bits(0, 9);
        let uniform = operation & 0x180 == 0x80;
        let at = |bit| if uniform { self.uniform_register(bit) } else { self.register(bit) };
        // The form says whether the second and third operands are registers, constants or immediates.
        let (b, c) = match self.bits(9, 3) {
            1 => (at(32), at(64)),
            2 | 3 => (at(64), None),
            6 => (self.uniform_register(32), at(64)),
            7 => (at(64), self.uniform_register(32)),
            _ => (None, at(64)),
        };
        let sources = match operation {
            // R2UR
            0xca => return Some((self.uniform_register(16)?, [self.register(24), None, None])),
            // MOV
            0x02 | 0x82 => [b, None, None],
            // SEL, VIADD, IADD
            0x07 | 0x87 | 0x36 => [at(24), b, None],
            0x35 if self.family >= Family::Blackwell => [at(24), b, None],
            // IADD3, LEA, LOP3, PRMT, SHF, IMAD, and their uniform twins
            0x10..=0x12 | 0x16 | 0x19 | 0x24 | 0x25 | 0x90..=0x92 | 0x96 | 0x97 | 0x99 | 0xa4 | 0xa5 => {
                [at(24), b, c]
            }
            // HFMA2 as a move of a constant, LDC, LDL, S2R; ULDC, S2UR
            0x31 | 0x35 | 0x182 | 0x183 | 0x119 | 0xb9 => [None; 3],
            0x1c3 | 0x1ac => return Some((self.uniform_register(16)?, [None; 3])),
            _ if matches!(self.op(), Op::GlobalLoad { .. } | Op::SharedLoad | Op::Atomic { .. }) => {
                let [lane, uniform] = self.address();
                [lane, uniform, None]
            }
            _ => return None,
        };
        Some((at(16)?, sources))
    }
}
