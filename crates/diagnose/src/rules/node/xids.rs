//! What NVIDIA's Xids mean, and whose fault they usually are. The numbers are those of the driver's `nverror.h`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    Program,
    /// The GPU's, though it may go on.
    Hardware,
    /// The GPU cannot go on until it is reset.
    Fatal,
    Other,
}

pub fn explain(code: u64) -> (Option<&'static str>, Blame) {
    let (meaning, blame) = match code {
        13 => ("a kernel raised an exception", Blame::Program),
        31 => ("a page fault", Blame::Program),
        43 => ("it stopped a faulting program's work", Blame::Program),
        45 => ("it cleaned up after an earlier error or a killed process", Blame::Other),
        48 => ("a double-bit error in its memory", Blame::Hardware),
        62 => ("its power controller has halted", Blame::Fatal),
        63 => ("it has set a bad row of its memory aside", Blame::Other),
        64 => ("it could not set a bad row of its memory aside", Blame::Hardware),
        74 => ("an NVLink error", Blame::Hardware),
        79 => ("it has fallen off the bus", Blame::Fatal),
        92 => ("many single-bit errors in its memory", Blame::Other),
        94 => ("an error in its memory, contained to one process", Blame::Hardware),
        95 => ("an error in its memory that could not be contained", Blame::Fatal),
        109 => ("a context switch timed out", Blame::Other),
        119 => ("its firmware does not answer", Blame::Fatal),
        120 => ("its firmware has failed", Blame::Fatal),
        140 => ("an error in its memory from which it could not recover", Blame::Fatal),
        154 => ("the driver asks for it to be reset or drained", Blame::Hardware),
        _ => return (None, Blame::Other),
    };
    (Some(meaning), blame)
}
