//! What the sampler is asked to do.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The user's choices. Paths are absolute.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    pub plugins: Vec<OsString>,
    pub sysfs: Option<OsString>,
    pub prometheus: Option<OsString>,
    /// For one source, or else for every built-in one. No period turns it off.
    pub periods: Vec<(Option<String>, Option<Duration>)>,
    pub counters: Vec<(String, Vec<String>)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub options: Options,
    /// The job's folder.
    pub output: OsString,
    /// The most bytes that the samples may take.
    pub room: u64,
    /// There is no job, so the sampler may use the terminal.
    pub alone: bool,
}

impl Options {
    /// Each plugin once, with the name of its source: `libfan.so.1` is `fan`.
    pub fn named_plugins(&self) -> Vec<(String, &OsString)> {
        let mut named: Vec<(String, &OsString)> = Vec::new();
        for path in &self.plugins {
            let file = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
            let stem = file.split_once(".so").map_or(&*file, |(stem, _)| stem);
            let stem = stem.strip_prefix("lib").filter(|rest| !rest.is_empty()).unwrap_or(stem);
            let is_taken = stem.is_empty() || crate::builtin_names().any(|name| name == stem);
            let stem = if is_taken { format!("{stem}-plugin") } else { stem.to_owned() };
            let mut names = std::iter::once(stem.clone()).chain((2..).map(|twin| format!("{stem}-{twin}")));
            let name = names.find(|name| named.iter().all(|(other, _)| other != name));
            if named.iter().all(|(_, other)| *other != path) {
                named.extend(name.map(|name| (name, path)));
            }
        }
        named
    }

    /// `None` if the source keeps its own, and `Some(None)` if it is turned off.
    pub(crate) fn period(&self, source: &str, is_plugin: bool) -> Option<Option<Duration>> {
        let last = |name: Option<&str>| self.periods.iter().rfind(|(of, _)| of.as_deref() == name);
        last(Some(source)).or(last(None).filter(|_| !is_plugin)).map(|(_, period)| *period)
    }

    pub(crate) fn counters(&self, source: &str) -> Option<Vec<String>> {
        let lists = self.counters.iter().filter(|(of, _)| of == source);
        lists.map(|(_, names)| names.clone()).reduce(|a, b| [a, b].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plugins_get_names_of_their_own() {
        let paths = ["/a/libfan.so.1", "/b/fan.so", "/a/libfan.so.1", "/libheartbeat.so", "/lib.so"];
        let options = Options { plugins: paths.map(OsString::from).into(), ..Options::default() };
        let names: Vec<String> = options.named_plugins().into_iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["fan", "fan-2", "heartbeat-plugin", "lib"]);
    }
}
