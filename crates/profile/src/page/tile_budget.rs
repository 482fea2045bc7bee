//! Holds the tiles that fit on the page, and lets the least wanted go.

use std::collections::BinaryHeap;

use super::html::TILE_MARKUP_BYTES;

/// The lowest is wanted most.
pub type Rating = u8;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kept {
    rating: Rating,
    id: u32,
    rows: u64,
    is_calls: bool,
    bytes: Vec<u8>,
}

pub struct TileBudget {
    room: u64,
    taken: u64,
    tiles: BinaryHeap<Kept>,
    /// No tile with this rating or a higher one would stay.
    refused: Option<Rating>,
    /// Those of other tiles, and those of driver calls.
    pub dropped_rows: [u64; 2],
}

impl TileBudget {
    pub fn new(room: u64) -> Self {
        Self { room, taken: 0, tiles: BinaryHeap::new(), refused: None, dropped_rows: [0; 2] }
    }

    /// Ids rise from call to call.
    pub fn offer(
        &mut self,
        id: u32,
        rating: Rating,
        rows: u64,
        is_calls: bool,
        pack: impl FnOnce() -> Vec<u8>,
    ) {
        if self.refused.is_some_and(|refused| rating >= refused) {
            self.dropped_rows[usize::from(is_calls)] += rows;
            return;
        }
        let bytes = pack();
        self.taken += bytes.len() as u64 + TILE_MARKUP_BYTES;
        self.tiles.push(Kept { rating, id, rows, is_calls, bytes });
        self.shrink_to(self.room);
    }

    pub fn shrink_to(&mut self, room: u64) {
        while self.taken > room
            && let Some(tile) = self.tiles.pop()
        {
            self.taken -= tile.bytes.len() as u64 + TILE_MARKUP_BYTES;
            self.dropped_rows[usize::from(tile.is_calls)] += tile.rows;
            self.refused = Some(tile.rating);
        }
    }

    pub fn into_tiles(self) -> Vec<(u32, Vec<u8>)> {
        self.tiles.into_sorted_vec().into_iter().map(|tile| (tile.id, tile.bytes)).collect()
    }
}
