//! Native stacks: unwound as addresses during a look, and given names afterwards.

mod cfi;
mod code;
mod files;
mod module;
mod space;
mod symbols;
mod unwind;

pub use files::{build_id, frames_in_file};
pub use module::Modules;
pub use space::{AddressSpace, Location, is_black_box};
pub use symbols::Symbols;
pub use unwind::{Start, unwind};
