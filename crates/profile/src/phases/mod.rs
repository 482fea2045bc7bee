//! Phases, summed by their nested paths.

mod attribution;
mod innermost;
mod timeline;
mod tree;

pub use attribution::Attribution;
pub use innermost::Innermost;
pub use tree::{Phase, Phases, Tally, Tree};
