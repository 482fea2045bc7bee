//! `gpuwhy export --format pprof`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gpuwhy_diagnose::words::count;
use gpuwhy_profile::gap_sentences;
use gpuwhy_profile::report::hot::Pprof;
use gpuwhy_recording::Recording;
use gpuwhy_watcher::shell_word;

use crate::export::{is_in_recording, write};
use crate::say;

pub fn export(job: &Path, recording: &Recording, output: &Path) -> Result<()> {
    let path = output.display();
    ensure!(!output.is_dir(), "{path} is a folder: -o names the file to write");
    ensure!(
        !is_in_recording(output, job, recording),
        "{path} would be a part of the recording: choose another place with -o"
    );
    let profile = Pprof::of(recording);
    profile.iter().flat_map(|profile| gap_sentences(&profile.gaps)).for_each(|gap| say(&gap));
    let Some(profile) = profile.filter(|profile| profile.samples > 0) else {
        bail!("{} holds no PC samples: `gpuwhy run --pc continuous` records them", job.display());
    };
    write(output, |out| out.write_all(&profile.bytes)).with_context(|| format!("cannot write {path}"))?;
    say(&format!("wrote {path}: {}", count(profile.samples, "PC sample")));
    say(&format!("open it with: go tool pprof -lines -top {}", shell_word(output)));
    Ok(())
}
