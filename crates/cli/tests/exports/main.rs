//! `gpuwhy report` and `gpuwhy export` as a user runs them, with the real readers of the exports as judges.

mod files;
mod kineto;
mod page;
mod perfetto;
mod pprof;
mod progress;
mod recorded;
mod report;
mod selection;
mod sqlite;
mod support;
mod synthetic;
mod telemetry;
