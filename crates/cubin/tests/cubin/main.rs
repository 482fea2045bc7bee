//! The readers against nvdisasm and cuda-gdb, and against synthetic core dumps.

/// Ends a test that cannot run without nvcc and nvdisasm, and says so.
macro_rules! needs_toolkit {
    ($($result:expr)?) => {
        if crate::toolkit::folder("GPUWHY_TEST_CUDA", "a CUDA 13 toolkit with nvcc and nvdisasm").is_none() {
            return $($result)?;
        }
    };
}

mod cores;
mod debugger;
mod lines;
mod synthetic;
mod toolkit;
mod waits;
mod zoo;
