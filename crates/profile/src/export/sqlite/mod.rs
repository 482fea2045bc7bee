//! A whole recording as a SQLite database. `schema.sql` has its tables, and each part here fills some.

mod records;
mod samples;
mod summaries;
mod telemetry;
mod values;

use std::io;
use std::path::Path;

use gpuwhy_recording::Recording;
use gpuwhy_recording::telemetry::Telemetry;
use rusqlite::{Connection, Result};

use super::format::Written;
use crate::report::Report;
use crate::verdicts::DatedVerdict;
use records::Records;

/// The file gets its name only when it is whole, so it needs no journal.
const BEGINNING: &str =
    "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA user_version = 1; BEGIN;";
const END: &str = "CREATE INDEX samples_by_series ON samples (series, time_ns); COMMIT;";

/// Writes a new or empty file. The report is that of the same recording.
pub fn sqlite(
    recording: &Recording,
    report: &Report,
    verdicts: &[DatedVerdict],
    path: &Path,
) -> io::Result<Written> {
    let write = || -> Result<Written> {
        let database = Connection::open(path)?;
        database.execute_batch(BEGINNING)?;
        database.execute_batch(include_str!("schema.sql"))?;
        let mut written = Written { gaps: report.gaps.clone(), ..Written::default() };
        let mut records = Records::new(&database, report)?;
        recording.tracks().try_for_each(|track| records.process(&track, &mut written))?;
        samples::write(&database, recording, &mut records.names, &mut written)?;
        records.finish()?;

        let telemetry = Telemetry::of(recording);
        written.samples = telemetry::samples(&database, &telemetry, &mut Vec::new())?;
        telemetry::events(&database, &telemetry)?;
        summaries::write(&database, report, verdicts, &written.gaps)?;
        database.execute_batch(END)?;
        database.close().map_err(|(_, error)| error)?;
        Ok(written)
    };
    write().map_err(io::Error::other)
}
