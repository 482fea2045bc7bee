//! Line tables, with NVIDIA's extension for inlined calls.
//!
//! An inlined row names its function, and the earlier row of its sequence that stands for the call.

mod inlined;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::{
    DebugLine, DebugLineOffset, DwLne, EndianSlice, IncompleteLineProgram, LineInstruction, LineInstructions,
    LineProgramHeader, LittleEndian, Reader,
};
use gpuwhy_recording::snapshot::Frame;

use self::inlined::{StringBases, repair_names};
use crate::names::readable_name;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Header<'a> = LineProgramHeader<Bytes<'a>>;

const INLINED_CALL: DwLne = DwLne(0x90);
const SET_FUNCTION_NAME: DwLne = DwLne(0x91);
const DEEPEST_CHAIN: usize = 64;
const LONGEST_PATH: usize = 1024;

pub struct Lines<'a> {
    strings: &'a [u8],
    units: Vec<Unit<'a>>,
    /// By address.
    sequences: Vec<Sequence<'a>>,
}

struct Unit<'a> {
    program: IncompleteLineProgram<Bytes<'a>>,
    /// Where this unit's names start in `.debug_str`. The linker joins the strings of many units.
    strings_base: usize,
}

/// The rows of one function. They are kept only once a lane has been found there.
struct Sequence<'a> {
    addresses: Range<u64>,
    unit: usize,
    start: LineInstructions<Bytes<'a>>,
    /// What turns a row's address into a loaded one.
    bias: u64,
    rows: OnceCell<Vec<Row>>,
}

#[derive(Clone, Copy, Default)]
struct Row {
    address: u64,
    file: u32,
    line: u32,
    /// The number of the caller's row, from 1; or 0 where nothing is inlined.
    caller: u32,
    name: Option<u32>,
    /// The table gave the name at this very row, rather than carrying it over.
    named: bool,
}

impl<'a> Lines<'a> {
    /// `relocations` are sorted pairs of an offset and an address, for a table that still needs them.
    /// Whatever follows damage is left out.
    pub fn new(table: &'a [u8], strings: &'a [u8], relocations: Option<Vec<(u64, u64)>>) -> Self {
        let mut lines = Self { strings, units: Vec::new(), sequences: Vec::new() };
        let mut bases = StringBases::new(strings);
        let mut offset = 0;
        while let Ok(program) =
            DebugLine::new(table, LittleEndian).program(DebugLineOffset(offset), 8, None, None)
        {
            let header = program.header();
            offset += header.unit_length() + usize::from(header.format().initial_length_size());
            let code = offset - header.raw_program_buf().len();
            let names = lines.index(header, code, relocations.as_deref());
            // The base ends the header of any unit that has inlined calls.
            let base = table.get(..code).and_then(<[u8]>::last_chunk).map_or(0, |b| u32::from_le_bytes(*b));
            lines.units.push(Unit { program, strings_base: bases.next(base as usize, &names) });
        }
        lines.sequences.sort_by_key(|sequence| sequence.addresses.start);
        lines
    }

    /// Adds a unit's sequences, and returns the offsets of the names that it uses.
    fn index(
        &mut self,
        header: &Header<'a>,
        code: usize,
        relocations: Option<&[(u64, u64)]>,
    ) -> BTreeSet<u32> {
        let mut names = BTreeSet::new();
        // gimli does not say where an instruction lies, so relocations are matched to sequences by walking
        // the raw program beside it.
        let mut operands = address_operands(header).map(|at| (code + at) as u64);
        let mut instructions = header.instructions();
        loop {
            let start = instructions.clone();
            let mut first = None;
            let Some((end, addresses_set)) = run(header, &mut instructions, |row| {
                first.get_or_insert(row.address);
                names.extend(row.name.filter(|_| row.named && row.caller != 0));
            }) else {
                return names;
            };
            let operand = operands.by_ref().take(addresses_set).min();
            let bias = relocations.map_or(Some(0), |known| {
                Some(known[known.binary_search_by_key(&operand?, |&(at, _)| at).ok()?].1)
            });
            if let (Some(first), Some(bias)) = (first, bias) {
                let addresses = first.wrapping_add(bias)..end.wrapping_add(bias);
                let (unit, rows) = (self.units.len(), OnceCell::new());
                self.sequences.push(Sequence { addresses, unit, start, bias, rows });
            }
        }
    }

    /// The frames at `pc`, from the innermost outwards. The table does not name the outermost function.
    pub fn chain(&self, pc: u64) -> Vec<Frame> {
        let before = &self.sequences[..self.sequences.partition_point(|s| s.addresses.start <= pc)];
        let Some(sequence) = before.last().filter(|sequence| sequence.addresses.contains(&pc)) else {
            return Vec::new();
        };
        let unit = &self.units[sequence.unit];
        let rows = sequence.rows.get_or_init(|| {
            let mut rows = Vec::new();
            run(unit.program.header(), &mut sequence.start.clone(), |row| rows.push(row));
            repair_names(&mut rows);
            rows
        });
        let innermost = rows.partition_point(|row| row.address <= pc.wrapping_sub(sequence.bias));
        let caller = |&at: &usize| (rows[at].caller as usize).checked_sub(1).filter(|&caller| caller < at);
        let chain = std::iter::successors(innermost.checked_sub(1), caller).take(DEEPEST_CHAIN);
        let frame = |row: Row| Frame {
            function: self.name(unit, row),
            file: path(unit.program.header(), row.file),
            line: (row.line != 0).then_some(row.line),
            ..Frame::default()
        };
        chain.map(|at| frame(rows[at])).collect()
    }

