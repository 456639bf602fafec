//! What goes wrong around a recorder. The target is unharmed, and the file reads.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::with_steps;
use crate::support::{Recording, Scratch, have, have_root};

#[test]
fn a_recorder_killed_at_any_moment_loses_no_earlier_recording() {
    let scratch = with_steps();
    let mut steps = scratch.start_steps();
    steps.step("thread busy");
    let record = format!("rprof record -F 4000 -p {}", steps.pid());
    let read = |name| std::fs::read(scratch.path(name)).ok();
    // Most moments are early, while it sets up and replaces the file.
    for microseconds in (0..24).map(|step| (300.0 * 1.35f64.powi(step)) as u64) {
        scratch.run("rprof record true");
        let earlier = read("rprof.data");
        let recorder = scratch.start(&record);
        std::thread::sleep(Duration::from_micros(microseconds));
        recorder.signal(Signal::SIGKILL);
        recorder.finish();
        assert!([read("rprof.data"), read("rprof.data.old")].contains(&earlier), "{microseconds}");
        if read("rprof.data").is_some() {
            scratch.run("rprof report");
        }
    }
    assert_eq!(steps.step("first 1"), "done");
}

#[test]
fn a_disk_that_fills_up_keeps_what_it_has() {
    let can_mount = || Scratch::new().try_run("unshare --mount true").code == Some(0);
    if !have_root() || !have(&["unshare"]) || !can_mount() {
        return;
    }
    let scratch = with_steps();
    let mut steps = scratch.start_steps();
    steps.step("thread busy");
    let record = format!("rprof record -F 4000 -o small/full.data -p {}", steps.pid());
    let on_small_disk =
        format!("mount -t tmpfs -o size=8k none small; {record}; echo $?; cp small/full.data .");
    let failed = scratch.run(&format!("mkdir small; unshare --mount sh -c '{on_small_disk}'"));
    assert_eq!(failed.stdout, "1\n");
    assert!(failed.stderr.contains("No space left on device"), "{}", failed.stderr);
    assert!(Recording(scratch.load("full.data").unwrap().profile).has("forever"));
    assert_eq!(steps.step("first 1"), "done");
}

#[test]
fn a_recording_into_a_pipe_that_closes_is_a_failure() {
    let scratch = with_steps();
    let mut steps = scratch.start_steps();
    steps.step("thread busy");
    let record = format!("rprof record -o pipe -p {}", steps.pid());
    let failed = scratch.try_run(&format!("mkfifo pipe; head -c 100 pipe >/dev/null & {record}"));
    assert_eq!(failed.code, Some(1));
    assert!(failed.stderr.contains("Broken pipe"), "{}", failed.stderr);
    assert_eq!(steps.step("first 1"), "done");
}

#[test]
fn messages_that_nobody_reads_cost_nothing() {
    let scratch = with_steps();
    let unread = |command: &str| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = scratch.shell(command);
        command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().code()
    };
    assert_eq!(unread("echo first 50 | rprof record -v ./steps >/dev/null"), Some(0));
    assert!(scratch.recording().0.status.finished && scratch.recording().has("first"));
    for command in ["report", "convert --folded -o -", "convert --callgrind", "doctor"] {
        assert_eq!(unread(&format!("rprof {command}")), Some(0), "{command}");
    }
    assert_eq!(unread("rprof report missing.data"), Some(1));
}
