//! Waits that the hints know, and waits for something outside the job.

use gpuwhy_diagnose::blocker::Blocker;
use gpuwhy_diagnose::diagnosis::Party;
use gpuwhy_diagnose::hints::{Hint, HintRole};
use gpuwhy_diagnose::job::{Job, ThreadRef, is_saved};
use gpuwhy_diagnose::work::Work;
use gpuwhy_recording::snapshot::{Process, Resource};

use super::waits::{blocked_on, name_beside, sentence};
use crate::names::{self, whereabouts};
use crate::text::{Text, busy};
use crate::words;

pub fn known<'a>(
    job: &Job<'a>,
    waiter: ThreadRef<'a>,
    hint: &Hint,
    holder: Option<&(ThreadRef<'a>, Vec<u32>)>,
    work: Option<Work<'a>>,
    stuck: Option<&Party<'a>>,
) -> Text {
    let waits = format!("{} for {}", whereabouts(job, waiter), hint.waits_for.as_deref().unwrap_or_default());
    let mut text = Text::new(match holder {
        Some((holder, ranks)) => {
            let there =
                job.place(*holder).map_or_else(|| " elsewhere".into(), |frame| names::at(Some(frame)));
            format!(
                "{} is{there}, while {}{waits}",
                names::process(job, holder.process),
                names::numbers_do(ranks, "waits", "wait")
            )
        }
        None => format!("{} waits{waits}", names::process(job, waiter.process)),
    });
    match (work, stuck) {
        (Some(work), _) => text.say(busy(&names::work(job, work, None))),
        (None, Some(stuck)) => {
            let name = name_beside(job, stuck.thread, None);
            text.say(format!(
                "{name} is blocked{}{}.",
                whereabouts(job, stuck.thread),
                blocked_on(job, stuck)
            ));
        }
        _ if is_saved(waiter.process) => {}
        _ if hint.role == HintRole::WaitForChildren => text.say("None of its children is working on it."),
        _ => text.say("Nothing in it or in its children is working."),
    }
    text.advice.extend(hint.advice.clone());
    text
}

/// The last of the parties is the one that waits for the outside.
pub fn outside<'a>(job: &Job<'a>, process: &'a Process, parties: &[Party<'a>]) -> Text {
    let Some((last, before)) = parties.split_last() else { return Text::default() };
    let mut text = Text::new(sentence(job, last, None));
    before.iter().for_each(|party| text.say(format!("Meanwhile {}.", sentence(job, party, None))));
    let silent = words::duration(process.silent_ms);
    text.say(match process.activity {
        Some(_) => {
            format!("The job was using its GPU, and has not done so for {silent}. Nothing in it is working.")
        }
        None => format!("The job has done nothing for {silent}."),
    });
    text.advising(match (last.blocker, last.resource) {
        (Blocker::Kernel, _) => "Check the file system that it uses, and the kernel log.",
        (_, Some(Resource::Pipe { .. })) => {
            "Check the program that reads the job's output: it has stopped reading."
        }
        (_, Some(Resource::FileLock { .. })) => {
            "Find the process that holds the lock. It is not part of this job."
        }
        _ => {
            "Check the service at the other end, and give the call a timeout. If it is only slow, raise \
             --stall."
        }
    })
}
