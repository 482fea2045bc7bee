//! The solver against a simulator that lets nodes go on one at a time.

use gpuwhy_diagnose::graph::solver::{Needs, Outlook, solve};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const OUTLOOKS: [Outlook; 6] =
    [Outlook::Working, Outlook::Idle, Outlook::Polling, Outlook::Outside, Outlook::Overdue, Outlook::Never];

fn graphs() -> impl Strategy<Value = Vec<Needs>> {
    (1..40usize).prop_flat_map(|count| {
        let nodes = || prop::collection::vec(0..count, 1..4);
        let need = prop_oneof![
            1 => prop::sample::select(&OUTLOOKS[..]).prop_map(Needs::Nothing),
            2 => nodes().prop_map(Needs::All),
            2 => nodes().prop_map(Needs::Any),
        ];
        prop::collection::vec(need, count)
    })
}

/// Which nodes go on, if the roots that are at least as good as `best` do.
fn simulate(needs: &[Needs], best: Outlook) -> Vec<bool> {
    let mut done = vec![false; needs.len()];
    let can = |need: &Needs, done: &[bool]| match need {
        Needs::Nothing(outlook) => *outlook <= best,
        Needs::All(all) => all.iter().all(|node| done[*node]),
        Needs::Any(any) => any.iter().any(|node| done[*node]),
    };
    while let Some(next) = (0..needs.len()).find(|node| !done[*node] && can(&needs[*node], &done)) {
        done[next] = true;
    }
    done
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_node_has_the_best_outlook_under_which_it_goes_on(needs in graphs()) {
        let solution = solve(&needs);
        for best in &OUTLOOKS[..5] {
            let freed: Vec<bool> = solution.outlooks.iter().map(|outlook| outlook <= best).collect();
            prop_assert_eq!(freed, simulate(&needs, *best));
        }
    }

    #[test]
    fn every_path_ends_at_a_root_of_its_outlook_or_in_a_closed_knot(needs in graphs()) {
        let solution = solve(&needs);
        for (node, outlook) in solution.outlooks.iter().enumerate() {
            let end = solution.path(node).nth(needs.len()).map_or_else(|| solution.path(node).last(), |_| None).unwrap();
            match solution.knot_of[node] {
                None => prop_assert_eq!(&needs[end], &Needs::Nothing(*outlook)),
                Some(knot) => {
                    let knot = &solution.knots[knot];
                    prop_assert!(knot.contains(&end) && *outlook == Outlook::Never);
                    let mut awaited = knot.iter().flat_map(|member| needs[*member].nodes());
                    prop_assert!(awaited.all(|next| knot.contains(next) || solution.outlooks[*next] != Outlook::Never));
                }
            }
        }
    }
}
