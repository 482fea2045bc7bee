//! `gpuwhy report` and `gpuwhy export` as a user runs them, with the real readers of the exports as judges.

mod files;
mod kineto;
mod perfetto;
mod recorded;
mod report;
mod selection;
mod support;
mod synthetic;
mod telemetry;
