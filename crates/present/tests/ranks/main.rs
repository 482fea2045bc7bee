//! Verdicts on synthetic jobs of many ranks. Those that a GPU recorded are replayed with the rest of the zoo.

mod alone;
mod collectives;
mod job;
mod stacks;
mod warps;
