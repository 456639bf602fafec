//! Random profiles, against the slow and obvious way to count: sample by sample, frame by frame.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;

use super::*;

/// A script, and the names on each of its stacks with the number of samples.
fn profiles() -> impl Strategy<Value = (Profile, Vec<(Vec<&'static str>, u64)>)> {
    let frame = (select(&["", "", "+"][..]), select(&["a", "b", "c", "d"][..]), 1..3);
    let stack =
        (1..4, select(&["", "", "~;", "...;"][..]), prop::collection::vec(frame, 0..9), 1..9_u64);
    prop::collection::vec(stack, 1..12).prop_map(|stacks| {
        let mut text = String::new();
        let mut samples = Vec::new();
        for (tid, root, frames, count) in stacks {
            let words =
                frames.iter().map(|(inlined, name, line)| format!("{inlined}{name}:{line};"));
            text += &format!("thread 1 {tid} t\n{root}{} {count}\n", words.collect::<String>());
            let mut names = Vec::from_iter((root == "...;").then_some("[truncated]"));
            names.extend(frames.iter().map(|&(_, name, _)| name));
            names.extend(frames.is_empty().then_some("[unknown]"));
            samples.push((names, count));
        }
        (testing::profile(&text), samples)
    })
}

fn samples<'c>(costs: impl Iterator<Item = &'c Costs>) -> u64 {
    costs.map(|costs| costs[0].samples).sum()
}

proptest! {
    #[test]
    fn a_function_counts_once_in_each_sample((profile, stacks) in profiles()) {
        let mut expected: BTreeMap<String, [u64; 2]> = BTreeMap::new();
        for (names, count) in stacks {
            for name in BTreeSet::from_iter(&names) {
                let [own, inclusive] = expected.entry(name.to_string()).or_default();
                *inclusive += count;
                *own += if names.last() == Some(name) { count } else { 0 };
            }
        }
        prop_assert_eq!(&functions(&profile, Inlining::Shown, &Filter::default()), &expected);

        let code = Code::new(&profile, Inlining::Shown);
        let selection = Selection::new(&code, &Filter::default());
        let by_thread = FlatProfile::new(&selection, &[SortKey::Tid, SortKey::Symbol]).rows;
        let graph = graph(&profile, &Separation::default());
        for (name, [_, inclusive]) in expected {
            let rows = by_thread.iter().filter(|row| code.name(row.key.symbol.unwrap()) == name);
            prop_assert_eq!(samples(rows.map(|row| &row.inclusive)), inclusive);
            let nodes = graph.nodes.iter().filter(|node| node.name == name);
            prop_assert_eq!(samples(nodes.map(|node| &node.inclusive)), inclusive);
        }
    }

    #[test]
    fn a_branch_has_the_samples_that_take_its_path((profile, stacks) in profiles(), up: bool, fold: bool) {
        let mut expected: BTreeMap<String, [u64; 2]> = BTreeMap::new();
        for (mut names, count) in stacks {
            if fold {
                names.dedup();
            }
            if up {
                names.reverse();
            }
            for length in 1..=names.len() {
                let [own, total] = expected.entry(names[..length].join(";")).or_default();
                *total += count;
                *own += if length == if up { 1 } else { names.len() } { count } else { 0 };
            }
        }
        let direction = if up { Direction::BottomUp } else { Direction::TopDown };
        let found = paths(&profile, direction, fold).into_iter();
        let found: BTreeMap<_, _> = found.map(|(path, costs)| (path.replace('*', ""), costs)).collect();
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn folding_rounds_keeps_every_function_and_invents_no_call((profile, _) in profiles()) {
        let code = Code::new(&profile, Inlining::Hidden);
        let selection = Selection::new(&code, &Filter::default());
        let (whole, folded) = (selection.tree(), selection.tree().fold_rounds());
        let flat = |tree| FlatProfile::of_tree(tree, &[SortKey::Symbol]);
        prop_assert_eq!(flat(&folded), flat(&whole));
        for symbol in flat(&whole).rows.iter().filter_map(|row| row.key.symbol) {
            let callees = |tree| BTreeSet::from_iter(Neighbours::of(tree, symbol).callees.iter().map(|it| it.symbol));
            prop_assert!(callees(&folded).is_subset(&callees(&whole)));
        }
    }

    #[test]
    fn rare_functions_hide_no_main_path((profile, _) in profiles(), least in 1..80_u64) {
        let code = Code::new(&profile, Inlining::Shown);
        let whole = Selection::new(&code, &Filter::default()).tree();
        let cut = whole.clone().cut_at_rare_functions(least as f64 / 100.0);
        let main_paths = |tree: StackTree| {
            let (stacks, direction) = (&tree.fold_rounds(), Direction::TopDown);
            let mut paths = paths_of(CallTree { stacks, direction, fold_recursion: true });
            paths.retain(|_, [_, total]| 100 * *total > least * stacks.total()[0].samples);
            paths
        };
        prop_assert_eq!(main_paths(cut), main_paths(whole));
    }

    #[test]
    fn cost_flows_through_the_graph(
        (profile, _) in profiles(),
        levels in select(&[1, 2, 3, 99][..]),
        callers in 0..3_u32,
    ) {
        let separation = Separation { recursion: Depth::all(levels), callers: Depth::all(callers) };
        let CallGraph { nodes, total, .. } = graph(&profile, &separation);
        let own = |node: &Node| samples(node.positions.iter().map(|(_, costs)| costs));
        prop_assert_eq!(nodes.iter().map(own).sum::<u64>(), total[0].samples);
        for (id, node) in nodes.iter_enumerated() {
            let inclusive = node.inclusive[0].samples;
            prop_assert!(inclusive <= total[0].samples);
            let calls = nodes.iter().flat_map(|node| &node.calls);
            let incoming: Vec<_> = calls.filter(|call| call.callee == id).map(|call| &call.costs).collect();
            let is_root = incoming.is_empty();
            prop_assert!(is_root || samples(incoming.into_iter()) == inclusive);
            // Where no name is twice on a stack, every call has its full cost.
            if levels == 99 {
                prop_assert_eq!(own(node) + samples(node.calls.iter().map(|call| &call.costs)), inclusive);
            }
        }
    }
}
