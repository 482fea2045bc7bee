//! The job, its verdicts and findings, and what could not be seen.

use gpuwhy_present::render::{Detail, render};
use gpuwhy_present::words;
use gpuwhy_recording::snapshot::Gap;
use rusqlite::{Connection, Result, params};

use super::values::{integer, word};
use crate::report::Report;
use crate::verdicts::DatedVerdict;

fn ns(ms: u64) -> i64 {
    integer(ms.saturating_mul(1_000_000))
}

pub fn write(database: &Connection, report: &Report, verdicts: &[DatedVerdict], gaps: &[Gap]) -> Result<()> {
    let window = report.selection.window;
    database.prepare("INSERT INTO job_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?.execute(params![
        report.program,
        ns(report.started_unix_ms),
        ns(report.duration_ms),
        report.ending.map(words::ending),
        report.traced,
        window.from_ns.map(integer),
        window.to_ns.map(integer),
        env!("CARGO_PKG_VERSION"),
    ])?;
    let mut insert = database.prepare("INSERT INTO verdict_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
    for DatedVerdict { incident, unix_ms, resumed_after_ms, verdict } in verdicts {
        insert.execute(params![
            incident,
            ns(*unix_ms),
            resumed_after_ms.map(ns),
            word(verdict.kind),
            word(verdict.confidence),
            verdict.summary,
            render(verdict, Detail::OneScreen).join("\n"),
            gpuwhy_recording::json::to_string(verdict).ok(),
        ])?;
    }
    let mut insert = database.prepare("INSERT INTO finding_rows VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    for finding in &report.findings {
        insert.execute(params![
            finding.kind,
            finding.title,
            integer(finding.cost_ns),
            finding.share,
            finding.at,
            finding.evidence.join(" "),
            finding.advice,
            gpuwhy_recording::json::to_string(finding).ok(),
        ])?;
    }
    let mut insert = database.prepare("INSERT INTO gap_rows VALUES (?, ?, ?)")?;
    gaps.iter().try_for_each(|gap| insert.execute((&gap.what, &gap.why, &gap.fix)).map(drop))
}
