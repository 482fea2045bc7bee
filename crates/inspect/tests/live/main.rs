//! Samples real C and Python programs.

mod access;
mod deadlocks;
mod harmless;
mod native;
mod processes;
mod python;
mod python_locks;
mod support;
mod titles;
mod waits;
