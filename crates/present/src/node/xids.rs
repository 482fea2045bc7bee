//! What NVIDIA's Xids mean. The numbers are those of the driver's `nverror.h`.

pub fn meaning(code: u64) -> Option<&'static str> {
    Some(match code {
        13 => "a kernel raised an exception",
        31 => "a page fault",
        43 => "it stopped a faulting program's work",
        45 => "it cleaned up after an earlier error or a killed process",
        48 => "a double-bit error in its memory",
        62 => "its power controller has halted",
        63 => "it has set a bad row of its memory aside",
        64 => "it could not set a bad row of its memory aside",
        74 => "an NVLink error",
        79 => "it has fallen off the bus",
        92 => "many single-bit errors in its memory",
        94 => "an error in its memory, contained to one process",
        95 => "an error in its memory that could not be contained",
        109 => "a context switch timed out",
        119 => "its firmware does not answer",
        120 => "its firmware has failed",
        140 => "an error in its memory from which it could not recover",
        144..=150 => "an NVLink error",
        154 => "the driver asks for it to be reset or drained",
        _ => return None,
    })
}
