//! Turns addresses into stacks, and stores each frame and each site once.

use std::collections::HashMap;
use std::hash::Hash;

use gpuwhy_recording::SourceFile;
use gpuwhy_recording::snapshot::{Frame, GpuSite, GpuWait};

use crate::cubin::Cubin;
use crate::raw::Sources;

const DEEPEST_STACK: usize = 128;
/// A few bytes of a core dump can stand for a deep stack of long names, so their sum is limited.
const MOST_STORED: usize = 100_000;

#[derive(Default)]
pub struct Sites {
    frames: Interned<Frame>,
    sites: Interned<GpuSite>,
    /// Inline chains by image and address.
    chains: HashMap<(usize, u64), Chain>,
    /// The frames of all chains and all sites.
    stored: usize,
}

struct Chain {
    frames: Vec<u32>,
    /// The offset in the function, where no line is known.
    offset: Option<u64>,
}

/// An instruction, and the number and content of the image that holds it, if any does.
pub type Address<'a, 'b> = (u64, Option<(usize, &'b Cubin<'a>)>);

impl Sites {
    /// The site of a stack of instructions, from the innermost outwards. If the first is the poll of a loop,
    /// `loop_branch` closes that loop.
    pub fn at<'a: 'b, 'b>(
        &mut self,
        addresses: impl Iterator<Item = Address<'a, 'b>>,
        loop_branch: Option<Address<'a, 'b>>,
        wait: GpuWait,
    ) -> u32 {
        let mut site = GpuSite { wait, ..GpuSite::default() };
        let most = if self.is_full() { 1 } else { DEEPEST_STACK };
        let branch = loop_branch.map(|branch| self.chain(branch).frames.clone());
        for (depth, address) in addresses.take(most).enumerate() {
            let chain = self.chain(address);
            let mut frames = &chain.frames[..];
            if depth == 0 {
                site.offset = chain.offset.filter(|_| site.wait != GpuWait::Running);
                frames = branch.as_ref().map_or(frames, |branch| of_loop(frames, branch));
            }
            site.stack.extend(frames.iter().take(most - site.stack.len()));
        }
        let (known, depth) = (self.sites.0.len(), site.stack.len());
        let id = self.sites.id(site);
        self.stored += if id as usize == known { depth } else { 0 };
        id
    }

    /// From here on, new stacks keep only their innermost frame.
    pub fn is_full(&self) -> bool {
        self.stored > MOST_STORED
    }

    fn chain(&mut self, (pc, image): Address<'_, '_>) -> &Chain {
        let most = if self.is_full() { 1 } else { DEEPEST_STACK };
        self.chains.entry((image.map_or(usize::MAX, |(id, _)| id), pc)).or_insert_with(|| {
            let mut frames = image.map_or_else(|| vec![Frame::default()], |(_, cubin)| cubin.frames(pc));
            frames.truncate(most);
            self.stored += frames.len();
            let start = image.and_then(|(_, cubin)| cubin.function(pc)).map_or(0, |f| f.address);
            let offset = frames.iter().all(|frame| frame.line.is_none()).then_some(pc - start);
            Chain { frames: frames.into_iter().map(|frame| self.frames.id(frame)).collect(), offset }
        })
    }

    /// The site of a stack that someone else has symbolised.
    pub fn of_frames(&mut self, frames: &[Frame], wait: GpuWait) -> u32 {
        let stack = frames.iter().take(DEEPEST_STACK).map(|frame| self.frames.id(frame.clone())).collect();
        self.sites.id(GpuSite { stack, offset: None, wait })
    }

    /// Asks for each source file once.
    pub fn finish(self, sources: Sources<'_>) -> (Vec<GpuSite>, Vec<Frame>) {
        let mut frames = self.frames.into_vec();
        let mut by_file: Vec<&mut Frame> = frames.iter_mut().filter(|frame| frame.line.is_some()).collect();
        by_file.sort_by(|a, b| a.file.cmp(&b.file));
        for same_file in by_file.chunk_by_mut(|a, b| a.file == b.file) {
            let read = |file: &str| Some(SourceFile::new(file, &sources(file)?));
            let Some(source) = same_file[0].file.as_deref().and_then(read) else { continue };
            for frame in same_file {
                frame.source = frame.line.and_then(|number| source.line(number));
            }
        }
        (self.sites.into_vec(), frames)
    }
}

/// A poll's frames, from the function that holds its loop outwards. In `while (peek(flag) == 0)` the wait is
/// at that line and not in `peek`, which every wait of a program may share.
fn of_loop<'a>(poll: &'a [u32], branch: &[u32]) -> &'a [u32] {
    let shared = poll.iter().rev().zip(branch.iter().rev()).take_while(|(a, b)| a == b).count();
    &poll[poll.len().saturating_sub(branch.len().min(shared + 1))..]
}

#[derive(Default)]
struct Interned<T>(HashMap<T, u32>);

impl<T: Hash + Eq> Interned<T> {
    fn id(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }

    fn into_vec(self) -> Vec<T> {
        let mut values: Vec<_> = self.0.into_iter().collect();
        values.sort_unstable_by_key(|&(_, id)| id);
        values.into_iter().map(|(value, _)| value).collect()
    }
}
