//! Recordings from a GPU.
