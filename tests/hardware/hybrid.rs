//! A CPU with two types of core. The first is cpu_core, and the second cpu_atom.

use std::collections::BTreeSet;

use crate::{LOOP, assert_near, with_counts};

fn check(kernel: &str) {
    let scratch = with_counts();
    let Some(mut guest) = scratch.boot(&format!("--kernel {kernel} --hybrid --cpus 2"), "counts")
    else {
        return;
    };
    let on_both = format!("sh -c 'taskset 1 {LOOP}; taskset 2 {LOOP}'");
    for user in ["", "as_user"] {
        guest.run(&format!("{user} rprof record {on_both}")).does_not_say("cores");
        scratch.assert_has_loop("cycles");
        // The vCPUs take turns, and each counts some of the other's time. So only the kernel's own
        // count tells the total.
        let recording = scratch.recording();
        let threads = BTreeSet::from_iter(recording.samples_in("in_loop").map(|it| it.thread));
        assert_eq!(threads.len(), 2);
        let folded = scratch.folded("");
        let weight = folded.weight("") - folded.weight("[kernel, not sampled]");
        assert_near(weight as f64, recording.0.status.tallies[0].counted.unwrap() as f64, 0.1);
    }
    guest.run(&format!("rprof record -C 1 taskset 2 {LOOP}")).does_not_say("cores");
    scratch.assert_has_loop("cycles");

    // Only cpu_core counts the misses, which are 5% of its loads.
    let misses = "L1-dcache-load-misses";
    guest.run(&format!("rprof record -e L1-dcache-loads,{misses} {on_both}")).says("cpu_core");
    scratch.run("rprof report --stdio").does_not_say("L1-dcache-load-miss ");
    guest.run(&format!("rprof record -e cpu_core/L1-dcache-loads/,{misses} {on_both}"));
    let report = scratch.run("rprof report --stdio").stdout;
    let mut functions = report.lines().skip_while(|&line| line != "Functions");
    let row = functions.find(|line| line.contains("in_loop")).unwrap();
    let is_rate = |word: &str| {
        word.strip_suffix('%')
            .and_then(|it| it.parse().ok())
            .is_some_and(|it| (4.5..5.5).contains(&it))
    };
    assert!(row.split_whitespace().any(is_rate), "{report}");

    guest
        .run(&format!("rprof stat -e L1-dcache-loads,{misses} {on_both}"))
        .does_not_say("of all L1");
    guest
        .run(&format!("rprof stat -e cpu_core/L1-dcache-loads/,{misses} {on_both}"))
        .says("5.00% of all L1");
}

#[test]
fn linux_6_1() {
    check("6.1");
}

#[test]
fn linux_6_12() {
    check("6.12");
}
