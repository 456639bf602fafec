//! Real counters. A virtual machine's can be few, slow to interrupt, or there in name only, so
//! these tests ask only for what the architecture promises.

use rprof_profile::Unit;

use super::with_counts;
use crate::support::{Scratch, skip};

const ROUNDS: f64 = 1e9;
const LOOP: &str = "./counts 1000000000";

/// A directory with the workload, if this machine counts its instructions.
fn with_counters() -> Option<Scratch> {
    let scratch = with_counts();
    let counts = scratch.counts("rprof stat -e cycles:u,instructions:u,branches:u ./counts");
    let works = counts.values().all(|count| count.parse::<u64>().is_ok_and(|count| count > 0));
    if !works {
        skip("this machine has no hardware counters");
    }
    works.then_some(scratch)
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value / expected - 1.0).abs() <= tolerance, "{value} is not near {expected}");
}

/// perf is the judge of whether this machine has counters, so that a fault of ours skips nothing.
#[test]
fn counters_are_found_wherever_perf_finds_them() {
    if crate::support::have(&["perf"]) {
        let scratch = Scratch::new();
        let counts = |program| {
            let line = format!("{program} stat -x, -e instructions:u true");
            scratch.try_run(&line).stderr.lines().any(|line| line.starts_with(char::is_numeric))
        };
        assert_eq!(counts("rprof"), counts("perf"));
    }
}

#[test]
fn stat_counts_the_instructions_of_a_known_loop() {
    let Some(scratch) = with_counters() else { return };
    let count = |event: &str, command: &str| {
        let counts = scratch.counts(&format!("rprof stat -e {event} {command}"));
        counts[event].parse::<f64>().unwrap()
    };
    assert_near(count("instructions:u", LOOP), 2.0 * ROUNDS, 0.1);
    assert_near(count("branches:u", LOOP), ROUNDS, 0.1);
}

#[test]
fn only_the_default_event_gives_way_to_the_clock_and_says_so() {
    let scratch = Scratch::new();
    let event_of = |environment: &str| {
        let said = scratch.run(&format!("env {environment} rprof record true")).stderr;
        (scratch.recording().0.events[0].name.clone(), said.contains("no hardware counters"))
    };
    let (event, gave_way) = event_of("-u RPROF_EVENT");
    assert_eq!(event, if gave_way { "cpu-clock" } else { "cycles" });
    assert_eq!(event_of("RPROF_EVENT=page-faults"), ("page-faults".into(), false));
}

#[test]
fn cycles_are_the_default_and_have_whole_stacks() {
    let Some(scratch) = with_counters() else { return };
    let finished = scratch.run(&format!("env -u RPROF_EVENT rprof record {LOOP}"));
    if finished.stderr.contains("no hardware counters") {
        return skip("this machine's counters cannot sample");
    }
    let recording = scratch.recording();
    assert_eq!((&*recording.0.events[0].name, recording.0.events[0].unit), ("cycles", Unit::Count));
    assert!(recording.has("in_loop"));
    assert!(recording.samples_in("in_loop").all(|sample| recording.is_whole(sample)));
}

#[test]
fn a_group_gives_each_function_its_instructions_per_cycle() {
    let Some(scratch) = with_counters() else { return };
    let finished =
        scratch.try_run(&format!("rprof record -c 10000000 -e '{{cycles,instructions}}:u' {LOOP}"));
    if finished.stderr.contains("cannot sample") {
        return skip("this machine's counters cannot sample");
    }
    assert_near(scratch.folded("-e instructions:u").weight("in_loop") as f64, 2.0 * ROUNDS, 0.2);
    assert!(scratch.run("rprof report").stdout.contains("IPC:u"));
}

/// No x86 core has this many counters.
fn too_many(terms: &str) -> String {
    let event = |number| format!("branches/name=b{number}{terms}/u");
    Vec::from_iter((0..24).map(event)).join(",")
}

#[test]
fn events_that_take_turns_are_scaled_and_marked() {
    let Some(scratch) = with_counters() else { return };
    // Turns last milliseconds, and a busy machine deals them out unevenly: the mean is steadier.
    let counts = scratch.counts(&format!("rprof stat -e {} {LOOP}", too_many("")));
    let counts: Vec<f64> = counts.values().filter_map(|count| count.parse().ok()).collect();
    assert_near(counts.iter().sum::<f64>() / counts.len() as f64, ROUNDS, 0.3);

    let line = format!("rprof record --call-graph none -e {} {LOOP}", too_many(",period=5000000"));
    let finished = scratch.try_run(&line);
    if finished.stderr.contains("cannot sample") {
        return skip("this machine's counters cannot sample");
    }
    assert!(finished.stderr.contains("scaled estimates"), "{}", finished.stderr);
    let weight: u64 = scratch.recording().0.samples.iter().map(|sample| sample.weight).sum();
    assert_near(weight as f64 / 24.0, ROUNDS, 0.4);
}

#[test]
fn a_group_that_cannot_fit_is_refused_unless_it_is_weak() {
    let Some(scratch) = with_counters() else { return };
    let finished = scratch.try_run(&format!("rprof stat -e '{{{}}}' true", too_many("")));
    assert!(finished.stderr.contains("does not fit"), "{}", finished.stderr);
    scratch.run(&format!("rprof stat -e '{{{}}}:W' true", too_many("")));
}
