//! Files from the real Callgrind as an input.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Scratch, have};

fn profiled(flags: &str) -> Option<Scratch> {
    if !have(&["c++", "valgrind", "callgrind_annotate"]) {
        return None;
    }
    let scratch = Scratch::new();
    // Older Valgrinds cannot read all of DWARF 5.
    scratch.run("c++ -O1 -gdwarf-4 -pthread -o graph $W/reading/graph.cc");
    scratch.run(&format!("valgrind -q --tool=callgrind --callgrind-out-file=out {flags} ./graph"));
    Some(scratch)
}

fn report(scratch: &Scratch, flags: &str) -> Value {
    let finished = scratch.run(&format!("rprof report --json {flags}"));
    assert_eq!(finished.stderr, "");
    serde_json::from_str(&finished.stdout).unwrap()
}

fn row<'r>(report: &'r Value, function: &str) -> &'r Value {
    report["rows"].as_array().unwrap().iter().find(|row| row["function"] == function).unwrap()
}

/// The name and cost of each row, such as `1,000  /src/a.c:main [/bin/a]`.
fn annotated(scratch: &Scratch, flags: &str) -> Vec<(String, u64)> {
    let line = format!("callgrind_annotate --threshold=100 --auto=no --show-percs=no {flags} out");
    let text = scratch.run(&line).stdout;
    let rows = text.lines().skip_while(|line| !line.ends_with("file:function")).skip(2);
    let row = |line: &str| {
        let (cost, place) = line.trim_start().split_once(' ').unwrap();
        let name = place.split_once(':').unwrap().1.split(" [").next().unwrap();
        (name.to_owned(), cost.replace(',', "").parse().unwrap_or(0))
    };
    rows.take_while(|line| !line.is_empty()).map(row).collect()
}

fn by_name(costs: impl IntoIterator<Item = (String, u64)>) -> BTreeMap<String, u64> {
    let mut sums = BTreeMap::new();
    for (name, cost) in costs.into_iter().filter(|&(_, cost)| cost > 0) {
        *sums.entry(name).or_default() += cost;
    }
    sums
}

#[test]
fn costs_are_those_of_callgrind_annotate() {
    let flags = "--dump-instr=yes --collect-jumps=yes --cache-sim=yes";
    let Some(scratch) = profiled(flags) else { return };
    for event in ["Ir", "D1mw"] {
        let report = report(&scratch, &format!("-e {event} out"));
        let own = |row: &Value| {
            (row["function"].as_str().unwrap().to_owned(), row["self"][0].as_u64().unwrap())
        };
        let shown = format!("--show={event} --sort={event}");
        let rows = report["rows"].as_array().unwrap();
        assert_eq!(by_name(rows.iter().map(own)), by_name(annotated(&scratch, &shown)));

        // It has a row for each file of a function, and the largest is the whole.
        let inclusive = annotated(&scratch, &format!("{shown} --inclusive=yes"));
        for function in ["main", "ping(int)", "pong(int)", "spin(int)", "sort()"] {
            let costs = inclusive.iter().filter(|(name, _)| name == function).map(|row| row.1);
            assert_eq!(row(&report, function)["total"][0], costs.max().unwrap_or(0), "{function}");
        }
    }
    let report = report(&scratch, "out");
    assert_eq!(row(&report, "spin(int)")["calls"], 42);
    assert!(row(&report, "ping(int)'2")["cycle"].is_u64());
    let total = report["events"][0]["total"].as_u64();
    assert!(report["rows"].as_array().unwrap().iter().all(|it| it["total"][0].as_u64() <= total));

    let text = scratch.run("rprof report out --cost absolute").stdout;
    assert!(text.contains("Hot paths, estimated") && text.contains("\nCycles"), "{text}");
    assert!(scratch.try_run("rprof report out --time 1,2").stderr.contains("has no times"));
}

#[test]
fn a_thread_may_have_calls_and_no_costs() {
    let scratch = Scratch::new();
    let text = "events: Ir\nthread: 1\nfn=f\n1 5\nthread: 2\nfn=g\ncfn=h\ncalls=1 1\n1 0\n";
    std::fs::write(scratch.path("out"), text).unwrap();
    let table = scratch.run("rprof report out -s tid,sym --percent-limit 0").stdout;
    assert!(table.contains("2:thread 2  h"), "{table}");
}

#[test]
fn parts_and_threads_can_be_chosen() {
    let flags = "--dump-before='sort()' --combine-dumps=yes --separate-threads=yes";
    let Some(scratch) = profiled(flags) else { return };
    let calls = |flags: &str| row(&report(&scratch, flags), "spin(int)")["calls"].clone();
    assert_eq!([calls("out"), calls("out --tid 2"), calls("out --part 1")], [42, 1, 41]);
    assert!(!report(&scratch, "out --part 1").to_string().contains("\"sort()\""));
}
