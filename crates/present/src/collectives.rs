//! The collectives that a verdict is about.

use gpuwhy_diagnose::coalesce::{coalesce, distinct};
use gpuwhy_diagnose::diagnosis::{Call, Chain, Finding, Role};
use gpuwhy_recording::snapshot::{Collective, Frame, Site};

use crate::verdict::CollectiveGroup;
use crate::words;

const STEPS_SHOWN: usize = 3;

/// "all_reduce #1204"
pub fn label(collective: &Collective) -> String {
    format!("{} #{}", collective.operation, collective.order)
}

/// With how many of them, from the first, should have matched.
pub fn groups(finding: &Finding) -> (Vec<CollectiveGroup>, usize) {
    let mut all: Vec<_> = finding.compared.iter().flat_map(|(role, calls)| group(calls, *role)).collect();
    let compared = all.len();
    all.extend(group(&finding.waiting_in, Role::Victim));
    (all, compared)
}

/// Ranks that are behind the same call come together, whichever communicators they use.
fn group<'a>(calls: &[Call<'a>], role: Role) -> Vec<CollectiveGroup> {
    let key = |call: &&Call<'a>| {
        let Collective { operation, order, count, datatype, site, .. } = call.collective;
        let root = call.collective.peer.filter(|_| !call.collective.is_point_to_point());
        (operation, *order, *count, datatype, root, site.as_ref().and_then(Site::phrase))
    };
    let group = |((.., launched), calls): ((_, _, _, _, _, _), Vec<&Call>)| {
        let first = calls[0].collective;
        CollectiveGroup {
            ranks: distinct(calls.iter().map(|call| call.rank.number)),
            role,
            communicators: distinct(calls.iter().map(|call| call.communicator))
                .iter()
                .map(|id| format!("{id:016x}"))
                .collect(),
            operation: first.operation.to_string(),
            order: first.order,
            count: first.count,
            datatype: first.datatype.to_string(),
            bytes: first.bytes(),
            peer: calls[0].peer.filter(|peer| calls.iter().all(|call| call.peer == Some(*peer))),
            launched,
            frames: first
                .site
                .iter()
                .flat_map(|site| site.frames.iter())
                .map(|frame| Frame::clone(frame))
                .collect(),
        }
    };
    coalesce(calls, key).into_iter().map(group).collect()
}

/// "… rank 3 waits in all_reduce #7 for rank 1, which waits in all_gather #12 for rank 0."
pub fn chain(Chain { ranks, steps, end }: &Chain) -> String {
    let hidden = steps.len().saturating_sub(STEPS_SHOWN);
    let step = |(index, call): (usize, &Call)| {
        let place = call.collective.site.as_ref().and_then(Site::place).map(|place| format!(" ({place})"));
        let (rank, there) = (call.rank.number, label(call.collective) + &place.unwrap_or_default());
        if index == 0 {
            format!("rank {rank} waits in {there}")
        } else {
            format!(" for rank {rank}, which waits in {there}")
        }
    };
    let more = match ranks {
        1 => "One more rank is".to_owned(),
        _ => format!("{} more ranks are", words::number(*ranks as u64)),
    };
    let steps: String = steps[hidden..].iter().enumerate().map(step).collect();
    let end = end.map_or_else(String::new, |rank| format!(" for rank {rank}"));
    format!("{more} held up in turn: {}{steps}{end}.", if hidden > 0 { "… " } else { "" })
}
