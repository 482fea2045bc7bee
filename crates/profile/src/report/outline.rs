//! Chooses the phases that fit on a screen.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use crate::names::without_numbers;
use crate::phases::Phase;

/// At most `most` phases, each after its parent, and how many are left out. Where not all fit, siblings
/// whose names differ only in numbers become one, and the longest are taken.
pub fn outline(phases: &[Phase], most: usize) -> (Vec<Phase>, usize) {
    let folded;
    let phases = if phases.len() > most {
        folded = fold_numbers(phases);
        &folded
    } else {
        phases
    };
    let mut children: HashMap<Option<u32>, Vec<u32>> = HashMap::default();
    for (at, phase) in phases.iter().enumerate() {
        children.entry(phase.parent).or_default().push(at as u32);
    }
    let children_of = |parent| children.get(&parent).into_iter().flatten().copied();
    let weighed = |at: u32| (phases[at as usize].host_ns.max(phases[at as usize].tally.gpu_ns), Reverse(at));

    let mut is_chosen = vec![false; phases.len()];
    let mut candidates: BinaryHeap<_> = children_of(None).map(weighed).collect();
    for _ in 0..most {
        let Some((_, Reverse(at))) = candidates.pop() else { break };
        is_chosen[at as usize] = true;
        candidates.extend(children_of(Some(at)).map(weighed));
    }

    let (mut shown, mut stack) = (Vec::new(), children_of(None).rev().collect::<Vec<_>>());
    while let Some(at) = stack.pop() {
        if is_chosen[at as usize] {
            shown.push(phases[at as usize].clone());
            stack.extend(children_of(Some(at)).rev());
        }
    }
    let left_out = phases.len() - shown.len();
    (shown, left_out)
}

/// "step 1" and "step 2" become "step #".
fn fold_numbers(phases: &[Phase]) -> Vec<Phase> {
    let (mut folded, mut moved_to) = (Vec::<Phase>::new(), Vec::with_capacity(phases.len()));
    let mut index: HashMap<(Option<u32>, String), u32> = HashMap::default();
    for phase in phases {
        let parent = phase.parent.map(|parent| moved_to[parent as usize]);
        let key = (parent, without_numbers(&phase.name));
        if let Some(&at) = index.get(&key) {
            let row = &mut folded[at as usize];
            if row.name != phase.name && *row.name != key.1 {
                row.name = key.1.into();
            }
            row.count += phase.count;
            row.host_ns = row.host_ns.saturating_add(phase.host_ns);
            row.tally.combine(&phase.tally, u64::saturating_add);
            row.energy_joules = row.energy_joules.into_iter().chain(phase.energy_joules).reduce(|a, b| a + b);
            moved_to.push(at);
        } else {
            index.insert(key, folded.len() as u32);
            moved_to.push(folded.len() as u32);
            folded.push(Phase { parent, ..phase.clone() });
        }
    }
    folded
}
