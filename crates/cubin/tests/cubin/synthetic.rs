//! Writes SYNTHETIC core dumps around a real cubin. No GPU made them.

use crate::toolkit::Compiled;

/// The sizes of rows, which depend on the driver.
#[derive(Clone, Copy)]
pub struct Driver {
    device: usize,
    grid: usize,
    sm: usize,
    block: usize,
    warp: usize,
    lane: usize,
}

pub const R470: Driver = Driver { device: 80, grid: 104, sm: 8, block: 24, warp: 32, lane: 48 };
pub const R580: Driver = Driver { device: 88, grid: 136, sm: 48, block: 56, warp: 64, lane: 56 };
pub const R590: Driver = Driver { warp: 80, ..R580 };
pub const FUTURE: Driver = Driver { device: 128, grid: 200, sm: 64, block: 72, warp: 120, lane: 96 };

#[derive(Clone, Copy, Default)]
pub struct Lane {
    pub pc: u64,
    pub caller: Option<u64>,
    pub exception: u32,
}

#[derive(Clone, Default)]
pub struct Warp {
    pub lanes: Vec<Lane>,
    pub error_pc: Option<u64>,
    pub at_barrier: bool,
}

impl Warp {
    pub fn at(pc: u64) -> Self {
        Self { lanes: vec![Lane { pc, ..Lane::default() }; 32], ..Self::default() }
    }
}

#[derive(Default)]
pub struct Core {
    pub entry: u64,
    pub blocks: Vec<Vec<Warp>>,
    /// The value of every register.
    pub register: u32,
    pub shared: Vec<u8>,
    pub sm_error: Option<(u32, u64)>,
    /// Numbers the sections as a core with more than 65,279 of them does.
    pub extended_numbering: bool,
}

