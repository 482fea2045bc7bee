//! `gpuwhy explain`.

mod calls;
mod cores;
mod recording;

use std::process::ExitCode;

use anyhow::{Result, bail};
use gpuwhy_diagnose::diagnose;
use gpuwhy_diagnose::render::{Detail, render};
use gpuwhy_diagnose::verdict::Verdict;
use gpuwhy_recording::snapshot::Snapshot;
use serde::Serialize;

use crate::args::Explain;
use crate::{hints, print_json, print_lines};
pub use recording::latest;

const FOUND_TROUBLE: u8 = 3;

/// The evidence, and where it came from.
#[derive(Default)]
pub struct Case {
    pub snapshot: Snapshot,
    pub heading: Vec<String>,
    pub footer: Vec<String>,
    pub facts: Option<recording::Facts>,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    verdict: &'a Verdict,
    #[serde(flatten)]
    facts: Option<&'a recording::Facts>,
}

pub fn explain(options: &Explain) -> Result<ExitCode> {
    let case = match (&options.paths[..], options.paths.iter().find(|path| path.is_dir())) {
        ([folder], Some(_)) if options.calls => return calls::list(folder).map(|()| ExitCode::SUCCESS),
        (folders, Some(_)) => recording::open(folders, options)?,
        (files, None) => {
            let case = cores::open(files)?;
            if options.calls || options.incident.is_some() {
                bail!("--calls and --incident need a recording's folder, and a core dump holds neither");
            }
            case
        }
    };
    show(&case, options)
}

pub fn show(case: &Case, options: &Explain) -> Result<ExitCode> {
    let verdict = diagnose(&case.snapshot, &hints::table(options.hints.file.as_ref())?);
    if options.snapshot {
        print_json(&case.snapshot)?;
    } else if options.json {
        print_json(&Json { verdict: &verdict, facts: case.facts.as_ref() })?;
    } else {
        let body = render(&verdict, if options.all { Detail::Everything } else { Detail::OneScreen });
        let parts =
            [case.heading.clone(), body, case.footer.clone()].into_iter().filter(|part| !part.is_empty());
        print_lines(parts.collect::<Vec<_>>().join(&String::new()))?;
    }
    // A job that was seen working, and then went on, was only slow.
    let was_only_slow =
        verdict.busy && case.facts.as_ref().is_some_and(|facts| facts.resumed_after_seconds.is_some());
    Ok(if verdict.kind.is_trouble() && !was_only_slow { FOUND_TROUBLE.into() } else { ExitCode::SUCCESS })
}

/// The options of `explain` that concern saved backtraces.
#[derive(clap::Args, Default)]
pub struct ReportOptions {}
