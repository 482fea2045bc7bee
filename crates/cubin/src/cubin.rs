//! One cubin at the addresses where it was loaded: its code, its functions and its lines.

use std::cell::OnceCell;

use gpuwhy_recording::snapshot::Frame;
use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::{LittleEndian as LE, SectionIndex, SymbolIndex};

use crate::Error;
use crate::lines::Lines;
use crate::names::readable_name;

type Elf = FileHeader64<LE>;

const EM_CUDA: u16 = 0xbe;
const R_CUDA_64: u32 = 2;
const STO_CUDA_ENTRY: u8 = 0x10;

pub struct Cubin<'a> {
    bytes: &'a [u8],
    /// 90 for sm_90.
    pub architecture: u32,
    sections: SectionTable<'a, Elf>,
    symbols: SymbolTable<'a, Elf>,
    /// In the order of the section table.
    pub texts: Vec<Text<'a>>,
    relocated: bool,
    // A process holds hundreds of cubins and runs one or two, so these are read on first use.
    functions: OnceCell<Vec<Function<'a>>>,
    lines: OnceCell<Lines<'a>>,
}

#[derive(Clone, Copy)]
pub struct Text<'a> {
    section: usize,
    pub address: u64,
    /// The address that symbols in this section are counted from.
    base: u64,
    pub code: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub address: u64,
    size: u64,
    symbol: &'a Sym64<LE>,
}

impl<'a> Cubin<'a> {
    /// An image in which the driver has filled in the addresses.
    pub fn relocated(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut cubin = Self::parse(bytes, true)?;
        cubin.texts.retain(|text| text.address != 0);
        Ok(cubin)
    }

    /// An image as the compiler wrote it. Functions for which `address_of` has no answer are not loaded.
    pub fn placed(bytes: &'a [u8], address_of: &dyn Fn(&str) -> Option<u64>) -> Result<Self, Error> {
        let mut cubin = Self::parse(bytes, false)?;
        let mut addresses = vec![None; cubin.sections.len()];
        for (index, symbol) in cubin.symbols.enumerate().filter(|(_, s)| s.st_type() == elf::STT_FUNC) {
            if let Some(address) = cubin.name(symbol).and_then(address_of)
                && let Some(text) = cubin.text_of(index, symbol)
            {
                addresses[text.section] = address.checked_sub(symbol.st_value(LE).wrapping_sub(text.base));
            }
        }
        cubin.texts.retain_mut(|text| addresses[text.section].map(|at| text.address = at).is_some());
        Ok(cubin)
    }

    /// An image as the compiler wrote it, with its code at made-up addresses.
    pub fn laid_out(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut cubin = Self::parse(bytes, false)?;
        cubin.texts.iter_mut().zip(1u64..).for_each(|(text, number)| text.address = number << 32);
        Ok(cubin)
    }

