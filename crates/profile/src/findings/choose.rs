//! Ranks a process's suspects. The first is the one whose fix gains most, and each later one is costed as if those
//! before it were fixed, so the costs add up to what fixing all of them gains.

use foldhash::HashMap;

use super::causes::{Cause, Explanation, Fixes, Part, Suspect};
use super::kind::Kind;
use super::replay::Gain;

/// Of two fixes that gain nearly the same, the one that comes first in the table is the smaller change.
const NEARLY: f64 = 0.85;

pub struct Chosen {
    /// That of its explanation.
    pub kind: &'static Kind,
    pub explanation: Explanation,
    /// The other parts that must be fixed with it.
    pub with: Vec<Explanation>,
    pub gain: Gain,
    /// Its fixes together with those before it.
    pub fixes: Fixes,
    /// Another suspect whose fix would gain much of the same time, and the share.
    pub instead: Option<(Explanation, f64)>,
}

fn fixes_of<'a>(parts: impl IntoIterator<Item = &'a Part>) -> Fixes {
    parts.into_iter().fold(0, |fixes, part| fixes | 1 << part.cause)
}

/// `play` gives the gain of each set of fixes. No finding costs less than `least` nanoseconds.
pub fn choose(
    suspects: Vec<(&'static Kind, Suspect)>,
    least: f64,
    play: impl Fn(&[Fixes]) -> Vec<Gain>,
) -> Vec<Chosen> {
    let kinds: HashMap<Cause, &Kind> =
        suspects.iter().flat_map(|(kind, parts)| parts.iter().map(|part| (part.cause, *kind))).collect();
    let mut suspects: Vec<Suspect> = suspects.into_iter().map(|(_, parts)| parts).collect();
    let (mut chosen, mut gained) = (Vec::<Chosen>::new(), Gain::default());
    // What each suspect would have gained in place of the latest choice.
    let mut before: Vec<f64> = Vec::new();
    while !suspects.is_empty() {
        let fixed = chosen.last().map_or(0, |last| last.fixes);
        let more = |sets: &[Fixes]| -> Vec<Gain> {
            let sets: Vec<Fixes> = sets.iter().map(|set| set | fixed).collect();
            play(&sets).iter().map(|gain| gain.beyond(&gained)).collect()
        };
        let own: Vec<Fixes> = suspects.iter().map(fixes_of).collect();
        let mut gains = more(&[&own[..], &[own.iter().fold(0, |all, set| all | set)]].concat());
        let of_all = gains.pop().unwrap_or_default().total();
        let mut totals: Vec<f64> = gains.iter().map(Gain::total).collect();
        if let Some(last) = chosen.last_mut() {
            let hidden = before.iter().zip(&totals).zip(&suspects);
            let shared = hidden.map(|((before, now), parts)| ((before - now) / last.gain.total(), parts));
            let most = shared.filter(|(share, _)| *share >= 0.5).max_by(|a, b| a.0.total_cmp(&b.0));
            last.instead = most.map(|(share, parts)| (parts[0].explanation.clone(), share.min(1.0)));
        }
        if of_all < least {
            break;
        }

        let (parts, gain) = if let Some(at) = first_of_the_best(&totals, least) {
            totals.remove(at);
            (suspects.remove(at), gains.swap_remove(at))
        } else {
            // Two kinds can hide each other, as a free and a wait do that both empty the queue.
            let pairs: Vec<_> =
                (0..own.len()).flat_map(|a| (a + 1..own.len()).map(move |b| (a, b))).collect();
            let mut gains = more(&pairs.iter().map(|(a, b)| own[*a] | own[*b]).collect::<Vec<_>>());
            let sums: Vec<f64> = gains.iter().map(Gain::total).collect();
            let Some(at) = first_of_the_best(&sums, least) else { break };
            let (a, b) = pairs[at];
            let (second, mut parts) = (suspects.remove(b), suspects.remove(a));
            parts.extend(second);
            totals.clear();
            (parts, gains.swap_remove(at))
        };
        let (parts, gain) = needed(parts, gain, more);
        gained = gain.and(&gained);
        before = totals;
        let (kind, fixes) = (kinds[&parts[0].cause], fixed | fixes_of(&parts));
        let mut stories = parts.into_iter().map(|part| part.explanation);
        let explanation = stories.next().unwrap_or_default();
        let next = Chosen { kind, explanation, with: stories.collect(), gain, fixes, instead: None };
        add(&mut chosen, next, &play);
    }
    chosen
}

/// The costliest is shown first. If it gains that much only once an earlier one is fixed, the two are one finding.
fn add(chosen: &mut Vec<Chosen>, mut next: Chosen, play: impl Fn(&[Fixes]) -> Vec<Gain>) {
    let mut own = next.fixes & !chosen.last().map_or(0, |last| last.fixes);
    while chosen.last().is_some_and(|last| last.gain.total() < next.gain.total()) {
        let earlier = chosen.iter().rev().nth(1).map_or(0, |earlier| earlier.fixes);
        let gains = play(&[earlier | own, earlier]);
        let Some(last) = chosen.pop_if(|_| gains[0].beyond(&gains[1]).total() < NEARLY * next.gain.total())
        else {
            break;
        };
        next.with.extend([last.explanation].into_iter().chain(last.with));
        (next.gain, own) = (next.gain.and(&last.gain), next.fixes & !earlier);
    }
    chosen.push(next);
}

fn first_of_the_best(gains: &[f64], least: f64) -> Option<usize> {
    let best = gains.iter().copied().fold(0.0, f64::max);
    gains.iter().position(|gain| *gain >= least.max(NEARLY * best))
}

/// Leaves out the parts that can stay as they are, and puts first the one that matters most.
fn needed(parts: Vec<Part>, gain: Gain, play: impl Fn(&[Fixes]) -> Vec<Gain>) -> (Vec<Part>, Gain) {
    if parts.len() == 1 {
        return (parts, gain);
    }
    let (all, total) = (fixes_of(&parts), gain.total());
    let without = play(&parts.iter().map(|part| all & !(1 << part.cause)).collect::<Vec<_>>());
    let mut parts: Vec<(f64, Part)> = without.iter().map(|gain| total - gain.total()).zip(parts).collect();
    let losses: Vec<f64> = parts.iter().map(|(loss, _)| *loss).collect();
    parts[..=first_of_the_best(&losses, 0.0).unwrap_or(0)].rotate_right(1);

    let matters = |(at, (loss, _)): &(usize, &(f64, Part))| *at == 0 || *loss >= 0.05 * total;
    let few = fixes_of(parts.iter().enumerate().filter(matters).map(|(_, (_, part))| part));
    let smaller =
        (few != all).then(|| play(&[few]).swap_remove(0)).filter(|gain| gain.total() >= 0.9 * total);
    let kept = if smaller.is_some() { few } else { all };
    let parts = parts.into_iter().map(|(_, part)| part).filter(|part| kept & 1 << part.cause != 0);
    (parts.collect(), smaller.unwrap_or(gain))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::findings::kinds::KINDS;

    #[test]
    fn of_two_kinds_that_hide_each_other_the_one_in_the_title_is_the_findings() {
        for (alone, leader) in [([4.0, 1.0], 0), ([1.0, 4.0], 1)] {
            let suspect = |at: usize| {
                let explanation = Explanation { title: KINDS[at].name.into(), ..Explanation::default() };
                (&KINDS[at], vec![Part { cause: 1 + at as u8, explanation }])
            };
            let gain = |set: &Fixes| Gain(vec![[0.0, alone[0], alone[1], 8.0][*set as usize >> 1]]);
            let chosen = choose(vec![suspect(0), suspect(1)], 5.0, |sets| sets.iter().map(gain).collect());
            let [Chosen { kind, explanation, with, .. }] = &chosen[..] else { panic!("{}", chosen.len()) };
            assert_eq!([kind.name, &explanation.title], [KINDS[leader].name; 2]);
            assert_eq!(with.len(), 1);
        }
    }
}
