use super::*;

fn listed(costs: BTreeMap<String, [u64; 2]>) -> String {
    let entries = costs.iter().map(|(name, [own, total])| format!("{name} {own}/{total}"));
    entries.collect::<Vec<_>>().join(", ")
}

fn flat(stacks: &str) -> String {
    listed(functions(&testing::profile(stacks), Inlining::Shown, &Filter::default()))
}

fn calls(graph: &CallGraph) -> Vec<String> {
    let mut calls = Vec::new();
    for node in &graph.nodes {
        for call in &node.calls {
            let (line, callee) = (call.position.source.line, &graph.nodes[call.callee].name);
            calls.push(format!("{}:{line} {callee} {}", node.name, call.costs[0].samples));
        }
    }
    calls.sort();
    calls
}

#[test]
fn recursion_counts_once() {
    assert_eq!(flat("main;f;f;f 4 \n main;f;g;f 2 \n main 1"), "f 6/6, g 0/2, main 1/7");
}

#[test]
fn what_is_unknown_has_a_name_that_says_so() {
    assert_eq!(
        flat("main;?@libz.so 1 \n ...;f 2 \n ... 4 \n 8"),
        "[truncated] 0/6, [unknown in libz.so] 1/1, [unknown] 12/12, f 2/2, main 0/1"
    );
}

#[test]
fn a_stripped_function_is_known_by_library_and_address() {
    let mut profile = testing::profile("f:1@libz.so 1 \n f:2@libz.so 2");
    (profile.functions[0].symbol, profile.functions[0].address) = (None, Some(0x2f40));
    let costs = functions(&profile, Inlining::Shown, &Filter::default());
    assert_eq!(listed(costs), "libz.so+0x2f40 3/3");
}

#[test]
fn inlined_functions_can_be_part_of_their_host() {
    let profile = testing::profile("main;+a;+b 2 \n main;+a;f 1");
    let costs = |inlining| listed(functions(&profile, inlining, &Filter::default()));
    assert_eq!(costs(Inlining::Shown), "a 0/3, b 2/2, f 1/1, main 0/3");
    assert_eq!(costs(Inlining::Hidden), "f 1/1, main 2/3");
}

#[test]
fn rows_follow_weight_and_events_are_columns() {
    let mut profile =
        testing::profile("main;many 9 \n main;heavy 1 \n event faults \n main;many 5");
    profile.samples.edit(|samples| samples[1].weight = 20 * testing::PERIOD);
    let code = Code::new(&profile, Inlining::Shown);
    let flat = FlatProfile::new(&Selection::new(&code, &Filter::default()), &[SortKey::Symbol]);
    let rows = flat.rows.iter().map(|row| {
        let weights = row.inclusive.iter().map(|cost| cost.weight / testing::PERIOD);
        (code.name(row.key.symbol.unwrap()), weights.collect::<Vec<_>>())
    });
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [("heavy", vec![20, 0]), ("many", vec![9, 5]), ("main", vec![29, 5])]
    );
}

const THREADS: &str = "
    thread 1 1 server
    main;parse;memcpy@libc.so 1
    thread 1 2 worker
    run;parse 2
    thread 3 3 worker
    ...;run;memcpy@libc.so 4
    event faults
    run 8";

#[test]
fn thread_keys_combine_with_code_keys() {
    let profile = testing::profile(THREADS);
    let code = Code::new(&profile, Inlining::Shown);
    let selection = Selection::new(&code, &Filter::default());
    let flat = FlatProfile::new(&selection, &[SortKey::Comm, SortKey::Library]);
    let rows = flat.rows.iter().map(|row| {
        let library = row.key.library.map_or("", |id| profile.libraries[id].name());
        (row.key.comm.unwrap(), library, row.own[0].samples, row.inclusive[0].samples)
    });
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [
            ("worker", "libc.so", 4, 4),
            ("worker", "app", 2, 6),
            ("server", "libc.so", 1, 1),
            ("worker", "", 0, 4),
            ("server", "app", 0, 1),
        ]
    );
}

#[test]
fn filters_keep_the_right_samples() {
    let profile = testing::profile(THREADS);
    let code = Code::new(&profile, Inlining::Shown);
    let kept = |change: fn(&mut Filter)| {
        let mut filter = Filter::default();
        change(&mut filter);
        assert_eq!(filter.mismatches(&code), []);
        Selection::new(&code, &filter).total().iter().map(|cost| cost.samples).collect::<Vec<_>>()
    };
    assert_eq!(kept(|_| {}), [7, 8]);
    assert_eq!(kept(|f| f.pids = vec![1]), [3, 0]);
    assert_eq!(kept(|f| f.tids = vec![1, 3]), [5, 8]);
    assert_eq!(kept(|f| f.comms = vec!["server".into()]), [3, 0]);
    assert_eq!(kept(|f| f.libraries = vec!["libc*".into()]), [5, 0]);
    assert_eq!(kept(|f| f.symbols = vec!["parse".into()]), [3, 0]);
    assert_eq!(kept(|f| f.symbols = vec!["[truncated]".into()]), [4, 0]);
    assert_eq!(kept(|f| f.times.push(1_000_000_000..3_000_000_000)), [6, 0]);
    assert_eq!(kept(|f| f.events = vec!["faults".into()]), [8]);
    assert_eq!(kept(|f| (f.pids, f.libraries) = (vec![1], vec!["/lib/app".into()])), [2, 0]);

    let filter = Filter { pids: vec![1, 2], symbols: vec!["pars".into()], ..Filter::default() };
    assert_eq!(filter.mismatches(&code), [Mismatch::Pid(2), Mismatch::Symbol("pars".into())]);
}

