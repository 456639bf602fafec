//! Generated code, from perf maps and jitdump files.

use std::fs;

use super::recording::{AS_NOBODY, Recording, attach};
use crate::support::{Scratch, have, have_root};

const BUILD: &str = "gcc -O2 $W/names/jit.c -o program";

/// Removes a process's file from `/tmp`.
struct PerfMap(String);

impl PerfMap {
    fn of(pid: impl std::fmt::Display) -> Self {
        Self(format!("/tmp/perf-{pid}.map"))
    }
}

impl Drop for PerfMap {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Records the workload. `prepare` runs once `$MAP` is known.
fn record(prefix: &str, mode: &str, prepare: &str) -> Recording {
    let scratch = Scratch::new();
    scratch.run(BUILD);
    let mut target = scratch.start(&format!("{prefix} ./program {mode}"));
    let map = PerfMap::of(target.read_line());
    scratch.run(&format!("MAP={}; rm -f $MAP; {prepare}", map.0));
    Recording::attached(&scratch, "rprof", target)
}

fn check(mode: &str) {
    record("", mode, "true").assert_calls("main;run_first;first");
}

table! { check:
    a_perf_map ["gcc"] "map";
    a_perf_map_that_is_written_at_exit ["gcc"] "late";
}

#[test]
fn jitdump_tells_apart_code_that_shares_an_address() {
    if !have(&["gcc"]) {
        return;
    }
    let recording = record("", "dump", "true");
    assert_exactly_told_apart(&recording);
    let second = recording.0.locations.iter().find(|it| recording.name(it) == "second").unwrap();
    assert_eq!((&*recording.0.files[second.file.unwrap()], second.line), ("/src/script.js", 20));
}

#[test]
fn a_jitdump_may_be_of_another_time_namespace() {
    let unshare = "unshare --time --fork --kill-child";
    if !have(&["gcc"]) || !have_root() {
        return;
    }
    if Scratch::new().try_run(&format!("{unshare} true")).code != Some(0) {
        return crate::support::skip("there are no time namespaces");
    }
    for offset in [-5, 100_000] {
        assert_exactly_told_apart(&record(
            &format!("{unshare} --monotonic={offset}"),
            "dump",
            "true",
        ));
    }
}

fn assert_exactly_told_apart(recording: &Recording) {
    recording.assert_calls("run_first;first");
    recording.assert_calls("run_second;second");
    let folded = recording.folded();
    assert!(
        !folded.contains("run_first;second") && !folded.contains("run_second;first"),
        "{folded}"
    );
}

/// Each of the two callers has to have its own code below it, or else none that is named.
fn assert_told_apart(recording: Recording) {
    let recording = crate::support::Recording(recording.0);
    for (caller, own) in [("run_first", "first"), ("run_second", "second")] {
        let weight = |is_counted: &dyn Fn(&str) -> bool| {
            let is_counted = |names: Vec<&str>| names.last().is_some_and(|name| is_counted(name));
            let samples = recording.samples_in(caller);
            samples.filter(|it| is_counted(recording.names(it.stack))).map(|it| it.weight).sum()
        };
        let all: u64 = weight(&|_| true);
        let right: u64 = weight(&|name| name == own);
        let wrong: u64 =
            weight(&|name| name != own && ["first", "second", "third"].contains(&name));
        assert!(right > all / 2 && wrong <= all / 50, "{caller}: {right} and {wrong} of {all}");
    }
}

#[test]
fn a_perf_map_tells_apart_code_that_shares_an_address() {
    if have(&["gcc"]) {
        assert_told_apart(record("", "turns", "true"));
    }
}

#[test]
fn a_child_has_its_parents_code_until_it_writes_its_own() {
    if !have(&["gcc"]) {
        return;
    }
    let recording = record("", "fork", "true");
    let _maps = Vec::from_iter(recording.0.threads.iter().map(|thread| PerfMap::of(thread.pid)));
    assert_eq!(recording.functions("first").len(), 2, "{}", recording.folded());
    assert_told_apart(recording);
}

/// The target's user has made `$MAP` lead to a file that only root may read.
fn check_link(link: &str) {
    if have_root() {
        let secret = "echo '0 7fffffffffff secret' > private && chmod 600 private";
        let recording = record(AS_NOBODY, "none", &format!("{secret} && {link}"));
        recording.assert_calls("main;run_first");
        assert_eq!(recording.functions("secret").len(), 0);
    }
}

table! { check_link:
    a_symbolic_link_is_not_followed ["gcc", "setpriv"] "ln -s $PWD/private $MAP && chown -h 65534 $MAP";
    nor_is_a_hard_link ["gcc", "setpriv"] "ln private $MAP || true";
}

#[test]
fn the_map_of_an_earlier_process_is_ignored() {
    if !have(&["gcc"]) {
        return;
    }
    let recording =
        record("", "none", "echo '0 7fffffffffff stale' > $MAP && touch -d yesterday $MAP");
    recording.assert_calls("main;run_first");
    assert_eq!(recording.functions("stale").len(), 0);
}

#[test]
fn only_the_maps_of_the_targets_user_and_root_are_trusted() {
    if !have(&["gcc", "setpriv"]) || !have_root() {
        return;
    }
    for (owner, trusted) in [(0, true), (65534, true), (12345, false)] {
        let prepare = format!("echo '0 7fffffffffff planted' > $MAP && chown {owner} $MAP");
        let recording = record(AS_NOBODY, "none", &prepare);
        assert_eq!(recording.folded().contains("run_first;planted"), trusted, "owner {owner}");
    }
}

#[test]
fn a_container_has_its_own_pids_and_its_own_tmp() {
    if !have(&["gcc", "unshare"]) || !have_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(BUILD);
    let script = "mount -t tmpfs none /tmp && exec ./program late";
    let mut target = scratch.start(&format!("unshare --mount --pid --kill-child sh -c '{script}'"));
    assert_eq!(target.read_line(), "1");
    let pid = fs::read_to_string(format!("/proc/{0}/task/{0}/children", target.pid())).unwrap();
    let recorder = attach(&scratch, "rprof", pid.trim().parse().unwrap());
    target.write_line("");
    recorder.finish();
    Recording::load(&scratch).assert_calls("main;run_first;first");
}

fn check_runtime(command: &str, function: &str, line: Option<u32>) {
    let scratch = Scratch::new();
    scratch.run(&format!("rprof record {command}"));
    let recording = Recording::load(&scratch);
    let _map = PerfMap::of(recording.0.run.pids[0]);
    let stacks = recording.stacks();
    let mut leaves = stacks.iter().filter_map(|stack| stack.last());
    let found = leaves
        .any(|it| recording.name(it).contains(function) && line.is_none_or(|line| it.line == line));
    assert!(found, "{}", recording.folded());
}

table! { check_runtime:
    node_perf_map ["node"] "node --perf-basic-prof $W/names/hot.js", "hot /", None;
    node_jitdump ["node"] "node --perf-prof $W/names/hot.js", "hot /", Some(3);
    java_perf_map ["java"]
        "java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit $W/names/Hot.java",
        "Hot.hot", None;
}
