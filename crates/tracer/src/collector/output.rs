//! The collector's tables and JSON.

use std::fmt::Write;

use gpuwhy_ring::trace::{KINDS, KindStatus};

use super::view::{PhaseRow, View};

/// Escapes what could end a JSON string or steer a terminal.
fn escaped(name: &std::ffi::CStr, also: &str) -> String {
    let escape = |c: char| match c {
        _ if also.contains(c) => format!("\\{c}"),
        _ if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') => {
            format!("\\u{:04x}", c as u32)
        }
        _ => c.into(),
    };
    name.to_string_lossy().chars().map(escape).collect()
}

fn kinds<'a>(view: &'a View) -> impl Iterator<Item = (&'static str, KindStatus, u64)> + 'a {
    KINDS.iter().zip(&view.kinds).map(|(kind, row)| {
        (kind.name, KindStatus::from_code(row.status as u8).unwrap_or(KindStatus::Disabled), row.records)
    })
}

pub fn tables(view: &View) -> String {
    let platform = if view.is_gb10 { "HARDWARE_COHERENT_UMA (GB10)" } else { "standard" };
    let mut text = format!("\n=== CUPTI Collector — Kind Status ===\nPlatform : {platform}\n");
    let _ = writeln!(text, "{:30} {:10} RECORDS\n{:-<30} {:-<10} {:-<8}", "KIND", "STATUS", "", "", "");
    for (name, status, records) in kinds(view) {
        let _ = writeln!(text, "{name:30} {:10} {records:8}", status.label());
    }
    if !view.phases.is_empty() {
        text += "\n=== Phase Summary ===\n";
    }
    for PhaseRow { name, start_ns, end_ns, counts: c } in &view.phases {
        let ms = if *end_ns == 0 { view.now_ns } else { *end_ns }.saturating_sub(*start_ns) as f64 / 1e6;
        let _ = writeln!(text, "Phase: {}  ({ms:.2} ms)", escaped(name, ""));
        let _ = writeln!(
            text,
            "  kernels={}  memcpy_bytes={}  runtime={}  driver={}  sync={}  memory2={}",
            c.kernels,
            c.memcpy_bytes,
            c.runtime_calls,
            c.driver_calls,
            c.synchronizations,
            c.memory_operations
        );
        let _ = writeln!(
            text,
            "  memset={}  nvlink={}  overhead={:.3} ms",
            c.memsets,
            c.nvlink_records,
            c.overhead as f64 / 1e6
        );
    }
    text
}

pub fn json(view: &View) -> String {
    let list = |items: Vec<String>| {
        items.iter().map(|item| format!("\n    {{{item}}}")).collect::<Vec<_>>().join(",")
    };
    let kind = |(name, status, records): (_, KindStatus, _)| {
        format!(r#""kind": "{name}", "status": "{}", "records": {records}"#, status.word())
    };
    let phase = |PhaseRow { name, start_ns, end_ns, counts: c }: &PhaseRow| {
        let numbers = [
            ("ts_start_ns", *start_ns),
            ("ts_end_ns", *end_ns),
            ("kernel_count", c.kernels),
            ("memcpy_bytes", c.memcpy_bytes),
            ("memset_count", c.memsets),
            ("runtime_count", c.runtime_calls),
            ("driver_count", c.driver_calls),
            ("memory2_count", c.memory_operations),
            ("nvlink_records", c.nvlink_records),
            ("sync_count", c.synchronizations),
            ("overhead_ns", c.overhead),
        ];
        numbers.iter().fold(format!(r#""name": "{}""#, escaped(name, "\"\\")), |text, (key, value)| {
            format!(r#"{text}, "{key}": {value}"#)
        })
    };
    format!(
        "{{\n  \"platform\": \"{}\",\n  \"hw_coherent_uma\": {},\n  \"kinds\": [{}\n  ],\n  \"phases\": [{}\n  ]\n}}\n",
        if view.is_gb10 { "HARDWARE_COHERENT_UMA" } else { "standard" },
        view.is_gb10,
        list(kinds(view).map(kind).collect()),
        list(view.phases.iter().map(phase).collect()),
    )
}
