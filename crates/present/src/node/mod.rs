//! What the nodes' telemetry adds to a verdict.

mod gauges;
mod phrases;
mod xids;

use gpuwhy_diagnose::causes::Diagnosis;
use gpuwhy_diagnose::job::Job;
use gpuwhy_diagnose::node::Clue;
use gpuwhy_recording::snapshot::{Node, SourceState};

use crate::text::Text;
use crate::words;
pub use phrases::{describe_event, device_name};

const MOST_SENTENCES: usize = 3;

pub fn add<'a>(job: &Job<'a>, Diagnosis { finding, nodes, .. }: &Diagnosis, text: &mut Text) {
    let now = job.snapshot.taken_unix_ms;
    match (nodes.cause, &job.snapshot.nodes[..]) {
        // The account so far becomes that of what the fault did to the job.
        (Some(Clue { node, event, .. }), _) => {
            let when = phrases::when(event, now);
            let effect = match job.snapshot.ending {
                _ if node.alone => format!("That was {when}."),
                _ if nodes.job_kind.is_trouble() => format!("That was {when}. {}.", text.summary),
                Some(ending) => format!("That was {when}, and then the job {}.", words::ending(ending)),
                None => format!("That was {when}. The job uses this GPU, and cannot go on with it."),
            };
            text.evidence.insert(0, effect);
            (text.summary, text.advice) =
                (words::capitalised(&describe_event(node, event)), phrases::advice(node, event));
        }
        (None, [node]) if node.alone => text.summary = format!("The sampler saw no fault of {}", node.host),
        (None, _) => {}
    }
    let more = Some(nodes.clues.len().saturating_sub(MOST_SENTENCES) as u64).filter(|more| *more > 0);
    let more = more.map(|more| {
        format!("The nodes had {}; `gpuwhy report` lists them.", words::count(more, "more event"))
    });
    let mut sentences =
        nodes.clues.iter().take(MOST_SENTENCES).map(|clue| phrases::evidence(*clue, now)).chain(more);
    // One screen shows only the first few sentences, and the job's own account comes first.
    let at = text.evidence.len().min(2);
    text.evidence.splice(at..at, sentences.next());
    if nodes.job_kind.is_trouble() {
        text.evidence.extend(gauges::evidence(job, nodes.job_kind, finding.busy));
    }
    text.evidence.extend(sentences);
    if finding.kind.is_trouble() {
        let is_blind =
            |state| matches!(state, SourceState::Stuck | SourceState::Failed | SourceState::Crashed);
        let gaps = job
            .snapshot
            .nodes
            .iter()
            .flat_map(Node::gaps)
            .filter(|(source, _)| !source.is_plugin && is_blind(source.state));
        text.gaps.extend(gaps.map(|(_, gap)| gap).take(MOST_SENTENCES));
    }
}
