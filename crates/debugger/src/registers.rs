//! Registers and shared memory, read when a barrier or an mbarrier calls for them.

use std::collections::HashMap;

use gpuwhy_cubin::BlockState;

use crate::session::{Session, Stop};
use crate::tables::{Kernel, number};

const MOST_QUESTIONS: usize = 1024;

pub struct Registers<'a, 'b> {
    session: &'a mut Session<'b>,
    asked: usize,
    /// Something was wanted after the last question allowed.
    pub exhausted: bool,
    pub stop: Option<Stop>,
}

impl<'a, 'b> Registers<'a, 'b> {
    pub fn new(session: &'a mut Session<'b>) -> Self {
        Self { session, asked: 0, exhausted: false, stop: None }
    }

    pub fn of<'c>(&'c mut self, kernel: &'c Kernel, index: [u32; 3]) -> Block<'c, 'a, 'b> {
        Block { registers: self, kernel, index, focus: None, known: HashMap::new() }
    }

    fn ask<T>(&mut self, question: impl FnOnce(&mut Session<'b>) -> Result<T, Stop>) -> Option<T> {
        self.asked += 1;
        self.exhausted = self.asked > MOST_QUESTIONS;
        if self.exhausted || self.stop.is_some() {
            return None;
        }
        question(self.session).map_err(|stop| self.stop = Some(stop)).ok()
    }
}

/// A warp, and a lane of it.
type Lane = (u8, u32);

pub struct Block<'c, 'a, 'b> {
    registers: &'c mut Registers<'a, 'b>,
    kernel: &'c Kernel,
    index: [u32; 3],
    focus: Option<Lane>,
    known: HashMap<(Option<Lane>, String), Option<u64>>,
}

impl Block<'_, '_, '_> {
    /// With no lane, any of the block's will do.
    fn value(&mut self, lane: Option<Lane>, expression: String) -> Option<u64> {
        let key = (lane, expression);
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        let value = self.evaluate(lane.or(self.focus).or_else(|| self.live_lane(None))?, &key.1);
        self.known.insert(key, value);
        value
    }

    fn evaluate(&mut self, lane: Lane, expression: &str) -> Option<u64> {
        if self.focus != Some(lane) {
            let command = self.kernel.focus(self.index, lane.0, lane.1);
            self.registers.ask(|session| session.query(&command))?.ok()?;
            self.focus = Some(lane);
        }
        number(self.registers.ask(|session| session.ask(&format!("output/x {expression}")))?.trim())
    }

    fn live_lane(&self, warp: Option<u8>) -> Option<Lane> {
        let mut all = self.kernel.blocks.get(&self.index)?.iter();
        let lanes = all.find(|lanes| warp.is_none_or(|warp| warp == lanes.warp))?;
        Some((lanes.warp, lanes.mask.trailing_zeros()))
    }
}

impl BlockState for Block<'_, '_, '_> {
    fn register(&mut self, warp: u8, lane: u32, number: u8) -> Option<u32> {
        self.value(Some((warp, lane)), format!("$R{number}")).map(|value| value as u32)
    }

    fn uniform_register(&mut self, warp: u8, number: u8) -> Option<u32> {
        self.value(Some(self.live_lane(Some(warp))?), format!("$UR{number}")).map(|value| value as u32)
    }

    fn shared(&mut self, offset: u32) -> Option<u64> {
        self.value(None, format!("*(@shared unsigned long long *){offset}"))
    }
}
