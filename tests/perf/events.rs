//! Events whose counts are known exactly, and which need no PMU.

use super::{with_counts, with_tracepoints};
use crate::support::{Scratch, have};

#[test]
fn several_events_are_columns_each_at_its_own_rate() {
    let scratch = with_counts();
    scratch.run("rprof record -e '{cpu-clock,faults/period=10/}:u' -e minor-faults/name=few,period=100/ ./counts");
    let names = scratch.recording().0.events.into_iter().map(|event| event.name);
    assert!(names.eq(["cpu-clock:u", "faults/period=10/u", "few"]));
    // Each CPU counts towards its own next sample.
    let faults = scratch.folded("-e 'faults*'").weight("main;in_faults");
    assert!((900..=1100).contains(&faults) && faults.is_multiple_of(10), "{faults}");
    assert!(scratch.folded("-e cpu-clock:u").weight("main;in_work") > 0);
    let report = scratch.run("rprof report").stdout;
    assert!(report.lines().any(|line| line.contains("cpu-clock:u") && line.contains("few")));
    let callgrind = scratch.run("rprof convert --callgrind -o -").stdout;
    assert!(callgrind.contains("events: cpuClockUNs faultsPeriod10U few"), "{callgrind}");
}

#[test]
fn a_breakpoint_samples_every_write() {
    if !have(&["nm"]) {
        return;
    }
    let scratch = with_counts();
    let event = "mem:0x$(nm counts | sed -n 's/ B watched//p')/8:w:u";
    scratch.run(&format!("rprof record -e {event} ./counts"));
    assert_eq!(scratch.folded("").weight("main;in_writes"), 37);
    let counts = scratch.counts(&format!("rprof stat -e {event} ./counts"));
    assert!(counts.values().eq(["37"]), "{counts:?}");
}

#[test]
fn a_tracepoint_samples_every_hit() {
    let scratch = with_counts();
    if let Some(way) = with_tracepoints(&scratch) {
        scratch.run(&format!("{way} rprof record -e 'syscalls:sys_*_getppid' ./counts"));
        for event in ["syscalls:sys_enter_getppid", "syscalls:sys_exit_getppid"] {
            assert_eq!(scratch.folded(&format!("-e {event}")).weight("main;in_calls;syscall"), 41);
        }
        let forks = "sh -c 'for i in 1 2 3 4 5 6 7 8; do (:); done'";
        let said =
            scratch.run(&format!("{way} rprof record -e sched:sched_wakeup_new {forks}")).stderr;
        assert!(!said.contains("Samples cover only"), "{said}");
    }
}

#[test]
fn an_event_that_cannot_be_had_is_refused_and_never_swapped() {
    let scratch = Scratch::new();
    let refused = |user: &str, event: &str, message: &str| {
        let finished = scratch.try_run(&format!("{user} record -e {event} touch ran"));
        assert!(
            finished.code == Some(1) && finished.stderr.contains(message),
            "{}",
            finished.stderr
        );
        assert!(!scratch.path("ran").exists() && !scratch.path("rprof.data").exists());
    };
    refused("rprof", "cylces", r#"did you mean "cycles"?"#);
    refused("rprof", "duration_time", "only `rprof stat` measures");
    refused("rprof", "mem:0x1001/4:w:u", "a multiple of its length");
    refused("rprof", "mem:8:u,mem:16:u,mem:24:u,mem:32:u,mem:40:u", "too many breakpoints");
    if !scratch.try_run("rprof list hw").stdout.contains("cycles") {
        refused("rprof", "cycles", "cannot sample the event 'cycles'");
    }
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    if let Some(user) = scratch.as_ordinary_user().filter(|_| level.trim() == "2") {
        let user = format!("{user} ./rprof");
        refused(&user, "cpu-clock:k", "perf_event_paranoid=1");
        refused(&user, "context-switches", "perf_event_paranoid=1");
        let counts = scratch.counts(&format!("{user} stat -e cs,faults true"));
        assert_eq!(counts["cs"], "<not counted>");
        assert!(counts["faults:u"].parse::<u64>().unwrap() > 0);
    }
}

#[test]
fn whatever_is_listed_can_be_counted() {
    let scratch = Scratch::new();
    let listed = scratch.run("rprof list hw cache sw tool").stdout;
    assert!(listed.contains("  page-faults OR faults  ") && !listed.contains("Tracepoint"));
    let names: Vec<_> = listed.lines().filter_map(|line| line.split_whitespace().next()).collect();
    let counts = scratch.counts(&format!("rprof stat -e {} true", names.join(",")));
    assert_eq!(counts.len(), names.len());
    assert!(counts.values().all(|count| count != "<not supported>"), "{counts:?}");
    assert_eq!(scratch.try_run("rprof list no-such-thing").code, Some(1));
}
