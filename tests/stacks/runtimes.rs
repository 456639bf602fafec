//! Runtimes in which one stack mixes frames with and without CFI.

use super::deep::{User, record_as};
use crate::support::{Recording, Scratch, have};

fn check_go(user: User) {
    if !have(&["go"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run("go build -o mixed $W/stacks/mixed.go");
    let Some(recording) = record_as(user, &scratch, "./mixed") else { return };
    recording.assert_callers(&[
        "runtime.main > main.main > main.goWork > main.leaf",
        "main.main > main.callsC ~ c_work > c_leaf",
    ]);
    recording.assert_whole(99, recording.samples_in("main.goWork"));
    // Without privilege, each call into C has to be proved anew.
    recording.assert_whole(
        if user == User::Root { 99 } else { 50 },
        recording.settled_samples_in("c_work"),
    );
    let whole = recording.samples_in("c_leaf").filter(|sample| recording.is_whole(sample));
    for names in whole.map(|sample| recording.names(sample.stack)) {
        assert!(names.contains(&"runtime.cgocall"), "{names:?}");
    }
}

#[test]
fn go_and_cgo_as_root() {
    check_go(User::Root);
}

#[test]
fn go_and_cgo_as_ordinary_user() {
    check_go(User::Ordinary);
}

fn check_stripped_go(flags: &str) {
    if !have(&["go"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(&format!("go build -ldflags='-s -w' {flags} -o mixed $W/stacks/mixed.go"));
    scratch.run("rprof record ./mixed");
    let recording = scratch.recording();
    recording.assert_callers(&["runtime.main > main.main > main.goWork > main.leaf"]);
    recording.assert_whole(99, recording.samples_in("main.goWork"));
}

#[test]
fn stripped_go() {
    check_stripped_go("");
}

#[test]
fn stripped_position_independent_go() {
    check_stripped_go("-buildmode=pie");
}

#[test]
fn a_go_function_without_a_frame_is_no_root() {
    if !have(&["go"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run("go build -o barrier $W/stacks/barrier.go && rprof record ./barrier");
    let recording = scratch.recording();
    let whole = recording.0.samples.iter().filter(|sample| recording.is_whole(sample));
    let depths = Vec::from_iter(whole.filter_map(|sample| {
        recording.names(sample.stack).iter().position(|name| name.contains("gcWriteBarrier"))
    }));
    assert!(!depths.is_empty() && !depths.contains(&0), "{depths:?}");
}

/// Checks that generated `leaf` is called by `middle`, and that by `outer`, where they have names.
fn assert_generated_callers(recording: &Recording, is: impl Fn(&str, &str) -> bool) {
    let mut complete = 0;
    for sample in recording.0.samples.iter().filter(|sample| recording.is_whole(sample)) {
        let names = recording.names(sample.stack);
        let Some(at) = names.iter().position(|name| is(name, "leaf")) else { continue };
        let is_any = |name| ["leaf", "middle", "outer"].iter().any(|function| is(name, function));
        assert!(is(names[at - 1], "middle") || !is_any(names[at - 1]), "{names:?}");
        complete += usize::from(is(names[at - 1], "middle") && is(names[at - 2], "outer"));
    }
    assert!(complete > 20, "only {complete} stacks have all three");
}

#[test]
fn node() {
    if !have(&["node"]) {
        return;
    }
    let scratch = Scratch::new();
    let node = "node --perf-basic-prof --no-turbo-inlining $W/stacks/mixed.js";
    scratch.run(&format!("rprof record -F 2000 {node}"));
    let recording = scratch.recording();
    scratch.run(&format!("rm /tmp/perf-{}.map", recording.0.run.pids[0]));
    recording.assert_whole(99, &recording.0.samples);
    assert_generated_callers(&recording, |name, function| name.contains(&format!("{function} /")));
}

#[test]
fn java() {
    if !have(&["java", "javac"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run("javac -d . $W/stacks/Mixed.java");
    scratch.run(
        "rprof record -F 2000 java -XX:+PreserveFramePointer -XX:-Inline \
         -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit Mixed",
    );
    let recording = scratch.recording();
    scratch.run(&format!("rm /tmp/perf-{}.map", recording.0.run.pids[0]));
    recording.assert_whole(99, &recording.0.samples);
    assert_generated_callers(&recording, |name, function| {
        name.contains(&format!("Mixed.{function}("))
    });
}
