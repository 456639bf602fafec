use proptest::collection::vec;
use proptest::prelude::*;

use crate::BranchKind::{self, Call, Conditional, IndirectJump, Jump, Return};
use crate::analysis::*;
use crate::merge::Merger;
use crate::*;

/// Each has a hundred addresses: 0 to 99 are those of `main`.
const FUNCTIONS: [&str; 4] = ["main", "f", "g@plt", "g"];

type Step = (u64, u64, BranchKind);

/// A profile with one branch stack for each trace, a second apart. A trace is oldest first, and each
/// of its records stands for ten executions.
fn traced(traces: &[Vec<Step>]) -> Profile {
    let mut profile = testing::profile("main 1 \n main;f 6 \n g@plt 0 \n main;g 2");
    let first = profile.frames.len();
    for address in 0..400 {
        let name = Some(FUNCTIONS[address as usize / 100]);
        let is_it = |it: &Location| profile.functions[it.function].symbol.as_deref() == name;
        profile.frame_locations.push(profile.locations.position(is_it));
        profile.frames.push(Frame { library: 0.into(), address, kind: FrameKind::Interrupted });
    }
    let frame = |address: u64| FrameId::new(first + address as usize);
    for (time, trace) in (0..).step_by(1_000_000_000).zip(traces) {
        let mut block_start = None;
        let branches = trace.iter().map(|&(from, to, kind)| {
            let (from, to, prediction) = (frame(from), frame(to), Prediction::Predicted);
            let block_start = block_start.replace(to);
            profile.branches.push(TakenBranch { block_start, from, to, kind, prediction })
        });
        profile.branch_stacks.push(BranchStack {
            time,
            weight: 10 * BranchStack::ONCE,
            count: 1,
            thread: 0.into(),
            event: 0.into(),
            basis: Basis::TakenBranches,
            branches: Vec::from_iter(branches).into_iter().rev().collect(),
        });
    }
    profile
}

fn calls(profile: &Profile, filter: &Filter) -> Vec<(String, u64, Option<u64>)> {
    let code = Code::new(profile, Inlining::Shown);
    let all = EstimatedCalls::all(&Selection::new(&code, filter).tree()).into_iter();
    all.map(|it| (code.name(it.symbol).to_owned(), it.calls.seen, it.calls.estimate())).collect()
}

/// The source of each loop's backward jump in `f` and its trips, if each call of `f` does `body`.
fn loops(body: &[&[Step]]) -> Vec<(u64, Option<f64>)> {
    let call =
        [&[(0, 1, Jump), (10, 100, Call)], &body.concat()[..], &[(199, 15, Return)]].concat();
    let profile = traced(&vec![call; 10]);
    let code = Code::new(&profile, Inlining::Shown);
    let stacks = Selection::new(&code, &Filter::default()).tree();
    let loops = stacks.branches().loops(&code, EstimatedCalls::all(&stacks)[0].symbol);
    loops.iter().map(|it| (profile.frames[it.from].address, it.trips)).collect()
}

#[test]
fn trips_do_not_depend_on_how_a_loop_is_laid_out() {
    let again = (150, 110, Conditional);
    assert_eq!(loops(&[&[again; 4]]), [(150, Some(5.0))]);
    // It begins at the function's entry, or where a call returns.
    assert_eq!(loops(&[&[(150, 100, Conditional); 4]]), [(150, Some(5.0))]);
    assert_eq!(loops(&[&[(105, 300, Call), (310, 110, Return)], &[again; 4]]), [(150, Some(5.0))]);
    // Its test is at the bottom and comes first, or is at the top.
    assert_eq!(loops(&[&[(105, 140, Jump)], &[again; 4]]), [(150, Some(4.0))]);
    assert_eq!(loops(&[&[(150, 110, Jump); 4], &[(115, 160, Conditional)]]), [(150, Some(4.0))]);
    // It is left in the middle, so that its backward jump is always taken.
    let skip = (115, 120, Conditional);
    let left = loops(&[&[skip, again, skip, again, skip, (130, 160, Conditional)]]);
    assert_eq!(left, [(150, Some(3.0))]);
}

#[test]
fn the_jump_back_from_a_rare_block_is_no_loop() {
    let (rare, again) = ([(120, 180, Conditional), (190, 125, Jump)], (150, 110, Conditional));
    let leave = [(160, 195, Jump)];
    assert_eq!(loops(&[&rare, &leave]), []);
    assert_eq!(loops(&[&[again; 3], &rare, &leave]), [(150, Some(4.0))]);
}

#[test]
fn nested_loops_have_their_own_trips() {
    let (inner, outer) = ([(130, 120, Conditional); 6], [(150, 110, Conditional)]);
    assert_eq!(loops(&[&inner, &outer, &inner]), [(150, Some(2.0)), (130, Some(7.0))]);
}

#[test]
fn calls_include_tail_calls_and_pass_through_stubs() {
    let trace = vec![
        (10, 100, Call),
        (110, 300, Jump),
        (310, 15, Return),
        (20, 200, Call),
        (200, 300, IndirectJump),
    ];
    let profile = traced(&[trace.clone(), trace]);
    let expected =
        |times| [("f".into(), times, Some(10 * times)), ("g".into(), 2 * times, Some(20 * times))];
    assert_eq!(calls(&profile, &Filter::default()), expected(2));
    let first_second = Filter { times: vec![0..1, 5..1_000_000_000], ..Filter::default() };
    assert!(calls(&profile, &first_second).contains(&expected(1)[0]));
    assert_eq!(calls(&profile, &Filter { tids: vec![7], ..Filter::default() }), []);
    assert_eq!(calls(&profile, &Filter { symbols: vec!["f".into()], ..Filter::default() }), []);
}

#[test]
fn a_sum_has_estimates_only_if_every_recording_has() {
    let merged = |profiles: [&Profile; 2]| {
        let (mut merger, mut sum) = (Merger::default(), Profile::default());
        profiles.into_iter().for_each(|profile| merger.add(profile).unwrap());
        merger.into_records().for_each(|record| sum.apply(record).unwrap());
        calls(&sum, &Filter::default())
    };
    let (with, without) = (traced(&[vec![(10, 100, Call)]]), traced(&[]));
    assert_eq!(merged([&with, &with]), [("f".into(), 2, Some(20))]);
    assert_eq!(merged([&without, &with]), [("f".into(), 1, None)]);
}

proptest! {
    #[test]
    fn damaged_branches_never_panic(
        traces in vec(vec((0..130_u64, 0..130_u64, proptest::sample::select(&BranchKind::ALL[..])), 0..30), 0..4),
        weight: u64,
    ) {
        let mut profile = traced(&traces);
        profile.branch_stacks.iter_mut().for_each(|it| (it.weight, it.count) = (weight, !weight));
        let code = Code::new(&profile, Inlining::Shown);
        let stacks = Selection::new(&code, &Filter::default()).tree();
        let jumps = stacks.branches().jumps(&code);
        for found in stacks.branches().loops(&code, code.sites_at(0.into())[0].symbol) {
            prop_assert!(jumps.iter().any(|it| (it.from, it.to) == (found.from, found.to)));
        }
        let graph = CallGraph::with_proven_calls(&stacks, std::iter::empty(), true, &Separation::default(), |_| 0);
        prop_assert!(graph.nodes.iter().map(|it| it.jumps.len()).sum::<usize>() <= jumps.len());
    }
}
