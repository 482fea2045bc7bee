//! The real launcher, black box and watcher, against the stand-in driver in `testkit/`.

mod collector;
mod commands;
mod conditions;
mod cores;
mod formats;
mod guard;
mod harmless;
mod job;
mod ladder;
mod phases;
mod python;
mod recorded;
mod stalls;
mod testkit;
mod tracer;
