//! PMUs that are broken, busy or short of counters.

use crate::{LOOP, ROUNDS, assert_near, with_counts};

#[test]
fn a_pmu_that_cannot_sample_gives_way_to_the_clock() {
    let scratch = with_counts();
    let Some(mut guest) = scratch.boot("--cpus 1", "counts") else { return };
    let faults = [
        ("dead", 1, 0, "count nothing", Some("<not supported>")),
        ("no_nmi", 1, 0, "can count, but not sample", None),
        ("no_sampling", 1, 0, "can count, but not sample", None),
        ("busy", 1, 0, "all in use", Some("<not counted>")),
    ];
    for (parameter, broken, mended, reason, count) in faults {
        guest.set(parameter, broken);
        guest
            .run(&format!("as_user rprof record {LOOP}"))
            .says(reason)
            .says("so sampling cpu-clock");
        scratch.assert_has_loop("cpu-clock");
        guest.try_run("rprof record -e cache-misses true").fails_with(reason);
        guest.run("rprof doctor").says(reason);
        let stat = guest.run(&format!("rprof stat -x '|' -e instructions:u {LOOP}"));
        match count {
            Some(text) => assert_eq!(stat.counts()["instructions:u"], text),
            None => assert_near(stat.count("instructions:u"), 2.0 * ROUNDS, 0.05),
        }
        guest.set(parameter, mended);
    }
}

/// Runs `command` while `counters` of the four are taken for good, as one is by the NMI watchdog.
fn beside_pinned(counters: usize, command: &str) -> String {
    format!("rprof stat -o /dev/null -a -e {} -- {command}", vec!["cycles:D"; counters].join(","))
}

#[test]
fn counters_that_others_have_taken() {
    let scratch = with_counts();
    let Some(mut guest) = scratch.boot("--cpus 1", "counts") else { return };
    guest.run(&beside_pinned(4, &format!("rprof record {LOOP}"))).says("all in use");
    scratch.assert_has_loop("cpu-clock");
    // One counter is enough, though a recorder without a priority would like two.
    guest.run(&beside_pinned(3, &format!("as_user rprof record {LOOP}")));
    scratch.assert_has_loop("cycles");
    let stat = guest.run(&beside_pinned(4, "rprof stat -x '|' -e branches true"));
    stat.says("<not counted>||branches|0|0.00|");

    let group = "{cycles,instructions,branches,branch-misses}";
    for command in ["stat", "record"] {
        guest
            .try_run(&beside_pinned(1, &format!("rprof {command} -e '{group}' true")))
            .fails_with("does not fit");
    }
    let stat = guest.run(&beside_pinned(1, &format!("rprof stat -x '|' -e '{group}:W' {LOOP}")));
    assert_near(stat.count("branches:W"), ROUNDS, 0.15);
}

#[test]
fn a_clock_in_a_group_is_scaled_with_it() {
    let scratch = with_counts();
    let Some(mut guest) = scratch.boot("--cpus 1", "counts") else { return };
    let groups =
        "'{cycles,instructions,branches,task-clock},{branch-misses,cache-misses,ref-cycles}'";
    let stat = guest.run(&format!("rprof stat -x '|' -e {groups} {LOOP}"));
    assert_near(stat.count("task-clock"), 2.0 * ROUNDS / 1e6, 0.15);
    guest.run(&format!("rprof record -e {groups} {LOOP}"));
    let clock = scratch.folded("-e task-clock");
    assert_near(clock.milliseconds("in_loop"), 2.0 * ROUNDS / 1e6, 0.25);
    assert_near(clock.milliseconds(""), 2.0 * ROUNDS / 1e6, 0.25);
}

#[test]
fn interrupts_that_skid_and_pmus_that_serve_only_cpus() {
    let scratch = with_counts();
    scratch.run("cc -O2 -static -pthread $W/shares/known.c -o known");
    let Some(mut guest) = scratch.boot("--cpus 1", "counts known") else { return };
    guest.set("skid", 2000);
    guest.run("as_user rprof record -F 10000 ./known processes 200 100");
    let recording = scratch.recording().0;
    assert!(recording.libraries.iter().all(|it| it.kind != rprof_profile::LibraryKind::Kernel));

    guest.set("no_threads", 1);
    guest.run(&format!("rprof record -a -e cycles:pp {LOOP}"));
    scratch.assert_has_loop("cycles:pp");
}