#[test]
fn trees_merge_call_sites_and_can_fold_recursion() {
    let profile = testing::profile("main:1;f;g 1 \n main:2;f;f;+f;g 2 \n main:2;f;f 4");
    assert_eq!(
        listed(paths(&profile, Direction::TopDown, true)),
        "main 0/7, main;f* 4/7, main;f*;g 3/3"
    );
    assert_eq!(
        listed(paths(&profile, Direction::BottomUp, true)),
        "f* 4/4, f*;main 0/4, g 3/3, g;f* 0/3, g;f*;main 0/3"
    );
}

#[test]
fn only_the_first_call_into_a_level_of_recursion_has_cost() {
    let profile = testing::profile("main:5;f:7;f:7;f:7;f:8;g 3 \n main:6;f 1");
    assert_eq!(
        calls(&graph(&profile, &Separation::default())),
        ["f'2:7 f'2 0", "f'2:8 g 3", "f:7 f'2 3", "main:5 f 3", "main:6 f 1"]
    );
}

#[test]
fn callers_and_levels_go_into_names() {
    let profile = testing::profile("main;a;f;f;f;g 1");
    let names = |recursion, callers| {
        let graph = graph(&profile, &Separation { recursion, callers });
        graph.nodes.into_iter().map(|node| node.name).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names(Depth::all(1), Depth::all(0)), "main a f g");
    assert_eq!(names(Depth::all(2), Depth::all(2)), "main a'main f'a'main f'2'a'main g'f'a");
    let only =
        |default, name: &str, depth| Depth { default, by_function: vec![(name.into(), depth)] };
    assert_eq!(names(only(1, "f", 9), only(0, "g", 1)), "main a f f'2 f'3 g'f");
}

#[test]
fn a_function_that_is_both_root_and_callee_gets_a_caller() {
    let profile = testing::profile("~;f;g 4 \n main;f 6 \n ...;g 1");
    assert_eq!(
        calls(&graph(&profile, &Separation::default())),
        ["[root]:0 f 4", "[truncated]:0 g 1", "f:1 g 4", "main:1 f 6"]
    );
}

#[test]
fn counted_calls_have_their_exact_number() {
    let profile = testing::profile(
        "main:2;f:3;f:3;f:3;f:4 2 \n main:2;f:3;f:4 1 \n main:5;g 4
         calls main:2;f 10 \n calls f:3;f 102 \n calls g:6;f 7 \n calls g:7;rare 1",
    );
    let graph = graph(&profile, &Separation::default());
    let mut counts = Vec::new();
    for node in &graph.nodes {
        let count =
            |call: &Call| format!("{} {} {}", node.name, graph.nodes[call.callee].name, call.count);
        counts.extend(node.calls.iter().map(count));
    }
    counts.sort();
    assert_eq!(counts, ["f f'2 43", "f'2 f'2 59", "g f 7", "g rare 1", "main f 10", "main g 4"]);
    assert_eq!(Vec::from_iter(graph.counted), ["f", "rare"]);
}

#[test]
fn namesakes_are_told_apart_whatever_is_selected() {
    let mut profile = testing::profile("init;init@libz.so;other;f;f;f'2 1 \n init@libz.so 1");
    profile.functions[2].symbol = Some("init".to_owned());
    let names = |profile: &Profile| {
        let nodes = graph(profile, &Separation::default()).nodes;
        let mut names: Vec<_> = nodes.into_iter().map(|node| node.name).collect();
        names.sort();
        names
    };
    assert_eq!(
        names(&profile),
        ["[root]", "f", "f'2", "f'2 #2", "init", "init #2", "init [libz.so]"]
    );
    profile.samples.edit(|samples| samples.remove(0));
    assert_eq!(names(&profile), ["init [libz.so]"]);
}

#[test]
fn a_very_deep_stack_with_a_sample_at_every_depth() {
    const DEPTH: u64 = 50_000;
    let mut profile = testing::profile(&format!("main{} 1", ";f".repeat(DEPTH as usize)));
    let sample = profile.samples.get(0).unwrap();
    profile.samples =
        profile.stacks.iter().map(|(stack, _)| crate::Sample { stack, ..sample }).collect();

    let costs = functions(&profile, Inlining::Shown, &Filter::default());
    assert_eq!(listed(costs), "f 50000/50000, main 1/50001");
    assert_eq!(paths(&profile, Direction::TopDown, true)["main;f*"], [DEPTH, DEPTH]);
    assert_eq!(paths(&profile, Direction::BottomUp, true)["f*;main"], [0, DEPTH]);
    assert_eq!(
        calls(&graph(&profile, &Separation::default())),
        ["f'2:1 f'2 0", "f:1 f'2 49999", "main:1 f 50000"]
    );
    assert_eq!(Quality::of(&profile).whole, DEPTH + 1);
}
