//! Graphviz, pprof and the Firefox Profiler.

use std::collections::BTreeMap;

use rprof_profile::testing;
use serde_json::Value;

use super::{CYCLE, Costs, VARIED, hostile_to_markup, json, report, web};
use crate::reading::{has_controls, recorded, saved};
use crate::support::{Scratch, have};

/// Graphviz's objects, each with the lines of text that it draws.
fn drawn(graph: &Value, kind: &str) -> Vec<Vec<String>> {
    let lines = |object: &Value| {
        let steps = object["_ldraw_"].as_array().into_iter().flatten();
        steps.filter_map(|step| Some(step["text"].as_str()?.to_owned())).collect()
    };
    graph[kind].as_array().into_iter().flatten().map(lines).collect()
}

fn graphviz(scratch: &Scratch, flags: &str) -> Value {
    json(scratch, &format!("rprof convert --dot {flags} >graph && dot -Tjson graph"))
}

/// The percentages that a node of each function should end with.
fn percentages(costs: &Costs) -> BTreeMap<String, [String; 2]> {
    let whole: u64 = costs.values().map(|[own, _]| own).sum();
    let percent = |weight| 100.0 * weight as f64 / whole as f64;
    let lines = |[own, total]: [u64; 2]| {
        [format!("{:.2}%", percent(total)), format!("({:.2}%)", percent(own))]
    };
    costs.iter().map(|(name, &costs)| (name.clone(), lines(costs))).collect()
}

fn nodes(graph: &Value) -> BTreeMap<String, [String; 2]> {
    let node = |lines: Vec<String>| {
        let [.., name, total, own] = &lines[..] else { panic!("{lines:?}") };
        (name.clone(), [total.clone(), own.clone()])
    };
    drawn(graph, "objects").into_iter().map(node).collect()
}

#[test]
fn graphviz_draws_the_costs_of_the_report() {
    if !have(&["dot"]) {
        return;
    }
    let scratch = recorded(VARIED);
    let mut found = nodes(&graphviz(&scratch, ""));
    // It calls the functions that both begin stacks and have callers.
    found.remove("[root]");
    assert_eq!(found, percentages(&report(&scratch, "")));
}

#[test]
fn thresholds_of_zero_keep_every_function_and_call() {
    if !have(&["dot"]) {
        return;
    }
    let scratch =
        recorded("main;hot;hot 1000000 \n main;cold;hot 1 \n main;warm 20000 \n main;hot;warm 1");
    let size = |flags| {
        let graph = graphviz(&scratch, flags);
        [drawn(&graph, "objects").len(), drawn(&graph, "edges").len()]
    };
    assert_eq!(size("--node-thres 0 --edge-thres 0"), [4, 6]);
    assert_eq!(size(""), [3, 3]);
    assert_eq!(size("--node-thres 5"), [2, 2]);
    assert_eq!(size("--edge-thres 5"), [3, 2]);
}

#[test]
fn graphviz_draws_hostile_names_as_they_are() {
    if !have(&["dot"]) {
        return;
    }
    let mut profile = hostile_to_markup();
    profile.run.command.push("\"".repeat(100_000));
    let scratch = saved(&profile);
    assert!(!has_controls(&scratch.run("rprof convert --dot").stdout));
    let expected = report(&scratch, "")
        .into_iter()
        .map(|(name, it)| (name.replace('\u{ffff}', "\u{fffd}"), it));
    assert_eq!(nodes(&graphviz(&scratch, "")), percentages(&expected.collect()));
}

/// Rows look like `5000000ns  5.00% 95.00% 73000000ns 73.00%  main`.
fn pprof(scratch: &Scratch, flags: &str) -> Costs {
    let all = "-top -nodefraction=0 -nodecount=0 -unit=ns";
    let text = scratch.run(&format!("go tool pprof {all} {flags} rprof.pb.gz")).stdout;
    assert!(!has_controls(&text));
    let row = |line: &str| {
        let fields = Vec::from_iter(line.splitn(4, '%').map(str::trim_start));
        let weight = |field: &str| field.split(['n', ' ']).next().unwrap().parse().unwrap();
        let name = fields[3].trim_end_matches(" (inline)");
        (name.to_owned(), [weight(fields[0]), weight(fields[2])])
    };
    text.lines().skip_while(|line| !line.contains("flat%")).skip(1).map(row).collect()
}

