//! Writes a verdict for a terminal: culprit first, and on one screen however large the job is.

use gpuwhy_recording::snapshot::{Frame, Gap};

use crate::verdict::{HostGroup, Role, Verdict};
use crate::{gpu, words};

const WIDTH: usize = 100;

/// How much to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    OneScreen,
    Everything,
}

/// The lines between the heading and the pointer to more.
pub fn render(verdict: &Verdict, detail: Detail) -> Vec<String> {
    let most = |one_screen| if detail == Detail::OneScreen { one_screen } else { usize::MAX };
    let mut head = wrap(&format!("{}.", verdict.summary));
    head.extend(verdict.evidence.iter().take(most(4)).flat_map(|sentence| wrap(sentence)));

    let warps = gpu::render(&verdict.gpu_groups, most(12));
    let threads = match detail {
        Detail::OneScreen => table(&verdict.host_groups, if warps.is_empty() { 12 } else { 4 }),
        Detail::Everything => verdict.host_groups.iter().flat_map(whole_stack).collect(),
    };

    let advice = verdict.next_steps.iter().take(most(2)).map(|step| format!("Try: {step}"));
    let tail =
        advice.chain(verdict.gaps.iter().take(most(3)).map(not_seen)).flat_map(|text| wrap(&text)).collect();
    let parts: Vec<Vec<String>> =
        [head, warps, threads, tail].into_iter().filter(|part| !part.is_empty()).collect();
    parts.join(&String::new()).iter().map(|line| as_text(line.trim_end())).collect()
}

pub fn not_seen(gap: &Gap) -> String {
    let fix = gap.fix.as_ref().map_or_else(String::new, |fix| format!(" Fix: {fix}"));
    format!("Not seen: {}, because {}.{fix}", gap.what, gap.why.trim_end_matches('.'))
}

/// Names come from the job, so nothing in them may move the cursor or reorder the line.
pub fn as_text(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().flat_map(|c| if is_unsafe(c) { c.escape_default().collect() } else { vec![c] }).collect()
}

fn wrap(text: &str) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in text.split(' ').map(|word| cut(word, 2 * WIDTH)) {
        match lines
            .last_mut()
            .filter(|line| line.is_empty() || line.chars().count() + 1 + word.chars().count() <= WIDTH)
        {
            Some(line) if line.is_empty() => line.push_str(&word),
            Some(line) => *line = format!("{line} {word}"),
            None => lines.push(format!("  {word}")),
        }
    }
    lines
}

pub(crate) fn cut(text: &str, width: usize) -> String {
    match text.chars().count() {
        length if length <= width => text.to_owned(),
        _ => text.chars().take(width.saturating_sub(1)).chain(['…']).collect(),
    }
}

fn label(group: &HostGroup, has_ranks: bool) -> String {
    match (&group.thread_name, &group.pids[..]) {
        _ if has_ranks && !group.ranks.is_empty() => words::ranks(&group.ranks),
        (Some(name), _) => name.clone(),
        (None, [pid]) if group.threads == 1 => format!("pid {pid}"),
        (None, [_]) => words::count(group.threads as u64, "thread"),
        (None, pids) => words::count(pids.len() as u64, "process"),
    }
}

fn frame_row(frame: &Frame) -> [String; 3] {
    let place = words::place(frame).or_else(|| frame.module.clone());
    [frame.function.clone().or(Some("?".into())), place, frame.source.clone()].map(Option::unwrap_or_default)
}

/// Each group shows its call, then the innermost frames of the user's own code.
fn table(groups: &[HostGroup], most_lines: usize) -> Vec<String> {
    let has_ranks = groups.iter().any(|group| group.ranks.iter().any(|rank| *rank > 0));
    let cast: Vec<&HostGroup> = groups.iter().filter(|group| group.role != Role::Bystander).collect();
    let lines_each = (most_lines / cast.len().max(1)).clamp(2, 4);
    let shown = cast.len().min(most_lines / lines_each);
    let mut rows: Vec<(String, [String; 3])> = Vec::new();
    for group in &cast[..shown] {
        let call = group.call.iter().map(|call| [call.clone(), String::new(), group.notes.join(", ")]);
        let own = group.own_frames.iter().filter_map(|index| group.frames.get(*index));
        let innermost =
            group.frames.iter().filter(|frame| group.own_frames.is_empty() && frame.function.is_some());
        let mut label = Some(label(group, has_ranks));
        rows.extend(
            call.chain(own.chain(innermost).map(frame_row))
                .take(lines_each)
                .map(|row| (label.take().unwrap_or_default(), row)),
        );
    }
    let width = |cell: fn(&(String, [String; 3])) -> &String, most| {
        rows.iter().map(|row| cell(row).chars().count()).max().unwrap_or(0).min(most)
    };
    let (labels, functions, places) =
        (width(|row| &row.0, 24), width(|row| &row.1[0], 32), width(|row| &row.1[1], 32));
    let line = |(label, [function, place, source]): &(String, [String; 3])| {
        let (label, function, place) = (cut(label, labels), cut(function, functions), cut(place, places));
        cut(&format!("  {label:labels$}  {function:functions$}  {place:places$}  {source}"), WIDTH)
    };
    let more = (shown < cast.len())
        .then(|| format!("  and {}", words::count((cast.len() - shown) as u64, "more group")));
    rows.iter().map(line).chain(more).collect()
}

fn whole_stack(group: &HostGroup) -> Vec<String> {
    let pids = crate::coalesce::ranges(group.pids.iter().copied(), 4);
    let who = group.thread_name.clone().unwrap_or_else(|| words::count(group.threads as u64, "thread"));
    let ranks = (!group.ranks.is_empty()).then(|| words::ranks(&group.ranks));
    let call = group.call.as_ref().map(|call| format!("in {call}"));
    let facts = [
        Some(format!("{who} of pid {pids}")),
        ranks,
        call,
        Some(format!("{:.0}% of a core", group.cpu * 100.0)),
    ];
    let heading =
        facts.into_iter().flatten().chain(group.notes.iter().cloned()).collect::<Vec<_>>().join(", ");
    let frames = group
        .native_frames
        .iter()
        .chain(&group.frames)
        .map(|frame| format!("      {}", frame_row(frame).join("  ")));
    std::iter::once(format!("  {heading}")).chain(frames).collect()
}
