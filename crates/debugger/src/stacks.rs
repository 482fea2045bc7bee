//! Reads call stacks and cubins, once for each place rather than for each warp.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;

use gpuwhy_cubin::{RawLanes, readable_name};
use gpuwhy_recording::snapshot::Frame;

use crate::mi::Value;
use crate::session::{Session, Stop};
use crate::tables::{Kernel, number, triple};

/// Running warps can be at thousands of addresses, and the job is paused meanwhile.
const MOST_STACKS: usize = 256;

#[derive(Clone, Default)]
pub struct Stack {
    /// The program counter, then the return addresses.
    addresses: Vec<u64>,
    frames: Vec<Frame>,
}

impl Stack {
    pub fn give_to(&self, lanes: &mut RawLanes) {
        (lanes.returns, lanes.fallback) = (self.addresses[1..].to_vec(), self.frames.clone());
    }
}

#[derive(Default)]
pub struct Stacks {
    /// By device and path.
    pub images: BTreeMap<(u32, String), Vec<u8>>,
    /// The callers of some lanes were not read.
    pub incomplete: bool,
    /// The functions whose cubins were looked for, by kernel.
    located: BTreeSet<(u64, Option<String>)>,
    read: usize,
}

impl Stacks {
    /// Gives the kernel's lanes their stacks, and its launch what only a stack can tell.
    pub fn read(&mut self, session: &mut Session<'_>, kernel: &mut Kernel) -> Result<(), Stop> {
        let blocks = std::mem::take(&mut kernel.blocks);
        let all = || blocks.iter().flat_map(|(&block, lanes)| lanes.iter().map(move |lanes| (block, lanes)));
        let mut by_address: HashMap<u64, Option<Stack>> = HashMap::new();
        let mut by_warp: HashMap<(u64, u8), Option<Stack>> = HashMap::new();
        for (block, lanes) in all() {
            if by_address.is_empty() || (!by_address.contains_key(&lanes.pc) && self.read < MOST_STACKS) {
                let stack = self.stack(session, kernel, block, lanes)?;
                by_warp.insert((lanes.pc, lanes.warp), stack.clone());
                by_address.insert(lanes.pc, stack);
            }
        }
        // A function that is not inlined can have several callers, as when a block's warps have roles.
        for (block, lanes) in all() {
            let called = matches!(by_address.get(&lanes.pc), Some(Some(stack)) if stack.addresses.len() > 1);
            if called && !by_warp.contains_key(&(lanes.pc, lanes.warp)) && self.read < MOST_STACKS {
                by_warp.insert((lanes.pc, lanes.warp), self.stack(session, kernel, block, lanes)?);
            }
        }
        kernel.blocks = blocks;
        let any_called = by_address.values().flatten().any(|stack| stack.addresses.len() > 1);
        for lanes in kernel.blocks.values_mut().flatten() {
            let own = by_warp.get(&(lanes.pc, lanes.warp)).and_then(Option::as_ref);
            match own.or_else(|| by_address.get(&lanes.pc)?.as_ref()) {
                Some(stack) => stack.give_to(lanes),
                None => self.incomplete |= any_called || by_address.contains_key(&lanes.pc),
            }
        }
        Ok(())
    }

    fn stack(
        &mut self,
        session: &mut Session<'_>,
        kernel: &mut Kernel,
        block: [u32; 3],
        lanes: &RawLanes,
    ) -> Result<Option<Stack>, Stop> {
        self.read += 1;
        let Ok(focus) = session.query(&kernel.focus(block, lanes.warp, lanes.mask.trailing_zeros()))? else {
            return Ok(None);
        };
        let cluster = focus.get("CudaFocus").and_then(|focus| triple(focus.text("clusterDim")?));
        kernel.launch.cluster =
            cluster.filter(|size| size.iter().any(|&side| side > 1)).or(kernel.launch.cluster);
        let Some(stack) = session.query("-stack-list-frames 0 63")?.ok().and_then(|frames| parse(&frames))
        else {
            return Ok(None);
        };
        kernel.launch.entry = kernel.launch.entry.or(stack.addresses.last().copied());
        for (address, frame) in stack.addresses.iter().zip(&stack.frames) {
            if self.located.insert((kernel.number, frame.function.clone())) {
                self.add_image(kernel.device, &session.ask(&format!("info symbol {address:#x}"))?);
            }
        }
        Ok(Some(stack))
    }

    /// cuda-gdb keeps each loaded cubin in a file, until it detaches.
    fn add_image(&mut self, device: u32, symbol: &str) {
        let Some(key) = file_of(symbol).map(|path| (device, path.to_owned())) else { return };
        if !self.images.contains_key(&key)
            && let Ok(image) = fs::read(&key.1)
        {
            self.images.insert(key, image);
        }
    }
}

/// From "NAME + OFFSET in section SECTION of FILE".
fn file_of(symbol: &str) -> Option<&str> {
    symbol.lines().find_map(|line| Some(line.split_once(" in section ")?.1.split_once(" of ")?.1))
}

pub fn parse(results: &Value) -> Option<Stack> {
    let mut stack = Stack::default();
    for frame in results.get("stack")?.items() {
        let Some(address) = frame.text("addr").and_then(number).filter(|&address| address != 0) else {
            break;
        };
        // With -G, inlined functions are frames of their own at the same address. The cubin names them again.
        if stack.addresses.last() == Some(&address) {
            continue;
        }
        stack.addresses.push(address);
        stack.frames.push(Frame {
            function: frame.text("func").filter(|&name| name != "??").map(readable_name),
            file: frame.text("fullname").or(frame.text("file")).map(String::from),
            line: frame.text("line").and_then(|line| line.parse().ok()),
            ..Frame::default()
        });
    }
    (!stack.addresses.is_empty()).then_some(stack)
}
