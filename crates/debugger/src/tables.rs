//! Reads cuda-gdb's tables of devices, kernels and threads. Each reader gives `None` for a table that makes
//! no sense.

use std::collections::BTreeMap;

use gpuwhy_cubin::{Launch, RawLanes, dim3};
use gpuwhy_recording::snapshot::GpuDevice;

use crate::mi::Value;

const LANES: u64 = 32;
const LARGEST_BLOCK: u64 = 1024;
/// Several times what any GPU holds.
const MOST_THREADS: u64 = 1 << 22;

#[derive(Clone, Debug, Default)]
pub struct Kernel {
    /// cuda-gdb's number for it.
    pub number: u64,
    pub device: u32,
    pub launch: Launch,
    pub blocks: BTreeMap<[u32; 3], Vec<RawLanes>>,
}

impl Kernel {
    /// The command that turns the debugger to one lane.
    pub fn focus(&self, [x, y, z]: [u32; 3], warp: u8, lane: u32) -> String {
        let [i, j, k] = coordinates(u64::from(warp) * LANES + u64::from(lane), self.launch.block);
        format!("-cuda-focus-switch kernel {} block ({x},{y},{z}) thread ({i},{j},{k})", self.number)
    }

    /// Adds a row of threads that are at one address and follow each other, maybe through several blocks.
    fn add(&mut self, row: &Value, allowance: &mut u64) -> Option<()> {
        let Launch { grid, block, .. } = self.launch;
        let size = volume(block).filter(|size| (1..=LARGEST_BLOCK).contains(size))?;
        let pc = number(row.text("virtual_pc")?)?;
        let mut left = number(row.text("count")?)?;
        *allowance = allowance.checked_sub(left)?;
        let mut index = dim3::linear(triple(row.text("from_blockIdx")?)?, grid)?;
        let mut thread = dim3::linear(triple(row.text("from_threadIdx")?)?, block)?;
        while left > 0 {
            if thread == size {
                (index, thread) = (index + 1, 0);
            }
            (index < volume(grid)?).then_some(())?;
            let count = left.min(size - thread).min(LANES - thread % LANES);
            let (warp, mask) = ((thread / LANES) as u8, (((1 << count) - 1u64) << (thread % LANES)) as u32);
            let lanes = self.blocks.entry(coordinates(index, grid)).or_default();
            match lanes.iter_mut().rev().take_while(|other| other.warp == warp).find(|other| other.pc == pc) {
                Some(others) => others.mask |= mask,
                None => lanes.push(RawLanes { warp, mask, pc, ..RawLanes::default() }),
            }
            (thread, left) = (thread + count, left - count);
        }
        Some(())
    }
}

pub fn devices(table: &Value) -> Option<Vec<GpuDevice>> {
    let device = |row: &Value| {
        Some(GpuDevice {
            id: row.text("device")?.parse().ok()?,
            name: row.text("name").map(String::from),
            architecture: row.text("sm_type").map(String::from),
            units: row.text("num_sms").and_then(|text| text.parse().ok()),
            lanes_per_warp: row.text("num_lanes").and_then(|text| text.parse().ok()),
        })
    };
    rows(table)?.map(device).collect()
}

/// The kernels, without their blocks.
pub fn kernels(table: &Value) -> Option<Vec<Kernel>> {
    let kernel = |row: &Value| {
        let name = row.text("invocation").map(|call| call.rsplit_once('(').map_or(call, |(name, _)| name));
        let launch = Launch {
            // It is printed with a sign, and is negative for a launch from the device.
            id: row.text("grid")?.parse::<i64>().ok()? as u64,
            name: name.filter(|name| !name.is_empty()).map(String::from),
            grid: triple(row.text("gridDim")?)?,
            block: triple(row.text("blockDim")?)?,
            ..Launch::default()
        };
        let (number, device) = (number(row.text("kernel")?)?, row.text("device")?.parse().ok()?);
        Some(Kernel { number, device, launch, blocks: BTreeMap::new() })
    };
    rows(table)?.map(kernel).collect()
}