    fn parse(bytes: &'a [u8], relocated: bool) -> Result<Self, Error> {
        let invalid = |error: object::Error| Error::NotACubin(error.to_string());
        let header = Elf::parse(bytes).map_err(invalid)?;
        if header.e_machine(LE) != EM_CUDA {
            return Err(Error::NotACubin("it is an ELF file for another machine".to_owned()));
        }
        let sections = header.sections(LE, bytes).map_err(invalid)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB).map_err(invalid)?;
        let texts = sections
            .enumerate()
            .filter(|(_, section)| section.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0)
            .filter_map(|(index, section)| {
                let (address, code) = (section.sh_addr(LE), section.data(LE, bytes).ok()?);
                (!code.is_empty()).then_some(Text { section: index.0, address, base: address, code })
            })
            .collect();
        // Version 8 of the ABI moved the architecture up by one byte.
        let architecture = (header.e_flags(LE) >> if header.e_ident.abi_version >= 8 { 8 } else { 0 }) & 0xff;
        let (functions, lines) = Default::default();
        Ok(Self { bytes, architecture, sections, symbols, texts, relocated, functions, lines })
    }

    fn name(&self, symbol: &Sym64<LE>) -> Option<&'a str> {
        str::from_utf8(self.symbols.symbol_name(LE, symbol).ok()?).ok()
    }

    fn text_of(&self, index: SymbolIndex, symbol: &Sym64<LE>) -> Option<&Text<'a>> {
        let section = self.symbols.symbol_section(LE, symbol, index).ok()??;
        Some(&self.texts[self.texts.binary_search_by_key(&section.0, |text| text.section).ok()?])
    }

    fn address_of(&self, index: SymbolIndex) -> Option<u64> {
        let symbol = self.symbols.symbol(index).ok()?;
        let text = self.text_of(index, symbol)?;
        text.address.checked_add(symbol.st_value(LE).checked_sub(text.base)?)
    }

    /// In the order of their addresses.
    fn functions(&self) -> &[Function<'a>] {
        self.functions.get_or_init(|| {
            let symbols = self.symbols.enumerate().filter(|(_, symbol)| symbol.st_type() == elf::STT_FUNC);
            let function = |(index, symbol): (_, &'a Sym64<LE>)| {
                Some(Function { address: self.address_of(index)?, size: symbol.st_size(LE), symbol })
            };
            let mut functions: Vec<_> = symbols.filter_map(function).collect();
            functions.sort_by_key(|function| function.address);
            functions
        })
    }

    pub fn function_addresses(&self) -> impl Iterator<Item = (&'a str, u64)> {
        self.functions().iter().filter_map(|function| Some((self.name(function.symbol)?, function.address)))
    }

    /// Only in an image that is [laid out](Self::laid_out).
    pub fn text_at(&self, pc: u64) -> Option<&Text<'a>> {
        let text = self.texts.get(((pc >> 32) as usize).checked_sub(1)?)?;
        (pc.checked_sub(text.address)? < text.code.len() as u64).then_some(text)
    }

    /// The innermost function at `pc`: a kernel's symbol also covers its private copies of device functions.
    pub fn function(&self, pc: u64) -> Option<Function<'a>> {
        self.before(pc).find(|function| pc - function.address < function.size).copied()
    }

    fn before(&self, pc: u64) -> impl Iterator<Item = &Function<'a>> {
        self.functions()[..self.functions().partition_point(|function| function.address <= pc)].iter().rev()
    }

    /// The kernel whose section holds `pc`.
    pub fn kernel_symbol(&self, pc: u64) -> Option<&'a str> {
        let start = self.text_at(pc)?.address;
        let mut functions = self.before(pc).take_while(|function| function.address >= start);
        self.name(functions.find(|function| function.symbol.st_other() & STO_CUDA_ENTRY != 0)?.symbol)
    }

    pub fn function_name(&self, pc: u64) -> Option<String> {
        self.name(self.function(pc)?.symbol).map(readable_name)
    }

    pub fn lines(&self) -> &Lines<'a> {
        self.lines.get_or_init(|| {
            let (index, table) = self.section(".debug_line").unwrap_or((SectionIndex(0), &[]));
            let strings = self.section(".debug_str").map_or(&[][..], |(_, strings)| strings);
            Lines::new(table, strings, (!self.relocated).then(|| self.relocations(index)))
        })
    }

    /// The inline chain at `pc`, from the innermost frame outwards. It has at least one frame.
    pub fn frames(&self, pc: u64) -> Vec<Frame> {
        let mut frames = self.lines().chain(pc);
        match frames.last_mut() {
            Some(outermost) => outermost.function = self.function_name(pc),
            None => frames.push(Frame { function: self.function_name(pc), ..Frame::default() }),
        }
        frames
    }

    fn section(&self, name: &str) -> Option<(SectionIndex, &'a [u8])> {
        let (index, section) = self.sections.section_by_name(LE, name.as_bytes())?;
        Some((index, section.data(LE, self.bytes).ok()?))
    }

    /// For each address in a section, its offset and what is to be added to it.
    fn relocations(&self, target: SectionIndex) -> Vec<(u64, u64)> {
        let of_type = |sh_type| {
            self.sections.iter().find(|s| s.sh_type(LE) == sh_type && s.sh_info(LE) as usize == target.0)
        };
        let rel = of_type(elf::SHT_REL).and_then(|section| section.rel(LE, self.bytes).ok()?);
        let rela = of_type(elf::SHT_RELA).and_then(|section| section.rela(LE, self.bytes).ok()?);
        let rel = rel.into_iter().flat_map(|(rows, _)| rows).map(|&row| elf::Rela64::from(row));
        let rows = rel.chain(rela.into_iter().flat_map(|(rows, _)| rows).copied());
        let mut found: Vec<_> = rows
            .filter(|row| row.r_type(LE, false) == R_CUDA_64)
            .filter_map(|row| {
                let address = self.address_of(SymbolIndex(row.r_sym(LE, false) as usize))?;
                Some((row.r_offset.get(LE), address.wrapping_add_signed(row.r_addend.get(LE))))
            })
            .collect();
        found.sort_unstable();
        found
    }
}
