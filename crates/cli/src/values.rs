//! Durations, sizes and lists, as people write them.

use std::time::Duration;

use bytesize::ByteSize;
use gpuwhy_recording::MIN_KEEP;
use gpuwhy_ring::trace::{COMMON_KINDS, KINDS};

/// The watcher checks ten times a second.
const SHORTEST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OrNever(pub Option<Duration>);

/// A bare number is seconds, as for `timeout` and `sleep`.
pub fn duration(text: &str) -> Result<Duration, String> {
    duration_from(SHORTEST, text)
}

pub fn duration_from(shortest: Duration, text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    match parsed.ok_or("expected a duration, such as 10s, 5m or 1h30m")? {
        duration if (shortest..=LONGEST).contains(&duration) => Ok(duration),
        _ => Err(format!("it must be between {}ms and 365d", shortest.as_millis())),
    }
}

pub fn or_never(text: &str) -> Result<OrNever, String> {
    if text.trim().eq_ignore_ascii_case("never") {
        return Ok(OrNever(None));
    }
    duration(text).map(|duration| OrNever(Some(duration))).map_err(|why| format!("{why}, or `never`"))
}

pub fn keep(text: &str) -> Result<u64, String> {
    match text.trim().parse::<ByteSize>().map_err(|_| "expected a size, such as 256MiB or 2GB")?.as_u64() {
        bytes if bytes >= MIN_KEEP => Ok(bytes),
        _ => Err(format!("it must be at least {}KiB", MIN_KEEP >> 10)),
    }
}

/// Gives a bit for each row of [`KINDS`].
pub fn kinds(text: &str) -> Result<u32, String> {
    let bits = |word: &str| {
        let name = word.to_uppercase().replace('-', "_");
        let row = KINDS.iter().position(|kind| kind.name == name.trim_start_matches("CUPTI_ACTIVITY_KIND_"));
        row.map(|row| 1 << row).or((name == "ALL").then_some((1 << COMMON_KINDS) - 1))
    };
    let known = || KINDS.map(|kind| kind.name.to_lowercase()).join(", ");
    let words = text.split([',', ' ']).map(str::trim).filter(|word| !word.is_empty());
    let all = words.map(|word| bits(word).ok_or_else(|| format!("{word:?} is not one of all, {}", known())));
    all.reduce(|a, b| Ok(a? | b?)).unwrap_or_else(|| Err(format!("expected some of all, {}", known())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for (text, ms) in [
            ("10s", 10_000),
            ("10", 10_000),
            ("0.5", 500),
            ("1.5s", 1500),
            (" 1h 30m\r", 5_400_000),
            ("2min", 120_000),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(ms)), "{text:?}");
        }
        for text in ["", "0", "-1", "1ms", "nan", "inf", "1e30", "soon", "never", "9999years"] {
            assert!(duration(text).is_err(), "{text:?}");
        }
        assert_eq!(or_never("Never"), Ok(OrNever(None)));
    }

    #[test]
    fn kinds_are_named_in_any_case() {
        assert_eq!(
            ["kernel, MEMSET,", "CUPTI_ACTIVITY_KIND_MEMCPY", "all,concurrent-kernel"].map(kinds),
            [Ok(0b101), Ok(0b10), Ok(0x5fff)]
        );
        assert!(
            kinds("kernel,kernels").unwrap_err().contains("\"kernels\" is not one of") && kinds(",").is_err()
        );
    }

    #[test]
    fn sizes_have_units_and_a_floor() {
        assert_eq!(["256MiB", "1 GB", "1.5mib"].map(keep), [Ok(256 << 20), Ok(1_000_000_000), Ok(3 << 19)]);
        assert!(keep("100").unwrap_err().contains("256KiB"));
        assert!(keep("lots").is_err());
    }
}
