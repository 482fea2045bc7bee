//! The sampler's options, which `run` and `sample` share.

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use gpuwhy_sampler::{Options, builtin_names};

use crate::values;

const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
const MOST_LIST_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Choices {
    /// A shared library that samples something more; may be given again
    #[arg(long = "plugin", value_name = "FILE", env = "GPUWHY_PLUGIN", value_delimiter = ':')]
    plugins: Vec<std::ffi::OsString>,
    /// Keep the latest values in this file, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE", env = "GPUWHY_PROMETHEUS")]
    prometheus: Option<PathBuf>,
    /// How often a source is read, or all built-in ones are: 500ms, nvml=5s, cxi=never [default: 1s]
    #[arg(long = "period", value_name = "[SOURCE=]DURATION", env = "GPUWHY_PERIOD", value_delimiter = ',', value_parser = period)]
    periods: Vec<(Option<String>, Option<Duration>)>,
    /// The counters of a source to record: cxi=pct_sct_timeouts,rh:nacks, or cxi=@FILE, or cxi=all
    #[arg(long, value_name = "SOURCE=LIST", env = "GPUWHY_COUNTERS", value_delimiter = ';', value_parser = counters)]
    counters: Vec<(String, Vec<String>)>,
    /// The folder that stands for /sys
    #[arg(long, value_name = "DIR", env = "GPUWHY_SYSFS", value_parser = PathBufValueParser::new().try_map(folder))]
    sysfs: Option<PathBuf>,
}

impl Choices {
    pub fn asks_for_output(&self) -> bool {
        !self.plugins.is_empty() || self.prometheus.is_some()
    }

    /// Exits on wrong usage.
    pub fn options(&self) -> Options {
        // Without a slash, the loader would search for a plugin elsewhere.
        let absolute = |path: &std::ffi::OsStr| std::path::absolute(path).map_or(path.to_owned(), Into::into);
        let options = Options {
            plugins: self.plugins.iter().filter(|path| !path.is_empty()).map(|path| absolute(path)).collect(),
            sysfs: self.sysfs.clone().map(Into::into),
            prometheus: self.prometheus.as_ref().map(|path| absolute(path.as_os_str())),
            periods: self.periods.clone(),
            counters: self.counters.clone(),
        };
        let plugins = options.named_plugins().into_iter().map(|(name, _)| name);
        let sources: Vec<String> = builtin_names().map(String::from).chain(plugins).collect();
        let mut named = self
            .periods
            .iter()
            .filter_map(|(name, _)| name.as_ref())
            .chain(self.counters.iter().map(|(name, _)| name));
        let listed: usize =
            self.counters.iter().flat_map(|(_, names)| names).map(|name| name.len() + 1).sum();
        let why = match named.find(|name| !sources.contains(name)) {
            Some(name) => format!("there is no source {name:?}; the sources are {}\n", sources.join(", ")),
            None if listed > MOST_LIST_BYTES => {
                format!("the lists of --counters may take {} KiB in all\n", MOST_LIST_BYTES >> 10)
            }
            None => return options,
        };
        clap::Error::raw(clap::error::ErrorKind::InvalidValue, why).exit()
    }
}

fn folder(path: PathBuf) -> Result<PathBuf, String> {
    let path = path.canonicalize().map_err(|error| error.to_string())?;
    if path.is_dir() { Ok(path) } else { Err("it is not a folder".into()) }
}

fn period(text: &str) -> Result<(Option<String>, Option<Duration>), String> {
    let (source, text) =
        text.rsplit_once('=').map_or((None, text), |(source, text)| (Some(source.trim().into()), text));
    if ["never", "off"].iter().any(|word| text.trim().eq_ignore_ascii_case(word)) {
        return Ok((source, None));
    }
    let period = values::duration_from(SHORTEST_PERIOD, text).map_err(|why| format!("{why}, or `never`"))?;
    Ok((source, Some(period)))
}

fn counters(text: &str) -> Result<(String, Vec<String>), String> {
    let (source, list) =
        text.split_once('=').ok_or("expected a source, `=` and its counters, as in cxi=all")?;
    let names = match list.trim().strip_prefix('@') {
        Some(path) => names(&read(path).map_err(|why| format!("cannot read {path}: {why}"))?),
        None => names(list),
    };
    Ok((source.trim().into(), names?))
}

/// As editors on any system save it.
fn read(path: &str) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(4 * MOST_LIST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > 4 * MOST_LIST_BYTES {
        return Err(std::io::Error::other(format!("it is larger than {} KiB", MOST_LIST_BYTES >> 8)));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Between commas, spaces or lines. `#` begins a comment.
fn names(text: &str) -> Result<Vec<String>, String> {
    let lines = text.split(['\n', '\r']).filter_map(|line| line.split('#').next());
    let is_gap = |c: char| c.is_whitespace() || ",;\"'\u{200b}\u{1a}".contains(c);
    let names: Vec<String> =
        lines.flat_map(|line| line.split(is_gap)).filter(|name| !name.is_empty()).map(Into::into).collect();
    match names.iter().find(|name| name.contains(|c: char| c.is_control() || c == '\u{fffd}')) {
        Some(name) => Err(format!("{:?} is no counter's name", name.chars().take(40).collect::<String>())),
        None if names.is_empty() => Err("it names no counter".into()),
        None => Ok(names),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_are_for_one_source_or_for_all() {
        assert_eq!(period("50ms"), Ok((None, Some(Duration::from_millis(50)))));
        assert_eq!(period(" nvml = 5"), Ok((Some("nvml".into()), Some(Duration::from_secs(5)))));
        assert_eq!(period("cxi=Never"), Ok((Some("cxi".into()), None)));
        assert!(period("host=1ms").unwrap_err().contains("between 10ms"));
    }

    #[test]
    fn a_list_reads_the_same_however_it_was_saved() {
        let text = "\u{feff}# Timeouts\r\n  pct_sct_timeouts  # ours\r\n\r\n\"rh:nacks\",";
        let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &wide] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(
                counters(&format!("cxi=@{}", file.path().display())),
                counters("cxi=pct_sct_timeouts,rh:nacks")
            );
        }
        assert_eq!(counters("cxi=a, b").unwrap().1, ["a", "b"]);
        assert!(counters("cxi=@/dev/zero").unwrap_err().contains("larger than"));
        assert!(counters("cxi=#").is_err() && counters("cxi").is_err());
    }
}