/// Fields of 4 or 8 bytes at their offsets. Those that lie past the row's end are left out.
fn row(size: usize, fields: &[(usize, u64)]) -> Vec<u8> {
    let mut bytes = vec![0; size + 256];
    for &(at, value) in fields {
        let width = if value > u32::MAX.into() { 8 } else { 4 };
        bytes[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
    bytes.truncate(size);
    bytes
}

struct Elf {
    data: Vec<u8>,
    headers: Vec<Vec<u8>>,
}

impl Elf {
    fn add(&mut self, sh_type: u64, (link, info): (u64, usize), stride: usize, bytes: &[u8]) -> u64 {
        let (offset, size) = (self.data.len() as u64, bytes.len() as u64);
        let fields =
            [(4, sh_type), (24, offset), (32, size), (40, link), (44, info as u64), (56, stride as u64)];
        self.headers.push(row(64, &fields));
        self.data.extend(bytes);
        self.headers.len() as u64 - 1
    }

    fn table(&mut self, kind: u64, parent: (u64, usize), rows: &[Vec<u8>]) -> u64 {
        self.add(0x8000_0000 + kind, parent, rows.first().map_or(0, Vec::len), &rows.concat())
    }
}

impl Core {
    pub fn write(&self, cubin: &Compiled, driver: Driver) -> Vec<u8> {
        let mut elf = Elf { data: vec![0; 64], headers: vec![vec![0; 64]] };
        let devices = elf.table(9, (0, 0), &[row(driver.device, &[(0, 1), (36, 1), (44, 32), (56, 9)])]);
        let contexts = elf.table(10, (devices, 0), &[row(40, &[])]);
        let modules = elf.table(16, (contexts, 0), &[row(8, &[])]);
        elf.table(7, (modules, 0), &[relocated(cubin)]);
        let (grid, block) = (self.blocks.len() as u64, self.blocks.first().map_or(0, Vec::len) as u64 * 32);
        let sizes =
            [(72, grid), (76, 1), (80, 1), (84, block), (88, 1), (92, 1), (104, 2), (108, 1), (112, 1)];
        elf.table(12, (devices, 0), &[row(driver.grid, &[&sizes[..], &[(0, 5), (24, self.entry)]].concat())]);
        let error = self.sm_error.map_or(Vec::new(), |(code, pc)| vec![(8, code.into()), (12, 1), (16, pc)]);
        let sms = elf.table(11, (devices, 0), &[row(driver.sm, &error)]);
        let rows: Vec<_> = (0..grid).map(|index| row(driver.block, &[(0, 5), (8, index)])).collect();
        let blocks = elf.table(13, (sms, 0), &rows);
        for (index, warps) in self.blocks.iter().enumerate() {
            elf.table(4, (blocks, index), std::slice::from_ref(&self.shared));
            self.write_warps(&mut elf, (blocks, index), warps, driver);
        }
        elf.add(3, (0, 0), 0, b"\0Synthetic GPU\0");
        let names = elf.add(3, (0, 0), 0, b"\0.names\0");
        let mut counts = names << 16 | elf.headers.len() as u64;
        if self.extended_numbering {
            elf.headers[0] = row(64, &[(32, elf.headers.len() as u64), (40, names)]);
            counts = 0xffff_0000;
        }
        let index = elf.data.len() as u64;
        let header = [(0, 0x3301_0102_464c_457f), (16, 0xbe_0004), (40, index), (56, 64 << 16), (60, counts)];
        elf.data[..64].copy_from_slice(&row(64, &header));
        [elf.data, elf.headers.concat()].concat()
    }

    fn write_warps(&self, elf: &mut Elf, block: (u64, usize), warps: &[Warp], driver: Driver) {
        let warp_row = |(slot, warp): (u64, &Warp)| {
            let mask = (1 << warp.lanes.len()) - 1;
            let (error_pc, scope) = (warp.error_pc.unwrap_or(0), if warp.at_barrier { 3 } else { 0 });
            row(
                driver.warp,
                &[(0, error_pc), (8, slot), (12, mask), (16, mask), (24, error_pc.min(1)), (64, scope)],
            )
        };
        let table = elf.table(14, block, &(40..).zip(warps).map(warp_row).collect::<Vec<_>>());
        for (number, warp) in warps.iter().enumerate() {
            let lane_row = |(at, lane): (u64, &Lane)| {
                let (thread, depth) = (number as u64 * 32 + at, lane.caller.is_some().into());
                let fields =
                    [(0, lane.pc), (16, at), (20, thread), (32, lane.exception.into()), (36, depth), (48, 1)];
                row(driver.lane, &fields)
            };
            let lanes =
                elf.table(15, (table, number), &(0..).zip(&warp.lanes).map(lane_row).collect::<Vec<_>>());
            for (at, lane) in warp.lanes.iter().enumerate() {
                elf.table(8, (lanes, at), lane.caller.map(|to| row(24, &[(8, to)])).as_slice());
                elf.table(5, (lanes, at), &vec![self.register.to_le_bytes().to_vec(); 16]);
            }
        }
    }
}

/// Fills in the addresses of code sections and their symbols, as the driver does.
fn relocated(cubin: &Compiled) -> Vec<u8> {
    use object::{Object, ObjectSection, ObjectSymbol};
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*cubin.image).unwrap();
    let headers = file.elf_header().e_shoff.get(object::LittleEndian) as usize;
    let symbols = file.section_by_name(".symtab").unwrap().file_range().unwrap().0 as usize;
    let mut image = cubin.image.clone();
    for function in &cubin.functions {
        let section = file.section_by_name(&format!(".text.{}", function.symbol)).unwrap().index();
        let inside = file.symbols().filter(|symbol| symbol.section_index() == Some(section));
        let values = inside.map(|symbol| (symbols + 24 * symbol.index().0 + 8, symbol.address()));
        for (at, offset) in values.chain([(headers + 64 * section.0 + 16, 0)]) {
            image[at..at + 8].copy_from_slice(&(function.address + offset).to_le_bytes());
        }
    }
    image
}
