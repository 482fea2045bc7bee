//! The shared memory between a job and its watcher.
