//! The small text files of sysfs and of cgroups. Whatever cannot be read or understood is `None`.

use std::io::Read;
use std::path::{Path, PathBuf};

/// The kernel gives a file's beginning in one read, and each read costs it the whole file.
pub fn text(path: impl AsRef<Path>) -> Option<String> {
    let mut bytes = [0; 8192];
    let length = std::fs::File::open(path).ok()?.read(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes[..length]).trim().to_owned())
}

pub fn number(path: impl AsRef<Path>) -> Option<u64> {
    leading_number(&text(path)?)
}

/// Of "17", "0x11", "17@1712.5" and "4: ACTIVE", but not of "N/A (no PMA)" or "max".
pub fn leading_number(text: &str) -> Option<u64> {
    let word = text.split(['@', ':', ' ', '\n']).next()?;
    word.strip_prefix("0x").map_or_else(|| word.parse().ok(), |hex| u64::from_str_radix(hex, 16).ok())
}

/// From lines such as "oom_kill 2" and "MemTotal:  24 kB".
pub fn field(text: &str, name: &str) -> Option<u64> {
    let value = |line: &str| leading_number(line.strip_prefix(name)?.strip_prefix([' ', ':'])?.trim_start());
    text.lines().find_map(value)
}

/// The names in a folder and their paths, in order. Devices are symbolic links.
pub fn entries(folder: impl AsRef<Path>) -> Vec<(String, PathBuf)> {
    let entries = folder.as_ref().read_dir().into_iter().flatten().flatten();
    let mut entries: Vec<_> =
        entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path()))).collect();
    entries.sort();
    entries
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn what_is_no_number_is_absent() {
        assert_eq!(["N/A (no PMA)", "max", "", "-1", "@1.5", "1.5"].map(leading_number), [None; 6]);
        assert_eq!(field("oom_kill_disable 0\noom 1", "oom_kill"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_number_is_found_whatever_follows_it(n: u64, after in "([@: ].*)?", before in "[a-z_]{1,9}") {
            prop_assert_eq!(leading_number(&format!("{n}{after}")), Some(n));
            prop_assert_eq!(leading_number(&format!("{n:#x}{after}")), Some(n));
            prop_assert_eq!(field(&format!("Key{before} 1\nKey:  {n}{after}"), "Key"), Some(n));
        }
    }
}
