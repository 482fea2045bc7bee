//! One step of unwinding.

/// How to get from a frame to its caller's.
#[derive(Clone, Copy)]
pub struct Rule {
    /// The caller's stack pointer is `frame` above the frame pointer, or else above the stack pointer.
    pub from_fp: bool,
    pub frame: u32,
    /// How far below that the return address was saved.
    pub saved_pc: u32,
    /// The same for the frame pointer, or 0 if it is unchanged.
    pub saved_fp: u32,
}
