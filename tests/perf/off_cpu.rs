//! Blocked time, against what the program measures of itself.

use std::collections::BTreeMap;

use crate::support::{Folded, Scratch, have, have_root, wait_until};

fn with_waits(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.run(&format!("cc {flags} -g -pthread $W/perf/waits.c -o waits"));
    scratch
}

/// Checks the waits against the program's `output`, which also counts time without a CPU.
fn check(scratch: &Scratch, output: &str, has_every_stack: bool) -> Folded {
    let measured = output.lines().filter_map(|line| line.split_once(' '));
    let measured: BTreeMap<_, f64> =
        measured.map(|(name, ms)| (name, ms.parse().unwrap())).collect();
    let waiting = scratch.folded("-e waiting");
    let preempted = scratch.recording().0.status.tallies[1].preempted as f64 / 1e6;
    let unknown = waiting.milliseconds("[unknown]");
    assert!(!has_every_stack || unknown == 0.0, "{:?}", waiting.0);
    for (function, calls) in [
        ("in_sleep", "main;in_sleep;"),
        ("in_lock", "contender;in_lock;"),
        ("in_fsync", "main;in_fsync;"),
    ] {
        let (found, expected) = (waiting.milliseconds(calls), measured[function]);
        let least = 0.8 * (expected - preempted - unknown - scratch.stolen()) - 10.0;
        assert!((least..expected * 1.05 + 10.0).contains(&found), "{function}: {found} {expected}");
    }
    assert!(waiting.milliseconds("main;in_sleep;") > 190.0, "{:?}", waiting.0);
    let whole = format!("asleep{};", ";far_down".repeat(101));
    assert!(waiting.milliseconds(&whole) > 250.0, "{:?}", waiting.0);
    waiting
}

#[test]
fn root_gets_every_wait_and_wall_clock_time_is_the_default() {
    if !have_root() {
        return;
    }
    let scratch = with_waits("-O2");
    let mut waits = scratch.start("./waits ready");
    assert_eq!(waits.read_line(), "ready");
    let recorder = attach(&scratch, "rprof", waits.pid());
    let output = waits.finish().stdout;
    recorder.finish();
    let waiting = check(&scratch, &output, true);

    let (running, wall_clock) = (scratch.folded("-e running"), scratch.folded(""));
    assert!(scratch.sampled(70.0..130.0).contains(&running.milliseconds("main;in_work")));
    assert_eq!(wall_clock.weight(""), running.weight("") + waiting.weight(""));
    assert!(scratch.run("rprof report").stdout.contains(" of wall-clock, "));
    let split = scratch.run("rprof report --split").stdout;
    assert!(split.lines().any(|line| line.split_whitespace().take(2).eq(["running", "waiting"])));
}

/// Returns once all of the process's threads are asleep and being recorded.
fn attach(scratch: &Scratch, rprof: &str, pid: u32) -> crate::support::Running {
    wait_until("every thread sleeps", || {
        let states = scratch.run(&format!("cut -d' ' -f3 /proc/{pid}/task/*/stat")).stdout;
        states.lines().all(|state| state == "S")
    });
    let recorder = scratch.start(&format!("{rprof} record --off-cpu -p {pid}"));
    wait_until("the first waits are written", || {
        scratch.load("rprof.data").is_some_and(|it| !it.profile.samples.is_empty())
    });
    recorder
}

#[test]
fn an_ordinary_user_gets_whole_stacks_with_and_without_frame_pointers() {
    let yama = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if yama.trim() > "1" {
        return crate::support::skip("Yama forbids reading a child's memory");
    }
    for flags in ["-O2", "-O0"] {
        let scratch = with_waits(flags);
        let Some(user) = scratch.as_ordinary_user() else { return };
        let output = scratch.run(&format!("{user} ./rprof record --off-cpu ./waits")).stdout;
        assert_eq!(check(&scratch, &output, false).weight("[truncated]"), 0);
    }
}

#[test]
fn a_process_that_never_wakes_has_the_whole_time_after_a_delay() {
    if !have_root() {
        return;
    }
    let scratch = with_waits("-O2");
    let mut waits = scratch.start("./waits ready");
    assert_eq!(waits.read_line(), "ready");
    scratch.run(&format!("rprof record --off-cpu -D 500 --duration 0.3 -p {}", waits.pid()));
    let (wall_clock, duration) = (scratch.folded(""), scratch.recording().0.status.duration);
    for calls in ["asleep;far_down", "main;"] {
        let possible = 100.0..=duration as f64 / 1e6 - 500.0;
        assert!(possible.contains(&wall_clock.milliseconds(calls)), "{:?}", wall_clock.0);
    }
}

#[test]
fn redis_is_seen_to_wait_for_its_disk() {
    if !have(&["redis-server", "redis-benchmark"]) || !have_root() {
        return;
    }
    let scratch = Scratch::new();
    if scratch.run("stat -f -c %T .").stdout.trim() == "tmpfs" {
        return crate::support::skip("the temporary directory has no disk");
    }
    let server = scratch.start(
        "redis-server --port 0 --unixsocket socket --appendonly yes --appendfsync always --logfile log",
    );
    wait_until("redis listens", || scratch.path("socket").exists());
    let load = "redis-benchmark -s socket -t set -n 300 -c 1 -q";
    scratch.run(&format!("rprof record --off-cpu -p {} -- {load}", server.pid()));
    let waiting = scratch.folded("-e waiting");
    assert!(waiting.weight("flushAppendOnlyFile;fdatasync") > 0, "{:?}", waiting.0);
    assert!(waiting.weight("bioProcessBackgroundJobs;") > 0, "{:?}", waiting.0);
    assert_eq!(waiting.weight("[truncated]"), 0);
}
