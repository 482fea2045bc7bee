//! One step up a stack, by the call frame information in `.eh_frame`.
//!
//! `/proc` gives two registers only, so a register may be unknown, and a step never guesses one.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, Encoding, EndianSlice, EvaluationResult, NativeEndian,
    Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, UnwindTableRow, Value,
};

use super::call::{IS_ARM, unsigned};
use super::space::Loaded;

pub const SP: Register = if IS_ARM { gimli::AArch64::SP } else { gimli::X86_64::RSP };
pub const FP: Register = if IS_ARM { gimli::AArch64::X29 } else { gimli::X86_64::RBP };

/// The general registers, by their DWARF numbers.
#[derive(Clone, Copy, Default)]
pub struct Known([Option<u64>; 32]);

impl Known {
    pub fn get(&self, register: Register) -> Option<u64> {
        *self.0.get(usize::from(register.0))?
    }

    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(slot) = self.0.get_mut(usize::from(register.0)) {
            *slot = value;
        }
    }
}

/// How to find the caller from one instruction.
pub struct Rules<'a> {
    section: EhFrame<EndianSlice<'a, NativeEndian>>,
    row: UnwindTableRow<usize>,
    encoding: Encoding,
    return_address: Register,
    /// Where the function begins in the process.
    pub function: u64,
    pub function_bytes: u64,
    pub is_signal_frame: bool,
}

impl<'a> Rules<'a> {
    pub fn at(Loaded { module, bias }: &'a Loaded, address: u64) -> Option<Self> {
        let address = address.wrapping_sub(*bias);
        let (base, bytes) = module.section(".eh_frame")?;
        let mut section = EhFrame::new(bytes, NativeEndian);
        section.set_vendor(if IS_ARM { gimli::Vendor::AArch64 } else { gimli::Vendor::Default });
        let bases = BaseAddresses::default().set_eh_frame(base);
        let entry = match module.section(".eh_frame_hdr") {
            Some((base, bytes)) => {
                let bases = bases.clone().set_eh_frame_hdr(base);
                let index = EhFrameHdr::new(bytes, NativeEndian).parse(&bases, 8).ok()?;
                index.table()?.fde_for_address(&section, &bases, address, EhFrame::cie_from_offset).ok()?
            }
            // Static programs have no index.
            None => section.fde_for_address(&bases, address, EhFrame::cie_from_offset).ok()?,
        };
        Some(Self {
            row: entry
                .unwind_info_for_address(&section, &bases, &mut UnwindContext::new(), address)
                .ok()?
                .clone(),
            section,
            encoding: entry.cie().encoding(),
            return_address: entry.cie().return_address_register(),
            function: entry.initial_address().wrapping_add(*bias),
            function_bytes: entry.len(),
            is_signal_frame: entry.is_signal_trampoline(),
        })
    }

    /// For a frame that is found through the frame pointer: how far above it the frame ends, and how many
    /// bytes at that end hold saved registers.
    pub fn frame_pointer_layout(&self) -> Option<(u64, u64)> {
        let &CfaRule::RegisterAndOffset { register: FP, offset } = self.row.cfa() else { return None };
        let saved = self.row.registers().filter_map(|(_, rule)| match rule {
            RegisterRule::Offset(offset) => Some(offset.unsigned_abs()),
            _ => None,
        });
        Some((offset.try_into().ok()?, saved.max()?))
    }

    /// A thread's first function does not, and on Arm nor does one that has called no other.
    pub fn saves_return_address(&self) -> bool {
        self.row.register(self.return_address) != RegisterRule::Undefined
    }

    /// The caller's stack pointer, where that takes no expression.
    pub fn frame_end(&self, known: &Known) -> Option<u64> {
        let &CfaRule::RegisterAndOffset { register, offset } = self.row.cfa() else { return None };
        known.get(register)?.checked_add_signed(offset)
    }

    /// For a frame that is found through the stack pointer: its value, if the frame pointer was saved at `place`.
    pub fn sp_below(&self, place: u64) -> Option<u64> {
        let &CfaRule::RegisterAndOffset { register: SP, offset: size } = self.row.cfa() else { return None };
        let RegisterRule::Offset(saved) = self.row.register(FP) else { return None };
        place.checked_sub_signed(size.checked_add(saved)?)
    }

    /// The return address, and the caller's registers.
    pub fn step(&self, known: &Known, read: &impl Fn(u64) -> Option<u64>) -> Option<(u64, Known)> {
        let cfa = match self.row.cfa() {
            CfaRule::RegisterAndOffset { .. } => self.frame_end(known)?,
            CfaRule::Expression(expression) => self.evaluate(expression, None, known, read)?,
        };
        let mut registers = *known;
        registers.set(SP, Some(cfa));
        for (register, rule) in self.row.registers() {
            let value = match rule {
                RegisterRule::SameValue => known.get(*register),
                RegisterRule::Offset(offset) => cfa.checked_add_signed(*offset).and_then(read),
                RegisterRule::ValOffset(offset) => cfa.checked_add_signed(*offset),
                RegisterRule::Register(other) => known.get(*other),
                RegisterRule::Expression(place) => {
                    self.evaluate(place, Some(cfa), known, read).and_then(read)
                }
                RegisterRule::ValExpression(value) => self.evaluate(value, Some(cfa), known, read),
                _ => None,
            };
            registers.set(*register, value);
        }
        Some((unsigned(registers.get(self.return_address)?), registers))
    }

    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        cfa: Option<u64>,
        known: &Known,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        let mut evaluation = expression.get(&self.section).ok()?.evaluation(self.encoding);
        evaluation.set_max_iterations(256);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(known.get(register)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(read(address)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            gimli::Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