/// Gives the kernel its blocks.
pub fn add_threads(table: &Value, kernel: &mut Kernel) -> Option<()> {
    let mut allowance = MOST_THREADS;
    rows(table)?.try_for_each(|row| {
        (number(row.text("kernel")?)? == kernel.number).then(|| kernel.add(row, &mut allowance))?
    })
}

fn rows(results: &Value) -> Option<impl Iterator<Item = &Value>> {
    Some(results.items().next()?.get("body")?.items())
}

pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

pub fn triple(text: &str) -> Option<[u32; 3]> {
    dim3::parse(text.strip_prefix('(')?.strip_suffix(')')?)
}

fn volume(size: [u32; 3]) -> Option<u64> {
    size.into_iter().try_fold(1u64, |volume, side| volume.checked_mul(side.into()))
}

fn coordinates(index: u64, size: [u32; 3]) -> [u32; 3] {
    let [width, height, _] = size.map(|side| u64::from(side.max(1)));
    [index % width, index / width % height, index / width / height].map(|at| at as u32)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(grid: [u32; 3], block: [u32; 3], runs: &[([u32; 3], [u32; 3], u64, u64)]) -> Option<Kernel> {
        let rows = runs.iter().map(|([x, y, z], [i, j, k], count, pc)| {
            format!(
                "Row={{kernel=\"0\",from_blockIdx=\"({x},{y},{z})\",from_threadIdx=\"({i},{j},{k})\",\
                 count=\"{count}\",virtual_pc=\"{pc:#x}\"}}"
            )
        });
        let table = crate::mi::result(&format!("^done,T={{body=[{}]}}", rows.collect::<Vec<_>>().join(",")));
        let mut kernel = Kernel { launch: Launch { grid, block, ..Launch::default() }, ..Kernel::default() };
        add_threads(&table.unwrap(), &mut kernel).map(|()| kernel)
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn every_thread_lands_in_its_lane(
            grid in [1..4u32, 1..4u32, 1..3u32],
            block in [1..40u32, 1..4u32, 1..3u32],
            lengths in prop::collection::vec((1..150u64, prop::option::of(1..4u64)), 1..20),
        ) {
            let mut threads = Vec::new();
            let all = |[x, y, z]: [u32; 3]| {
                (0..z).flat_map(move |k| (0..y).flat_map(move |j| (0..x).map(move |i| [i, j, k])))
            };
            for index in all(grid) {
                threads.extend(all(block).enumerate().map(|(number, thread)| (index, number, thread)));
            }
            let (mut rest, mut runs, mut expected) = (&threads[..], Vec::new(), BTreeMap::new());
            for (length, pc) in lengths {
                let run = rest.split_off(..rest.len().min(length as usize)).unwrap();
                // A run without an address is of threads that have exited.
                let (Some(first), Some(pc)) = (run.first(), pc) else { continue };
                runs.push((first.0, first.2, run.len() as u64, pc));
                for (index, number, _) in run {
                    *expected.entry((*index, (number / 32) as u8, pc)).or_insert(0u32) |= 1 << (number % 32);
                }
            }
            let blocks = read(grid, block, &runs).unwrap().blocks;
            let found = blocks.iter().flat_map(|(&at, all)| all.iter().map(move |l| ((at, l.warp, l.pc), l.mask)));
            prop_assert_eq!(found.collect::<BTreeMap<_, _>>(), expected);
        }

        #[test]
        fn wild_numbers_do_not_panic(
            sides in prop::array::uniform12(prop::sample::select(vec![0, 1, 1, 2, 33, 1024, u32::MAX])),
            count in prop::sample::select(vec![0, 1, 70, u64::MAX]),
        ) {
            let [grid, block, index, thread] = sides.as_chunks().0.try_into().unwrap();
            if let Some(kernel) = read(grid, block, &[(index, thread, count, 16)]) {
                let lanes = kernel.blocks.values().flatten().map(|lanes| u64::from(lanes.mask.count_ones()));
                prop_assert_eq!(lanes.sum::<u64>(), count);
            }
        }
    }

    #[test]
    fn a_run_past_the_grid_is_refused() {
        assert!(read([2, 1, 1], [32, 1, 1], &[([1, 0, 0], [0; 3], 33, 16)]).is_none());
    }
}
