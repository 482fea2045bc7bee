//! A SQLite database. Its views are a promise to queries; the tables behind them may change.
//!
//! Each part of a recording has its own tables and its own function here, so more can be added.

use std::path::Path;

use foldhash::HashMap;
use gpuwhy_diagnose::describe_event;
use gpuwhy_recording::snapshot::Gap;
use gpuwhy_recording::telemetry::{Point, Series, Telemetry};
use rusqlite::{Connection, Result, params};

/// The file gets its name only when it is whole, so it needs no journal.
const SCHEMA: &str = "
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    PRAGMA user_version = 1;
    BEGIN;
    CREATE TABLE series (
        id INTEGER PRIMARY KEY, host TEXT NOT NULL, source TEXT NOT NULL, device TEXT NOT NULL,
        metric TEXT NOT NULL, unit TEXT NOT NULL, kind TEXT NOT NULL
    );
    CREATE TABLE samples (series INTEGER NOT NULL REFERENCES series, time_ns INTEGER NOT NULL, value REAL NOT NULL);
    CREATE VIEW telemetry (time_ns, host, source, device, metric, value) AS
        SELECT time_ns, host, source, device, metric, value FROM samples JOIN series ON series.id = samples.series;
    CREATE VIEW metrics (host, source, device, metric, unit, kind) AS
        SELECT host, source, device, metric, unit, kind FROM series;
    CREATE TABLE node_event_rows (
        time_ns INTEGER NOT NULL, last_ns INTEGER NOT NULL, host TEXT NOT NULL, source TEXT NOT NULL,
        device TEXT NOT NULL, kind TEXT NOT NULL, code INTEGER, count INTEGER NOT NULL, text TEXT NOT NULL
    );
    CREATE VIEW node_events AS SELECT * FROM node_event_rows;
";

/// Writes a new or empty file. Gives the number of samples.
pub fn write(telemetry: &Telemetry, path: &Path, gaps: &mut Vec<Gap>) -> Result<u64> {
    let database = Connection::open(path)?;
    database.execute_batch(SCHEMA)?;
    let samples = samples(&database, telemetry, gaps)?;
    events(&database, telemetry)?;
    database.execute_batch("CREATE INDEX samples_by_series ON samples (series, time_ns); COMMIT;")?;
    database.close().map_err(|(_, error)| error)?;
    Ok(samples)
}

fn integer(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

fn samples(database: &Connection, telemetry: &Telemetry, gaps: &mut Vec<Gap>) -> Result<u64> {
    let mut define = database.prepare("INSERT INTO series VALUES (NULL, ?, ?, ?, ?, ?, ?)")?;
    let mut insert = database.prepare("INSERT INTO samples VALUES (?, ?, ?)")?;
    let (mut count, mut result) = (0, Ok(()));
    for host in telemetry.nodes().into_iter().map(|node| &node.host) {
        let mut ids = HashMap::<Series, i64>::default();
        let mut add = |series: &Series, points: &[Point]| {
            let Series { source, device, metric, unit, kind } = series;
            if !ids.contains_key(series) {
                ids.insert(
                    series.clone(),
                    define.insert(params![host, source, device, metric, unit, kind.name()])?,
                );
            }
            let id = ids[series];
            count += points.len() as u64;
            points
                .iter()
                .try_for_each(|point| insert.execute((id, integer(point.unix_ns()), point.value)).map(drop))
        };
        telemetry.read(host, gaps, |series, points| {
            if result.is_ok() {
                result = add(series, points);
            }
        });
    }
    result.map(|()| count)
}

fn events(database: &Connection, telemetry: &Telemetry) -> Result<()> {
    let mut insert = database.prepare("INSERT INTO node_event_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    let ns = |unix_ms: u64| integer(unix_ms.saturating_mul(1_000_000));
    for (node, event) in
        telemetry.nodes().into_iter().flat_map(|node| node.events.iter().map(move |event| (node, event)))
    {
        let kind = serde_json::to_value(event.kind).unwrap_or_default();
        insert.execute(params![
            ns(event.first_unix_ms),
            ns(event.last_unix_ms),
            node.host,
            event.source,
            event.device,
            kind.as_str(),
            event.code.map(integer),
            integer(event.count),
            describe_event(node, event),
        ])?;
    }
    Ok(())
}
