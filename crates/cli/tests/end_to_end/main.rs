//! The real launcher, black box and watcher, against the stand-in driver in `testkit/`.

mod commands;
mod conditions;
mod harmless;
mod job;
mod ladder;
mod python;
mod recorded;
mod stalls;
mod testkit;
