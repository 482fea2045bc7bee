//! Brings the units that plugins are likely to use to their base.

const BASES: [(&str, &[&str]); 8] = [
    ("bytes", &["B", "byte"]),
    ("seconds", &["s", "second"]),
    ("watts", &["W", "watt"]),
    ("joules", &["J", "joule"]),
    ("hertz", &["Hz"]),
    ("volts", &["V", "volt"]),
    ("amperes", &["A", "ampere"]),
    ("celsius", &["C", "°C"]),
];

const PREFIXES: [(&[&str], f64); 10] = [
    (&[""], 1.0),
    (&["n", "nano"], 1e-9),
    (&["u", "µ", "micro"], 1e-6),
    (&["m", "milli"], 1e-3),
    (&["k", "kilo"], 1e3),
    (&["M", "mega"], 1e6),
    (&["G", "giga"], 1e9),
    (&["Ki"], 1024.0),
    (&["Mi"], 1048576.0),
    (&["Gi"], 1073741824.0),
];

/// The base unit, and how many of it this one is. An unknown unit is its own base.
pub fn base(unit: String) -> (String, f64) {
    if unit == "%" || unit == "percent" {
        return ("ratio".into(), 0.01);
    }
    let known = BASES.iter().find_map(|(base, others)| {
        let mut prefixes = [base].into_iter().chain(*others).filter_map(|name| unit.strip_suffix(name));
        let (_, scale) =
            prefixes.find_map(|prefix| PREFIXES.iter().find(|(names, _)| names.contains(&prefix)))?;
        Some((base.to_string(), *scale))
    });
    known.unwrap_or((unit, 1.0))
}

#[cfg(test)]
mod tests {
    #[test]
    fn multiples_are_converted_and_the_unknown_stays() {
        for (unit, base, scale) in [
            ("mW", "watts", 1e-3),
            ("MiB", "bytes", 1048576.0),
            ("milliseconds", "seconds", 1e-3),
            ("%", "ratio", 0.01),
            ("bytes", "bytes", 1.0),
            ("packets", "packets", 1.0),
            ("", "", 1.0),
        ] {
            assert_eq!(super::base(unit.into()), (base.into(), scale));
        }
    }
}