#[test]
fn pprof_finds_the_costs_of_the_report() {
    if !have(&["go"]) {
        return;
    }
    let scratch = recorded(&format!("{VARIED} \n event faults \n main;g 7"));
    for flags in ["--no-inline", "--symbols f", "--project=/src/app.c", ""] {
        scratch.run(&format!("rprof convert --pprof {flags}"));
        assert_eq!(pprof(&scratch, ""), report(&scratch, flags), "{flags}");
    }
    assert_eq!(pprof(&scratch, "-tagfocus=thread=worker"), report(&scratch, "--tid 101"));
    assert_eq!(pprof(&scratch, "-sample_index=faults"), report(&scratch, "--event faults"));
    assert_eq!(pprof(&scratch, "-lines")["f /src/app.c:6"], [23_000_000, 33_000_000]);
}

#[test]
fn pprof_shows_hostile_names_as_they_are() {
    if !have(&["go"]) {
        return;
    }
    let scratch = saved(&hostile_to_markup());
    scratch.run("rprof convert --pprof");
    assert_eq!(pprof(&scratch, ""), report(&scratch, ""));
}

#[test]
fn the_firefox_profiler_finds_the_costs_of_the_report() {
    let Some(web) = web(&["node"]) else { return };
    let cli = web.join("node_modules/.bin/profiler-cli");
    // It adds up weights within a thread, and only counts the samples of several.
    let cases = [(testing::profile(VARIED), "t-1", 101), (hostile_to_markup(), "t-0", 100)];
    for (profile, thread, tid) in cases {
        let scratch = saved(&profile);
        let found = json(
            &scratch,
            &format!(
                "export PROFILER_CLI_SESSION_DIR=$PWD/s; cli='{}'
                 trap '\"$cli\" stop >&2' EXIT
                 rprof convert --firefox
                 # It gives its daemon only half a second to start.
                 for _ in $(seq 30); do \"$cli\" load rprof.json.gz >&2 && break; \"$cli\" stop >&2; done
                 \"$cli\" thread functions --thread {thread} --limit 100 --json",
                cli.display()
            ),
        );
        let function = |row: &Value| {
            let weight = |cost: &str| (row[cost].as_f64().unwrap() * 1e6).round() as u64;
            (row["name"].as_str().unwrap().to_owned(), ["selfSamples", "totalSamples"].map(weight))
        };
        let found: Costs = found["functions"].as_array().unwrap().iter().map(function).collect();
        assert_eq!(found, report(&scratch, &format!("--tid {tid}")));
    }
}

#[test]
fn a_callgrind_file_is_drawn_with_its_own_costs() {
    if !have(&["dot"]) {
        return;
    }
    let scratch = recorded("main;a;shared;x 30 \n main;b;shared;y 10 \n main;b 60");
    scratch.run("rprof convert --callgrind -o out");
    assert_eq!(nodes(&graphviz(&scratch, "out")), percentages(&report(&scratch, "")));
    assert!(scratch.run("rprof convert --flamegraph -o - out").stdout.contains("estimated"));
    for (flags, warns) in
        [("pprof", true), ("dot", false), ("dot -S x", true), ("callgrind -S x", true)]
    {
        let told = scratch.run(&format!("rprof convert --{flags} out")).stderr;
        assert_eq!(told.contains("estimated"), warns, "{flags}");
    }
}

#[test]
fn a_call_within_a_cycle_is_drawn_without_its_repeated_cost() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("cycle"), CYCLE).unwrap();
    let graph = scratch.run("rprof convert --dot cycle").stdout;
    assert!(graph.contains(r"a (cycle 1)\n50.00%"), "{graph}");
    assert_eq!(graph.matches(r#"[label=" 9×", style=dashed"#).count(), 2, "{graph}");
    assert!(scratch.run("rprof convert --dot --no-cycles cycle").stdout.contains("900.00%"));
}

#[test]
fn every_format_takes_a_recording_without_samples() {
    let mut profile = testing::profile("main 1");
    profile.samples = Default::default();
    let scratch = saved(&profile);
    for format in ["html", "flamegraph", "dot", "pprof", "firefox"] {
        scratch.run(&format!("rprof convert --{format} -o out && test -s out"));
    }
}

#[test]
fn a_flag_of_another_format_is_refused() {
    let scratch = recorded("main 1");
    for flags in
        ["--html --dot", "--pprof --node-thres 1", "--dot --separate-recs 3", "--dot --no-source"]
    {
        assert_eq!(scratch.try_run(&format!("rprof convert {flags}")).code, Some(2), "{flags}");
    }
}
