//! The nodes' samples and events.

use foldhash::HashMap;
use gpuwhy_present::describe_event;
use gpuwhy_recording::snapshot::Gap;
use gpuwhy_recording::telemetry::{Point, Series, Telemetry};
use rusqlite::{Connection, Result, params};

use super::values::{integer, word};

/// Gives their number.
pub fn samples(database: &Connection, telemetry: &Telemetry, gaps: &mut Vec<Gap>) -> Result<u64> {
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

pub fn events(database: &Connection, telemetry: &Telemetry) -> Result<()> {
    let mut insert = database.prepare("INSERT INTO node_event_rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    let ns = |unix_ms: u64| integer(unix_ms.saturating_mul(1_000_000));
    for (node, event) in
        telemetry.nodes().into_iter().flat_map(|node| node.events.iter().map(move |event| (node, event)))
    {
        insert.execute(params![
            ns(event.first_unix_ms),
            ns(event.last_unix_ms),
            node.host,
            event.source,
            event.device,
            word(event.kind),
            event.code.map(integer),
            integer(event.count),
            describe_event(node, event),
        ])?;
    }
    Ok(())
}
