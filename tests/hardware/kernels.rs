//! The main features on each kernel that is promised, as root and as an ordinary user.

use crate::{LOOP, ROUNDS, assert_near, with_counts};

/// A cycle takes two nanoseconds, and an instruction one.
const CYCLES: f64 = ROUNDS;

fn check(kernel: &str) {
    let scratch = with_counts();
    scratch.run("cc -O2 -g -static -pthread $W/hardware/phases.c -o phases");
    let Some(mut guest) = scratch.boot(&format!("--kernel {kernel} --cpus 1"), "counts phases")
    else {
        return;
    };
    for user in ["", "as_user"] {
        guest.run(&format!("{user} rprof record {LOOP}")).does_not_say("cpu-clock");
        scratch.assert_has_loop("cycles");
        assert_near(scratch.folded("").weight("in_loop") as f64, CYCLES, 0.05);

        let attach = "./counts 100000000000 & rprof record --duration 100ms -p $!; kill $!";
        guest.run(&format!("{user} sh -c '{attach}'"));
        scratch.assert_has_loop("cycles");

        let triggers = "--count-calls=step --dump-before=second --dump-after=second";
        guest.run(&format!("{user} rprof record {triggers} ./phases")).says("after 2 dumps");
        let parts = [1, 2, 3].map(|part| scratch.folded(&format!("--part {part}")));
        let has = |function| parts.each_ref().map(|part| part.weight(function) > 0);
        assert_eq!(
            [has("first"), has("second"), has("third")],
            [[true, false, false], [false, true, false], [false, false, true]]
        );
        let calls = scratch.recording().0.calls;
        assert_eq!(calls.iter().map(|call| call.count).sum::<u64>(), 30);

        guest.run(&format!("{user} rprof record --toggle-collect=second ./phases"));
        let folded = scratch.folded("");
        assert!(
            folded.weight("second") > 0 && folded.weight("first") + folded.weight("third") == 0
        );

        guest.run(&format!("{user} rprof record --off-cpu ./phases"));
        assert_near(scratch.folded("-e waiting").milliseconds("main;asleep"), 100.0, 0.05);
        guest.run("rm -f callgrind.out.*");
    }
    for flags in ["--off-cpu", "-e sched:sched_waking"] {
        let stranger = "(sleep 1; echo; sleep 1)";
        guest
            .run(&format!("{stranger} | rprof record {flags} sh -c 'read line'"))
            .does_not_say("behind");
        let profile = scratch.recording().0;
        assert!(profile.threads.iter().all(|it| profile.run.pids == [it.pid]), "{flags}");
    }
    let advice = guest.run("as_user rprof doctor").stdout;
    assert_eq!(advice.contains("sudo to copy them by BPF"), kernel != "5.10", "{advice}");
    guest
        .run("rprof doctor")
        .says("cycles are sampled")
        .does_not_say("as root")
        .does_not_say("sudo");
}

#[test]
fn linux_5_10() {
    check("5.10");
}

#[test]
fn linux_6_1() {
    check("6.1");
}

#[test]
fn linux_6_12() {
    check("6.12");
}

#[test]
fn twenty_cpus_with_default_limits() {
    let scratch = with_counts();
    let Some(mut guest) = scratch.boot("--cpus 20", "counts") else { return };
    guest
        .run(&format!("as_user rprof record {LOOP}"))
        .says("32 KiB of stack")
        .says("`ulimit -l 20480`");
    scratch.assert_has_loop("cycles");
    guest.run(&format!("ulimit -l 20480; as_user rprof record {LOOP}")).does_not_say("ulimit");
    assert!(scratch.recording().0.run.stack_copy > 65000);
}

/// Rings of 1 MiB would take all the memory that may be locked.
#[test]
fn sixteen_cpus_with_default_limits_have_long_copies_and_room_for_stackless_samples() {
    let scratch = with_counts();
    let Some(mut guest) = scratch.boot("--cpus 16", "counts") else { return };
    guest
        .run(&format!("RPROF_LOG=debug as_user rprof record taskset 8000 {LOOP}"))
        .does_not_say("stackless")
        .does_not_say("ulimit");
    scratch.assert_has_loop("cycles");
    assert!(scratch.recording().0.run.stack_copy > 65000);
}

#[test]
fn a_cpu_that_comes_online_later_is_sampled() {
    let scratch = with_counts();
    let Some(mut guest) = scratch.boot("--cpus 2", "counts") else { return };
    let online = "/sys/devices/system/cpu/cpu1/online";
    let later = format!("echo 0 >{online}; rprof record -e cpu-clock");
    guest
        .run(&format!("{later} sh -c 'echo 1 >{online}; taskset 2 {LOOP}'"))
        .does_not_say("online");
    scratch.assert_has_loop("cpu-clock");
    // The events of a CPU cannot be opened beforehand.
    guest
        .run(&format!("{later} -a sh -c 'echo 1 >{online}; sleep 1'"))
        .says("CPU 1 has come online");
}
