//! The sections of a core dump, as the tree that their `sh_link` and `sh_info` describe.

use std::cell::Cell;

use object::elf::{self, FileHeader64, SectionHeader64};
use object::{LittleEndian as LE, pod};

use crate::Error;

/// A section's type, less `SHT_LOUSER`.
#[derive(Clone, Copy)]
pub enum Kind {
    SharedMemory = 4,
    Registers = 5,
    RelocatedImage = 7,
    Backtrace = 8,
    Devices = 9,
    Contexts = 10,
    Multiprocessors = 11,
    Grids = 12,
    Blocks = 13,
    Warps = 14,
    Lanes = 15,
    Modules = 16,
    UniformRegisters = 19,
}

pub struct Sections<'a> {
    file: &'a [u8],
    headers: &'a [SectionHeader64<LE>],
    /// Sorted, for the sections that are of use and not empty.
    edges: Vec<Edge>,
    strings: &'a [u8],
    /// Sections do not overlap, so reading each once cannot take more than the file's size. Holding a
    /// damaged file to that keeps time and memory in proportion.
    budget: Cell<usize>,
    damage: Cell<Option<&'static str>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    parent: u32,
    kind: u32,
    row: u32,
    section: u32,
}

/// A row of a table. Rows grow with the driver, so a field past the end is absent.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    table: u32,
    number: u32,
    bytes: &'a [u8],
}

impl Row<'_> {
    /// The parent of the device table.
    pub const ROOT: Self = Self { table: 0, number: 0, bytes: &[] };

    pub fn u32(&self, at: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }

    pub fn u64(&self, at: usize) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }

    pub fn xyz(&self, at: usize) -> Option<[u32; 3]> {
        Some([self.u32(at)?, self.u32(at + 4)?, self.u32(at + 8)?])
    }
}

impl<'a> Sections<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self, Error> {
        let (header, _) = pod::from_bytes::<FileHeader64<LE>>(file)
            .map_err(|()| Error::Damaged("it ends within its header"))?;
        let index = header.e_shoff.get(LE);
        let size = size_of::<SectionHeader64<LE>>();
        if index == 0 {
            return Err(Error::Damaged("it has no index, so the driver did not finish writing it"));
        }
        if usize::from(header.e_shentsize.get(LE)) != size {
            return Err(Error::Damaged("the entries of its index have the wrong size"));
        }
        let rest = usize::try_from(index).ok().and_then(|index| file.get(index..)).unwrap_or_default();
        let present =
            pod::slice_from_bytes::<SectionHeader64<LE>>(rest, rest.len() / size).map_or(&[][..], |r| r.0);
        let first = present.first().ok_or(Error::Truncated { size: file.len(), index })?;
        // Values that do not fit the file header are kept in the first section header.
        let count = match header.e_shnum.get(LE) {
            0 => usize::try_from(first.sh_size.get(LE)).unwrap_or(usize::MAX),
            count => count.into(),
        };
        let section_names = match header.e_shstrndx.get(LE) {
            elf::SHN_XINDEX => first.sh_link.get(LE),
            index => index.into(),
        };
        let mut sections = Self {
            file,
            headers: &present[..count.min(present.len())],
            edges: Vec::new(),
            strings: &[],
            budget: Cell::new(file.len()),
            damage: Cell::new((count > present.len()).then_some("the core dump is cut short")),
        };
        sections.link(section_names);
        Ok(sections)
    }

    fn link(&mut self, section_names: u32) {
        for (section, header) in (0..=u32::MAX).zip(self.headers) {
            let sh_type = header.sh_type.get(LE);
            if sh_type == elf::SHT_STRTAB && section != section_names {
                self.strings = self.data(section).unwrap_or_default();
            }
            let kind = sh_type.wrapping_sub(elf::SHT_LOUSER);
            if matches!(kind, 4 | 5 | 7..=16 | 19) && header.sh_size.get(LE) != 0 {
                let (parent, row) = (header.sh_link.get(LE), header.sh_info.get(LE));
                self.edges.push(Edge { parent, kind, row, section });
            }
        }
        self.edges.sort_unstable();
    }

    /// What was wrong with the parts read so far. It completes "because".
    pub fn damage(&self) -> Option<&'static str> {
        self.damage.get()
    }

    pub fn damaged<T>(&self) -> Option<T> {
        self.damage.set(self.damage.get().or(Some("parts of the core dump are damaged")));
        None
    }

    fn data(&self, section: u32) -> Option<&'a [u8]> {
        let header = self.headers.get(section as usize)?;
        let start = usize::try_from(header.sh_offset.get(LE)).ok()?;
        self.file.get(start..)?.get(..usize::try_from(header.sh_size.get(LE)).ok()?)
    }

    fn child(&self, parent: Row<'_>, kind: Kind) -> Option<u32> {
        let key = (parent.table, kind as u32, parent.number);
        let at = self.edges.binary_search_by_key(&key, |edge| (edge.parent, edge.kind, edge.row)).ok()?;
        Some(self.edges[at].section)
    }

    /// Memory or registers, of which a few bytes are read.
    pub fn memory(&self, parent: Row<'_>, kind: Kind) -> Option<Row<'a>> {
        Some(Row { bytes: self.data(self.child(parent, kind)?)?, ..Row::ROOT })
    }

    /// A section that is read as a whole, and only once.
    pub fn take(&self, parent: Row<'_>, kind: Kind) -> Option<(u32, &'a [u8])> {
        let section = self.child(parent, kind)?;
        let bytes =
            self.data(section).filter(|bytes| bytes.len() <= self.budget.get()).or_else(|| self.damaged())?;
        self.budget.set(self.budget.get() - bytes.len());
        Some((section, bytes))
    }

    /// The rows of a table, each of which has at least the fields that the first drivers wrote.
    pub fn rows(&self, parent: Row<'_>, kind: Kind) -> impl Iterator<Item = Row<'a>> + use<'a> {
        let shortest = match kind {
            Kind::Devices => 72,
            Kind::Grids => 104,
            Kind::Lanes => 48,
            Kind::Contexts => 40,
            Kind::Warps => 28,
            Kind::Blocks | Kind::Backtrace => 20,
            _ => 4,
        };
        let table = self.take(parent, kind).and_then(|(table, bytes)| {
            let stride = usize::try_from(self.headers[table as usize].sh_entsize.get(LE)).unwrap_or(0);
            if stride < shortest || !bytes.len().is_multiple_of(stride) {
                return self.damaged();
            }
            Some((0..).zip(bytes.chunks_exact(stride)).map(move |(number, bytes)| Row {
                table,
                number,
                bytes,
            }))
        });
        table.into_iter().flatten()
    }

    pub fn string(&self, offset: u64) -> Option<String> {
        let rest = self.strings.get(usize::try_from(offset).ok()?..)?;
        let text = std::ffi::CStr::from_bytes_until_nul(&rest[..rest.len().min(256)]).ok()?;
        (!text.is_empty()).then(|| text.to_string_lossy().into_owned())
    }
}