    /// Every line that has code, by its file.
    pub fn numbers(&self) -> BTreeMap<String, BTreeSet<u32>> {
        let mut by_number: BTreeMap<(usize, u32), BTreeSet<u32>> = BTreeMap::new();
        for Sequence { unit, start, .. } in &self.sequences {
            run(self.units[*unit].program.header(), &mut start.clone(), |row| {
                by_number.entry((*unit, row.file)).or_default().insert(row.line);
            });
        }
        let mut by_path: BTreeMap<String, BTreeSet<u32>> = BTreeMap::new();
        for ((unit, file), lines) in by_number {
            let Some(path) = path(self.units[unit].program.header(), file) else { continue };
            by_path.entry(path).or_default().extend(lines);
        }
        by_path
    }

    fn name(&self, unit: &Unit<'a>, row: Row) -> Option<String> {
        let at = unit.strings_base + row.name.filter(|_| row.caller != 0)? as usize;
        let name = std::ffi::CStr::from_bytes_until_nul(self.strings.get(at..)?).ok()?;
        Some(readable_name(name.to_str().ok()?))
    }
}

/// Runs one sequence. Returns the address of its end and how often it set the address outright.
fn run<'a>(
    header: &Header<'a>,
    instructions: &mut LineInstructions<Bytes<'a>>,
    mut emit: impl FnMut(Row),
) -> Option<(u64, usize)> {
    let mut row = Row { file: 1, line: 1, ..Row::default() };
    let mut addresses_set = 0;
    let scaled = |steps: u64| steps.wrapping_mul(header.minimum_instruction_length().into());
    // gimli refuses a header whose line range is zero.
    let special = |opcode: u8| {
        let code = opcode.wrapping_sub(header.opcode_base());
        let lines = i32::from(header.line_base()) + i32::from(code % header.line_range());
        (scaled((code / header.line_range()).into()), lines)
    };
    loop {
        match instructions.next_instruction(header).ok()?? {
            LineInstruction::Special(opcode) => {
                let (bytes, lines) = special(opcode);
                row.address = row.address.wrapping_add(bytes);
                row.line = row.line.wrapping_add_signed(lines);
                emit(row);
                row.named = false;
            }
            LineInstruction::Copy => {
                emit(row);
                row.named = false;
            }
            LineInstruction::AdvancePc(steps) => row.address = row.address.wrapping_add(scaled(steps)),
            LineInstruction::ConstAddPc => row.address = row.address.wrapping_add(special(255).0),
            LineInstruction::FixedAddPc(bytes) => row.address = row.address.wrapping_add(bytes.into()),
            LineInstruction::AdvanceLine(lines) => row.line = row.line.wrapping_add(lines as u32),
            LineInstruction::SetFile(file) => row.file = file as u32,
            LineInstruction::SetAddress(address) => {
                (row.address, addresses_set) = (address, addresses_set + 1)
            }
            LineInstruction::UnknownExtended(INLINED_CALL, mut operands) => {
                row.caller = operands.read_uleb128_u32().ok()?;
                (row.name, row.named) = (Some(operands.read_uleb128_u32().ok()?), true);
            }
            LineInstruction::UnknownExtended(SET_FUNCTION_NAME, mut operands) => {
                (row.name, row.named) = (Some(operands.read_uleb128_u32().ok()?), true);
            }
            LineInstruction::EndSequence => return Some((row.address, addresses_set)),
            _ => {}
        }
    }
}

/// The offsets, within a unit's program, of the operands of its `DW_LNE_set_address` instructions.
fn address_operands<'a>(header: &Header<'a>) -> impl Iterator<Item = usize> {
    let whole = header.raw_program_buf();
    let mut rest = whole;
    std::iter::from_fn(move || {
        loop {
            match rest.read_u8().ok()? {
                0 => {
                    let length = rest.read_uleb128_u32().ok()?;
                    let mut operands = rest.split(length as usize).ok()?;
                    if operands.read_u8().ok()? == gimli::DW_LNE_set_address.0 {
                        return Some(operands.offset_from(whole));
                    }
                }
                opcode if opcode >= header.opcode_base() => {}
                opcode if opcode == gimli::DW_LNS_fixed_advance_pc.0 => rest.skip(2).ok()?,
                opcode => {
                    for _ in 0..*header.standard_opcode_lengths().get(usize::from(opcode) - 1)? {
                        rest.skip_leb128().ok()?;
                    }
                }
            }
        }
    })
}

fn path(header: &Header<'_>, file: u32) -> Option<String> {
    let text = |value| match value {
        gimli::AttributeValue::<Bytes<'_>>::String(text) if text.len() <= LONGEST_PATH => {
            Some(text.to_string_lossy().into_owned())
        }
        _ => None,
    };
    let file = header.file(file.into())?;
    let name = text(file.path_name())?;
    match file.directory(header).and_then(text) {
        Some(directory) if !name.starts_with('/') => {
            Some(format!("{}/{name}", directory.trim_end_matches('/')))
        }
        _ => Some(name),
    }
}
