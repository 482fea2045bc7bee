//! cuda-gdb's focus, `info cuda kernels` and `info cuda threads`.

use std::collections::BTreeMap;

use gpuwhy_cubin::dim3;
use gpuwhy_recording::snapshot::Frame;

use crate::leading;
use crate::reader::{Reader, Target};
use crate::transcript::Who;

/// Several times what any GPU holds.
const MOST_THREADS: u64 = 1 << 22;
const LARGEST_BLOCK: u64 = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Focus {
    pub kernel: u32,
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

#[derive(Clone, Default)]
pub struct Tables {
    pub kernels: BTreeMap<u32, Kernel>,
    /// The kernel whose threads are being listed.
    listing: u32,
    threads: u64,
    pub has_no_kernels: bool,
}

#[derive(Clone, Default)]
pub struct Kernel {
    pub device: u32,
    pub name: Option<String>,
    /// Its grid and its block.
    pub size: Option<[[u32; 3]; 2]>,
    pub runs: Vec<Run>,
}

/// Threads that follow each other and are at one address, maybe through several blocks.
#[derive(Clone)]
pub struct Run {
    pub first: [[u32; 3]; 2],
    pub last: [[u32; 3]; 2],
    pub count: u64,
    pub address: Option<u64>,
    pub frame: Frame,
}

impl Tables {
    pub fn is_empty(&self) -> bool {
        self.kernels.values().all(|kernel| kernel.runs.is_empty()) && !self.has_no_kernels
    }
}

pub fn read(reader: &mut Reader, text: &str) {
    let focus = pattern!(r"kernel ([0-9]+),.* block \(([0-9,]+)\), thread \(([0-9,]+)\), device ([0-9]+)");
    let kernel = pattern!(
        r"^[* ]*([0-9]+) +[0-9-]+ +([0-9]+) +[0-9-]+ +[A-Z][a-z]+ +[0-9a-fx]+ +\(([0-9,]+)\) +\(([0-9,]+)\) +([^(]*)"
    );
    let tables = &mut reader.now.cuda;
    if let Some(found) = focus.captures(text) {
        let (Ok(kernel), Some(block), Some(thread)) =
            (found[1].parse(), dim3::parse(&found[2]), dim3::parse(&found[3]))
        else {
            return;
        };
        tables.kernels.entry(kernel).or_default().device = found[4].parse().unwrap_or(0);
        let at = reader.now.thread(&found[0], || Who::Cuda(Focus { kernel, block, thread }));
        reader.select(Target::Thread(at));
    } else if let Some(found) = kernel.captures(text) {
        let kernel = tables.kernels.entry(found[1].parse().unwrap_or(0)).or_default();
        kernel.device = found[2].parse().unwrap_or(0);
        kernel.size = dim3::parse(&found[3]).zip(dim3::parse(&found[4])).map(Into::into);
        kernel.name = Some(found[5].trim().to_owned()).filter(|name| !name.is_empty());
    } else if let Some((number, _)) = text.strip_prefix("Kernel ").and_then(leading) {
        tables.listing = number;
    } else if text.starts_with("No CUDA") {
        (tables.has_no_kernels, reader.now.covers_gpu) = (true, true);
    } else if let Some(run) = run(text).filter(|run| run.count <= MOST_THREADS - tables.threads) {
        tables.threads += run.count;
        tables.kernels.entry(tables.listing).or_default().runs.push(run);
        reader.now.covers_gpu = true;
    } else {
        // A wrapped row of `info cuda warps` ends with two positions.
        reader.now.is_cut |= text.matches('(').count() > 2;
    }
}

/// A row, with `set cuda coalescing` on or off.
fn run(text: &str) -> Option<Run> {
    let row = pattern!(concat!(
        r"^[* \t]*\(([0-9,]+)\)[ \t]+\(([0-9,]+)\)[ \t]+(?:\(([0-9,]+)\)[ \t]+\(([0-9,]+)\)[ \t]+([0-9]+)[ \t]+)?",
        r"0x([0-9a-f]+)[ \t]+(?:[0-9]+ +[0-9]+ +[0-9]+ +[0-9]+ +)?([^ \t].*?)[ \t]+([0-9]+)(?:[ \t]|$)"
    ));
    let found = row.captures(text)?;
    let position = |at| dim3::parse(found.get(at)?.as_str());
    let first = [position(1)?, position(2)?];
    let file = Some(&found[7]).filter(|file| *file != "n/a");
    Some(Run {
        first,
        last: position(3).zip(position(4)).map_or(first, Into::into),
        count: found.get(5).map_or(Some(1), |count| count.as_str().parse().ok())?,
        address: u64::from_str_radix(&found[6], 16).ok(),
        frame: Frame {
            file: file.map(String::from),
            line: file.and(found[8].parse().ok()),
            ..Frame::default()
        },
    })
}

impl Kernel {
    /// Its grid and block, or else the smallest that hold its threads.
    pub fn extent(&self) -> [[u32; 3]; 2] {
        let corners = || self.runs.iter().flat_map(|run| [run.first, run.last]);
        let side = |part: usize, axis: usize| {
            corners().map(|at| at[part][axis].saturating_add(1)).max().unwrap_or(1)
        };
        self.size.unwrap_or_else(|| [0, 1].map(|part| [0, 1, 2].map(|axis| side(part, axis))))
    }
}

impl Run {
    /// Its threads by block, warp and mask. `None` if they do not fit that grid and block.
    pub fn lanes(&self, [grid, block]: [[u32; 3]; 2]) -> Option<Vec<([u32; 3], u8, u64)>> {
        let size = dim3::linear(block.map(|side| side.saturating_sub(1)), block)
            .map(|last| last + 1)
            .filter(|size| *size <= LARGEST_BLOCK)?;
        let number = |[at, thread]: [[u32; 3]; 2]| {
            dim3::linear(at, grid)?.checked_mul(size)?.checked_add(dim3::linear(thread, block)?)
        };
        let (mut next, last) = (number(self.first)?, number(self.last)?);
        (last.checked_sub(next)?.checked_add(1)? == self.count && last < u64::MAX).then_some(())?;
        let (mut lanes, [width, height, _]) = (Vec::new(), grid.map(u64::from));
        while next <= last {
            let (index, thread) = (next / size, next % size);
            let count = (last - next + 1).min(size - thread).min(32 - thread % 32);
            let at = [index % width, index / width % height, index / width / height].map(|at| at as u32);
            lanes.push((at, (thread / 32) as u8, ((1 << count) - 1) << (thread % 32)));
            next += count;
        }
        Some(lanes)
    }
}
