//! Runs real programs under the launcher and, wherever that makes sense, alone.

mod ending;
mod inheritance;
mod pid_one;
mod signals;
mod support;
mod terminal;
mod watcher;
