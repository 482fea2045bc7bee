//! Turns addresses into stacks, and stores each frame and each site once.

use std::collections::HashMap;
use std::hash::Hash;

use gpuwhy_recording::snapshot::{Frame, GpuSite, GpuWait};

use crate::cubin::Cubin;
use crate::raw::Sources;

const DEEPEST_STACK: usize = 128;
const LONGEST_SOURCE_LINE: usize = 160;

#[derive(Default)]
pub struct Sites {
    frames: Interned<Frame>,
    sites: Interned<GpuSite>,
    /// Inline chains by image and address.
    chains: HashMap<(usize, u64), Chain>,
}

struct Chain {
    frames: Vec<u32>,
    /// The offset in the function, where no line is known.
    offset: Option<u64>,
}

/// An instruction, and the number and content of the image that holds it, if any does.
pub type Address<'a, 'b> = (u64, Option<(usize, &'b Cubin<'a>)>);

impl Sites {
    /// The site of a stack of instructions, from the innermost outwards.
    pub fn at<'a: 'b, 'b>(&mut self, addresses: impl Iterator<Item = Address<'a, 'b>>, wait: GpuWait) -> u32 {
        let mut site = GpuSite { wait, ..GpuSite::default() };
        for (depth, (pc, image)) in addresses.enumerate() {
            let chain =
                self.chains.entry((image.map_or(usize::MAX, |(id, _)| id), pc)).or_insert_with(|| {
                    let frames = image.map_or_else(|| vec![Frame::default()], |(_, cubin)| cubin.frames(pc));
                    let start = image.and_then(|(_, cubin)| cubin.function(pc)).map_or(0, |f| f.address);
                    let offset = frames.iter().all(|frame| frame.line.is_none()).then_some(pc - start);
                    Chain { frames: frames.into_iter().map(|frame| self.frames.id(frame)).collect(), offset }
                });
            if depth == 0 && !matches!(site.wait, GpuWait::Running) {
                site.offset = chain.offset;
            }
            site.stack.extend(chain.frames.iter().take(DEEPEST_STACK - site.stack.len()));
        }
        self.sites.id(site)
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
            let Some(text) = same_file[0].file.as_deref().and_then(&mut *sources) else { continue };
            let lines: Vec<&str> = text.lines().collect();
            for frame in same_file {
                let line = frame.line.and_then(|line| lines.get((line as usize).checked_sub(1)?));
                let line = line.map(|line| line.trim()).filter(|line| !line.is_empty());
                frame.source = line.map(|line| line.chars().take(LONGEST_SOURCE_LINE).collect());
            }
        }
        (self.sites.into_vec(), frames)
    }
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
