//! `gpuwhy report --html`.

use std::path::Path;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use gpuwhy_profile::Report;
use gpuwhy_profile::page::{Page, Setting};
use gpuwhy_recording::Recording;
use gpuwhy_watcher::shell_word;

use crate::console::say;
use crate::explain::verdicts;
use crate::output::{check_file, write};
use crate::{progress, selection};

const MOST_VERDICTS: usize = 20;
const SMALLEST: u64 = 1_000_000;
/// A browser must hold the whole file.
const LARGEST: u64 = 500_000_000;

pub fn limit(text: &str) -> Result<u64, &'static str> {
    let bytes = text.trim().parse::<ByteSize>().map(|size| size.as_u64()).ok();
    bytes.filter(|bytes| (SMALLEST..=LARGEST).contains(bytes)).ok_or("expected a size between 1MB and 500MB")
}

pub fn page(job: &Path, recording: &Recording, output: &Path, most_bytes: u64) -> Result<()> {
    check_file(output, job, recording)?;
    let setting = Setting { folder: shell_word(job), selection: selection::sentence(recording), most_bytes };
    let mut left_out = Vec::new();
    // The file is opened first, so that a wrong place costs no wait.
    let written = write(output, |out| {
        let page = progress::showing("Drawing", recording, Report::PASSES + 2, || {
            let verdicts = verdicts(job, MOST_VERDICTS).map_err(std::io::Error::other)?;
            std::io::Result::Ok(Page::of(recording, &Report::of(recording), &verdicts, &setting))
        })?;
        page.write(out).map(|()| left_out = page.left_out)
    });
    written.with_context(|| format!("cannot write {}", output.display()))?;
    left_out.iter().for_each(|sentence| say(sentence));
    let size = output.metadata().ok().filter(|file| file.is_file());
    let size = size.map(|file| format!(" ({})", ByteSize(file.len()).display().si()));
    say(&format!("wrote {}{}: open it in a browser", output.display(), size.unwrap_or_default()));
    Ok(())
}
