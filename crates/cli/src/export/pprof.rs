//! `gpuwhy export --format pprof`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use gpuwhy_profile::export::Pprof;
use gpuwhy_profile::gap_sentences;
use gpuwhy_recording::Recording;
use gpuwhy_watcher::shell_word;

use super::contents::contents;
use crate::console::say;
use crate::output::{check_file, write};
use crate::progress;

pub fn export(job: &Path, recording: &Recording, output: &Path) -> Result<()> {
    check_file(output, job, recording)?;
    let profile = progress::showing("Exporting", recording, 2, || Pprof::of(recording));
    gap_sentences(&profile.written.gaps).iter().for_each(|gap| say(gap));
    ensure!(!profile.types.is_empty(), "there is nothing to export: {} holds no driver call", job.display());
    let path = output.display();
    write(output, |out| out.write_all(&profile.bytes)).with_context(|| format!("cannot write {path}"))?;
    say(&format!("wrote {path}: {}", contents(&profile.written)));
    say(&format!("open it with: go tool pprof -lines -top {}", shell_word(output)));
    say(&format!("-sample_index chooses among {}", profile.types.join(", ")));
    Ok(())
}
