//! Hangs in processes and threads that are hard to reach.
