//! Nothing that was recorded is lost.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use super::with_steps;
use crate::support::{Recording, Scratch};

#[test]
fn a_killed_recorder_leaves_a_named_recording() {
    let scratch = with_steps();
    let mut steps = scratch.start_steps();
    let recorder = scratch.start_recorder(&format!("rprof record -p {}", steps.pid()));
    steps.step("first 50");
    scratch.wait_for_samples_in("first");
    recorder.signal(Signal::SIGKILL);
    recorder.finish();
    let report = scratch.run("rprof report");
    assert!(report.stdout.contains("first") && report.stdout.contains("unfinished"));
    assert_eq!(steps.step("first 1"), "done");
}

#[test]
fn a_file_that_cannot_grow_keeps_what_it_has() {
    let scratch = with_steps();
    let mut steps = scratch.start_steps();
    steps.write_line("forever 0");
    let failed = scratch.try_run(&format!("ulimit -f 12; rprof record -F 4000 -p {}", steps.pid()));
    assert_eq!(failed.code, Some(1));
    assert!(failed.stderr.contains("cannot write rprof.data: File too large"), "{}", failed.stderr);
    assert!(Recording(scratch.load("rprof.data").unwrap().profile).has("forever"));
    assert!(scratch.run("rprof report").stdout.contains("forever"));
}

#[test]
fn a_full_disk_is_found_before_the_command_runs() {
    let failed = Scratch::new().try_run("rprof record -o /dev/full echo ran");
    assert_eq!((failed.code, &*failed.stdout), (Some(1), ""));
    assert!(failed.stderr.contains("No space left on device"), "{}", failed.stderr);
}

#[test]
fn the_earlier_recording_moves_only_for_one_that_starts() {
    let scratch = Scratch::new();
    let read = |name| fs::read(scratch.path(name)).ok();
    scratch.run("rprof record true");
    let earlier = read("rprof.data");
    for mistake in ["./mistyped", "-p 4194303", "-e mistyped true", "-p $$ -- ./mistyped"] {
        assert_eq!(scratch.try_run(&format!("rprof record {mistake}")).code, Some(1));
    }
    assert_eq!(scratch.run("ls -A").stdout, "rprof.data\n");
    assert_eq!(read("rprof.data"), earlier);
    scratch.run("rprof record true");
    assert_eq!(read("rprof.data.old"), earlier);
}

#[test]
fn two_recorders_share_a_target_but_not_a_file() {
    let scratch = with_steps();
    let mut steps = scratch.start_steps();
    let record = format!("rprof record -p {}", steps.pid());
    let recorder = scratch.start_recorder(&record);
    assert!(scratch.try_run(&record).stderr.contains("another rprof is recording"));
    let other = scratch.start(&format!("{record} -o other.data"));
    crate::support::wait_until("both record", || scratch.path("other.data").exists());
    steps.step("first 50");
    steps.finish();
    assert_eq!([recorder.finish().code, other.finish().code], [Some(0); 2]);
    assert!(scratch.recording().has("first"));
    assert!(Recording(scratch.load("other.data").unwrap().profile).has("first"));
}

#[test]
fn the_file_is_private_and_reads_the_same_without_the_program() {
    let scratch = with_steps();
    scratch.run("umask 0; echo first 50 | rprof record ./steps");
    let mode = fs::metadata(scratch.path("rprof.data")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    let report = "rprof report --sort sym,srcline";
    let before = scratch.run(report).stdout;
    assert!(before.contains("steps.c:"), "{before}");
    scratch.run("cc -O0 $W/stacks/deep.c -o steps");
    assert_eq!(scratch.run(report).stdout, before);
}
