//! `healthy` and `idle`: there is no evidence of a hang, so say where the job sits or how it ended.

use gpuwhy_recording::snapshot::{Process, RunState};

use super::Finding;
use crate::scene::{Scene, main_actor, waits_of};
use crate::suspects::describe_launch;
use crate::verdict::{Confidence, Kind, Role};
use crate::{errors, words};

pub fn describe(scene: Scene) -> Finding {
    let live = || scene.processes().filter(|process| process.host.state != RunState::Ended);
    let uses_gpu = live().any(|process| process.activity.is_some());
    // In a job with no GPU process, the one that worked last stands for it.
    let speakers = || live().filter(move |process| process.activity.is_some() || !uses_gpu);
    let is_progressing = uses_gpu && speakers().any(|process| !scene.is_silent(process));
    let mut finding = match (scene.snapshot.ending, speakers().min_by_key(|process| process.silent_ms)) {
        (Some(ending), _) => {
            let summary = format!("the job {}, with no hang and no GPU fault", words::ending(ending));
            Finding::new(Kind::Healthy, Confidence::Certain, summary)
        }
        (None, Some(process)) if !is_progressing && !process.host.threads.is_empty() => idle(scene, process),
        (None, _) => {
            Finding::new(Kind::Healthy, Confidence::Likely, "no stall and no GPU fault so far".into())
        }
    };
    let last = scene
        .processes()
        .filter(|process| process.activity.is_some())
        .min_by_key(|process| process.silent_ms);
    if let Some(process) = last {
        last_words(scene, process, &mut finding);
    }
    finding
}

fn idle(scene: Scene, process: &Process) -> Finding {
    let work = scene.work_in_progress(process);
    let main = main_actor(process);
    let doing = match (&work, main) {
        (Some((_, doing)), _) => doing.clone(),
        (None, Some(main)) => {
            let what = scene.hint(main.thread).and_then(|hint| hint.waits_for.as_ref());
            format!(
                "it waits{}{}",
                scene.whereabouts(main.thread),
                what.map_or_else(String::new, |what| format!(" for {what}"))
            )
        }
        (None, None) => "it waits".into(),
    };
    let since = match process.activity {
        Some(_) => format!(" for {}", words::duration(process.silent_ms)),
        None => String::new(),
    };
    let mut finding = Finding::new(
        Kind::Idle,
        Confidence::Likely,
        format!("{} has not used a GPU{since}: {doing}", scene.name(process)),
    );
    finding.verdict.busy = work.is_some();
    finding.cast(work.and_then(|(actor, _)| actor).or(main), Role::Victim);
    finding
}

fn last_words(scene: Scene, process: &Process, finding: &mut Finding) {
    let (name, Some(activity)) = (scene.name(process), &process.activity) else { return };
    if let Some(work) = &activity.last_launch {
        finding.evidence(format!("The last launch of {name} was {}.", describe_launch(work)));
    }
    if let Some(wait) = waits_of(process).first() {
        finding.evidence(format!("It had been in {} for {}.", wait.call, words::duration(wait.lasted_ms)));
    }
    if let Some(error) = &activity.first_error {
        finding.evidence(format!(
            "Its first driver call to fail was {}, with {}.",
            error.call,
            errors::name(error.result)
        ));
    }
}
