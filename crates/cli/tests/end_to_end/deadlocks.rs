//! Hangs among threads and processes, which need no GPU.
