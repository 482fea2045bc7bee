//! `gpu-wait`: every rank that can be seen has enqueued the same collective, and it does not finish.

use gpuwhy_recording::snapshot::Gap;

use super::Job;
use super::culprit;
use super::gates::Gate;
use super::graph::Node;
use super::victims::{self, label};
use crate::coalesce::distinct;
use crate::rules::Finding;
use crate::scene::waits_of;
use crate::suspects::is_own_kernel;
use crate::verdict::{Confidence, Kind, Role};
use crate::words;

/// `stuck` are ranks that wait for their GPUs, and for no rank that can be seen.
pub fn find(job: &Job, stuck: &[usize]) -> Option<Finding> {
    // A kernel of the job's own may be what runs, before the collective or after it.
    if stuck.iter().any(|rank| has_own_kernel(job, *rank)) {
        return None;
    }
    let queued = distinct(stuck.iter().flat_map(|rank| job.gates.queues[*rank].iter().flatten().copied()));
    let is_open = |gate: &&Gate| gate.passes && gate.entries.iter().all(|entry| !entry.collective.finished);
    let has_ended = |gate: &Gate| gate.entries.iter().any(|entry| job.ranks[entry.member.rank].has_ended());
    let gates = queued.iter().map(|gate| &job.gates.all[*gate]).filter(is_open);
    let age =
        |gate: &Gate| (gate.oldest().collective.age_ms, std::cmp::Reverse(gate.oldest().collective.batch));
    let gate = gates.max_by_key(|gate| (has_ended(gate), gate.unseen > 0, age(gate)))?;
    let (what, inside) = (label(gate.oldest().collective), job.numbers(gate.queued.iter().copied()));
    let ranks = gate.entries.iter().map(|entry| entry.member.rank);
    let ended = culprit::choose(job, &ranks.filter(|rank| job.ranks[*rank].has_ended()).collect::<Vec<_>>());
    let is_partial = gate.unseen > 0
        || job.scene.unseen_ranks() > 0 && job.gates.groups[&gate.communicator].size.is_none();

    let mut finding = if let Some(first) = ended.first() {
        let summary = format!("{} {} during {what}", job.name(&[first.index]), first.doing);
        let mut finding = Finding::new(Kind::RankExited, Confidence::Likely, summary);
        finding.evidence(format!("{} for it.", victims::subject(job, &gate.queued, ended.len())));
        culprit::describe(job, &ended, &mut finding);
        finding
    } else if is_partial {
        let verb = if inside.len() == 1 { "waits" } else { "wait" };
        let summary =
            format!("{} {verb} in {what}, perhaps for a rank that cannot be seen", words::ranks(&inside));
        let mut finding = Finding::new(Kind::GpuWait, Confidence::Guess, summary);
        finding.evidence("Every rank of it that can be seen has enqueued it, and they agree.".into());
        finding.advise("Check the nodes of the ranks that are not seen. If they have recordings of their own, give them all to `gpuwhy explain`.");
        if job.scene.unseen_ranks() == 0 {
            let what = format!("{} of the communicator", words::count(gate.unseen.into(), "rank"));
            finding.verdict.gaps.push(Gap::new(what, crate::whole::NO_WATCHER));
        }
        finding
    } else {
        let who = match inside.len() {
            count if count == job.ranks.len() && count > 1 => {
                format!("all {} ranks are", words::number(count as u64))
            }
            1 => format!("{} is", words::ranks(&inside)),
            _ => format!("{} are all", words::ranks(&inside)),
        };
        let mut finding = Finding::new(
            Kind::GpuWait,
            Confidence::Likely,
            format!("{who} inside {what}, and it does not finish"),
        );
        let hosts = distinct(gate.queued.iter().map(|rank| job.scene.host_of(job.ranks[*rank].process)));
        let place = match hosts[..] {
            [host] => format!("the GPUs of {host} and the links between them"),
            _ if hosts.len() <= 4 => format!("the GPUs, the network and the nodes {}", hosts.join(", ")),
            _ => format!("the GPUs, the network and its {} nodes", words::number(hosts.len() as u64)),
        };
        finding.evidence(format!(
            "No rank is absent, and they agree on its operation, size and type. That leaves {place}."
        ));
        finding.advise("Look for Xid errors in the kernel logs and for links that are down (ibstat, nvidia-smi nvlink -s). NCCL_DEBUG=WARN shows network errors.");
        finding
    };
    if finding.verdict.kind == Kind::GpuWait
        && gate.oldest().collective.order == 1
        && job.is_setting_up(&gate.queued)
    {
        finding.is_busy(super::SETTING_UP);
    }
    let is_queued = |entry: &super::gates::Entry| !job.ranks[entry.member.rank].has_ended();
    finding.verdict.collectives =
        victims::groups(job, gate.entries.iter().copied().filter(is_queued), Role::Victim);
    let ends: Vec<Node> = gate.queued.iter().map(|rank| Node::Host(*rank)).collect();
    victims::add(job, &ends, &gate.queued, &mut finding);
    stuck.iter().for_each(|rank| finding.cast(job.ranks[*rank].actor(), Role::Victim));
    Some(finding)
}

fn has_own_kernel(job: &Job, rank: usize) -> bool {
    let mut work = waits_of(job.ranks[rank].process).iter().flat_map(|wait| &wait.behind.work);
    work.any(|work| is_own_kernel(work, job.scene.hints))
}
