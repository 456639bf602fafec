//! A real program, from `rprof record` to each reader.

use std::collections::BTreeMap;

use super::readers::{self, TOOLS};
use crate::support::{Scratch, have};

/// Records the workload, and returns what it printed.
fn record(scratch: &Scratch) -> String {
    scratch.run("cc -O2 -g -Wl,--build-id -o shares $W/reading/shares.c");
    scratch.run("rprof record -q -e cpu-clock -F 4000 ./shares").stdout
}

#[test]
fn every_reader_agrees_with_the_programs_own_clock() {
    if !have(&["cc"]) || !have(&TOOLS) {
        return;
    }
    let scratch = Scratch::new();
    let printed = record(&scratch);
    let times = printed.lines().map(|line| line.split_once(' ').unwrap());
    let truth: BTreeMap<&str, f64> =
        times.map(|(name, time)| (name, time.parse().unwrap())).collect();
    scratch.run("rprof convert --callgrind -o out");
    let report = readers::report(&scratch);
    assert!(report["main"] > 90.0 && report.contains_key("stir"), "{report:?}");
    for found in
        [&report, &readers::annotate(&scratch, "out"), &readers::gprof2dot(&scratch, "out")]
    {
        assert!(found.values().all(|&share| share <= 100.0), "{found:?}");
        for (&name, time) in &truth {
            // With 2,400 samples, a share has a standard error of one point at most.
            let error = found[name] / found["main"] - time / truth["main"];
            assert!(
                error.abs() < 0.06 + 1e6 * scratch.stolen() / truth["main"],
                "{name} is off by {error}: {found:?}"
            );
            assert!((found[name] - report[name]).abs() < 0.2, "{name}: {found:?}");
        }
    }
}

#[test]
fn the_cost_of_a_call_sits_on_its_instruction() {
    if !have(&["cc", "objdump"]) {
        return;
    }
    let scratch = Scratch::new();
    record(&scratch);
    let listing = scratch.run("objdump -d --no-show-raw-insn shares").stdout;
    let instructions: Vec<(&str, &str)> =
        listing.lines().filter_map(|line| line.trim_start().split_once(":\t")).collect();
    // The places in `instructions` of the calls to `spin`.
    let calls_to_spin = || {
        let text = scratch.run("rprof convert --callgrind -o -").stdout;
        let lines: Vec<&str> = text.lines().collect();
        let id =
            lines.iter().find_map(|line| line.strip_suffix(" spin")?.split_once("fn=")).unwrap().1;
        let calls = lines.windows(3).filter(|call| call[0].starts_with(&format!("cfn={id}")));
        let addresses =
            calls.map(|call| call[2].trim_start_matches("0x").split(' ').next().unwrap());
        let place = |address| instructions.iter().position(|&(at, _)| at == address).unwrap();
        addresses.map(place).collect::<Vec<_>>()
    };
    let calls = calls_to_spin();
    assert!(calls.len() >= 3);
    assert!(calls.iter().all(|&call| instructions[call].1.starts_with("call")));

    // Another build at the same path must not be read.
    scratch.run("cc -O0 -Wl,--build-id -o shares $W/reading/shares.c");
    assert_eq!(calls_to_spin(), calls.iter().map(|call| call + 1).collect::<Vec<_>>());
}
