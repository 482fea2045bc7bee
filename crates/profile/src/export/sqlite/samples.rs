//! PC samples, by instruction and reason.

use gpuwhy_diagnose::hints::Hints;
use gpuwhy_recording::Recording;
use gpuwhy_recording::snapshot::Frame;
use rusqlite::{Connection, Result};

use super::records::NameRows;
use super::values::integer;
use crate::export::format::Written;
use crate::report::hot::own;
use crate::report::hot::spots::Spots;

pub fn write(
    database: &Connection,
    recording: &Recording,
    names: &mut NameRows,
    written: &mut Written,
) -> Result<()> {
    let Some(mut all) = Spots::of(recording) else { return Ok(()) };
    written.gaps.append(&mut all.gaps);
    let hints = Hints::built_in();
    let mut insert_instruction =
        database.prepare("INSERT INTO instruction_rows VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    let mut insert_frame = database.prepare("INSERT INTO pc_frame_rows VALUES (?, ?, ?, ?, ?, ?)")?;
    let mut insert_samples = database.prepare("INSERT INTO pc_rows VALUES (?, ?, ?)")?;
    for (id, spot) in (0..).zip(&all.spots) {
        let Frame { function, file, line, source, .. } = own(&spot.frames, &hints);
        insert_instruction.execute((
            id,
            names.kernel(&spot.kernel)?,
            spot.offset,
            function,
            file,
            line,
            source,
        ))?;
        for (depth, Frame { function, file, line, source, .. }) in (0..).zip(&spot.frames) {
            insert_frame.execute((id, depth, function, file, line, source))?;
        }
        for (reason, count) in spot.counts().filter(|(_, count)| *count > 0) {
            written.pc_samples = written.pc_samples.saturating_add(count);
            insert_samples.execute((id, &all.reasons[reason], integer(count)))?;
        }
    }
    let mut insert = database.prepare("INSERT INTO pc_launch_rows VALUES (?, ?, ?, ?, ?, ?)")?;
    for launch in &all.launches {
        let (tid, ns) = launch.launch.call.unzip();
        for &(spot, reason, count) in &launch.rows {
            insert.execute((
                launch.rank,
                tid,
                ns.map(integer),
                spot as i64,
                &all.reasons[reason],
                integer(count),
            ))?;
        }
    }
    Ok(())
}
