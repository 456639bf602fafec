//! What gets sampled.

use std::collections::{BTreeMap, BTreeSet};

use nix::sys::signal::Signal;
use rprof_profile::LibraryKind;

use super::with_steps;
use crate::support::{Recording, Scratch, have_root, wait_until};

/// Checks that `function` was charged for about `milliseconds` of `cpu-clock`.
#[track_caller]
fn assert_took(scratch: &Scratch, function: &str, milliseconds: f64) {
    let weight: u64 = scratch.recording().samples_in(function).map(|sample| sample.weight).sum();
    let range = scratch.sampled(0.7 * milliseconds..1.3 * milliseconds);
    assert!(range.contains(&(weight as f64 / 1e6)), "{function} took {weight} ns");
}

fn thread_names(recording: &Recording, function: &str) -> BTreeSet<String> {
    let samples = recording.samples_in(function);
    samples.map(|sample| recording.0.threads[sample.thread].name.clone()).collect()
}

#[test]
fn a_running_process_is_followed_through_fork_and_exec() {
    let scratch = with_steps();
    let mut steps = scratch.start_steps();
    steps.step("second 20");
    let recorder =
        scratch.start_recorder(&format!("rprof record -e cpu-clock -g -p {}", steps.pid()));
    steps.step("first 200");
    steps.step("fork 100");
    let pid = steps.pid();
    assert_eq!(steps.finish().code, Some(0));
    let finished = recorder.finish();
    assert_eq!(finished.code, Some(0));
    assert!(finished.stderr.contains("of stacks whole"), "{}", finished.stderr);

    let recording = scratch.recording();
    assert_eq!(
        (&recording.0.run.pids[..], &recording.0.run.command[..]),
        (&[pid][..], &["./steps".to_owned()][..])
    );
    assert!(!recording.has("second"));
    assert_took(&scratch, "first", 200.0);
    assert_took(&scratch, "in_child", 100.0);
    assert_took(&scratch, "after_exec", 100.0);
    assert_eq!(thread_names(&recording, "in_child"), ["steps".into()].into());
    assert_eq!(thread_names(&recording, "after_exec"), ["exe".into()].into());
}

#[test]
fn several_processes_are_recorded_until_the_last_exits() {
    let scratch = with_steps();
    let (mut one, mut other) = (scratch.start_steps(), scratch.start_steps());
    let pids = format!("{0},{1},{0}", one.pid(), other.pid());
    let recorder = scratch.start_recorder(&format!("rprof record -e cpu-clock -p {pids}"));
    one.step("first 100");
    one.finish();
    other.step("second 100");
    other.finish();
    assert_eq!(recorder.finish().code, Some(0));
    assert_took(&scratch, "first", 100.0);
    assert_took(&scratch, "second", 100.0);
}

#[test]
fn one_thread_can_be_chosen() {
    let scratch = with_steps();
    let mut steps = scratch.start_steps();
    let chosen = steps.step("thread chosen");
    steps.step("thread other");
    let recorder = scratch.start_recorder(&format!("rprof record -t {chosen}"));
    scratch.wait_for_samples_in("forever");
    steps.finish();
    assert_eq!(recorder.finish().code, Some(0));
    assert_eq!(thread_names(&scratch.recording(), "forever"), ["chosen".into()].into());
}

#[test]
fn a_process_whose_main_thread_has_left_is_still_recorded() {
    let scratch = with_steps();
    let mut steps = scratch.start_steps();
    steps.step("thread survivor");
    steps.write_line("leave 0");
    let stat = format!("/proc/{}/stat", steps.pid());
    wait_until("it leaves", || std::fs::read_to_string(&stat).unwrap().contains(") Z "));
    let _recorder = scratch.start_recorder(&format!("rprof record -p {}", steps.pid()));
    scratch.wait_for_samples_in("in_thread");
}

#[test]
fn no_thread_of_a_growing_crowd_is_missed_or_counted_twice() {
    let scratch = Scratch::new();
    scratch.run("cc -O2 -pthread $W/record/crowd.c -o crowd");
    let mut crowd = scratch.start("./crowd");
    crowd.read_line();
    let record = format!("rprof record -e page-faults -c 1 --call-graph fp -p {}", crowd.pid());
    let recorder = scratch.start_recorder(&format!("sh -c 'ulimit -Sn 1024; exec {record}'"));
    crowd.write_line("");
    let output = crowd.finish().stdout;
    let expected: BTreeMap<u32, u64> =
        output.lines().map(|tid| (tid.parse().unwrap(), 3)).collect();
    let finished = recorder.finish();
    assert_eq!(finished.code, Some(0));

    let recording = scratch.recording();
    let mut faults = BTreeMap::new();
    for sample in recording.samples_in("fault") {
        *faults.entry(recording.0.threads[sample.thread].tid).or_default() += sample.weight;
    }
    assert!(expected.len() > 2000);
    let wrong = Vec::from_iter(
        expected.keys().map(|tid| (tid, faults.get(tid))).filter(|it| it.1 != Some(&3)),
    );
    assert!(wrong.is_empty() && faults.len() == expected.len(), "{}{wrong:?}", finished.stderr);
}

#[test]
fn a_delay_leaves_out_the_start() {
    let scratch = with_steps();
    let mut recorder = scratch.start_recorder("rprof record -D 500 ./steps");
    recorder.write_line("forever 0");
    scratch.wait_for_samples_in("forever");
    recorder.signal(Signal::SIGTERM);
    recorder.finish();
    assert!(scratch.recording().0.samples.iter().all(|sample| sample.time >= 500_000_000));
}

#[test]
fn an_ordinary_user_needs_no_locked_memory() {
    let scratch = with_steps();
    let Some(user) = scratch.as_ordinary_user() else { return };
    // The allowance that needs no limit is shared by all of a user's recorders, so this waits
    // for a moment when other tests leave it free.
    let record = format!("ulimit -l 0; echo first 200 | {user} ./rprof record ./steps");
    wait_until("it can record", || scratch.try_run(&record).code == Some(0));
    let recording = scratch.recording();
    assert!(recording.samples_in("first").count() > 20);
    assert!(recording.samples_in("first").all(|sample| recording.is_whole(&sample)));
}

#[test]
fn root_gets_kernel_frames_under_their_user_callers() {
    if !have_root() {
        return;
    }
    let scratch = Scratch::new();
    scratch.run("rprof record dd if=/dev/zero of=/dev/null bs=1M count=3000");
    let recording = scratch.recording();
    let profile = &recording.0;
    let in_kernel = |sample: &rprof_profile::Sample| {
        let leaf = profile.stacks.frames(sample.stack).next().unwrap();
        profile.libraries[profile.frames[leaf].library].kind == LibraryKind::Kernel
    };
    let called = recording.samples_in("read").filter(in_kernel).filter(|it| recording.is_whole(it));
    assert!(called.count() * 2 > profile.samples.len());
}

#[test]
fn time_that_short_tasks_hide_from_sampling_is_told() {
    let scratch = Scratch::new();
    let finished = scratch
        .run("rprof record -e cpu-clock -F 99 sh -c 'for i in $(seq 300); do /bin/true; done'");
    assert!(finished.stderr.contains("is shown as [unsampled]"), "{}", finished.stderr);
}

#[test]
fn samples_lost_to_a_stalled_recorder_are_counted() {
    let scratch = with_steps();
    let mut steps = scratch.start_steps();
    let recorder = scratch
        .start_recorder(&format!("rprof record -e cpu-clock -c 1000000 -m 256 -p {}", steps.pid()));
    recorder.signal(Signal::SIGSTOP);
    steps.step("first 300");
    steps.finish();
    recorder.signal(Signal::SIGCONT);
    assert!(recorder.finish().stderr.contains("Lost "));
    let recording = scratch.recording();
    let (profile, lost) = (&recording.0, recording.0.status.tallies[0].lost);
    let all = profile.samples.iter().map(|sample| u64::from(sample.count)).sum::<u64>() + lost;
    assert!((200..=500).contains(&all), "{all} with {lost} lost");
    assert_took(&scratch, "[lost]", 285.0);
}

#[test]
fn doctor_says_what_a_process_lacks() {
    let scratch = with_steps();
    let line_of = |scratch: &Scratch| {
        let steps = scratch.start_steps();
        let answer = scratch.run(&format!("rprof doctor -p {}", steps.pid())).stdout;
        assert!(answer.contains("paranoid level") && answer.contains("deep stacks"), "{answer}");
        answer.lines().find(|line| line.contains("  steps  ")).unwrap().trim().to_owned()
    };
    assert!(line_of(&scratch).starts_with("ok"));
    scratch.run("strip --strip-debug steps");
    assert!(line_of(&scratch).contains("build with -g"));
    scratch.run("strip steps");
    assert!(line_of(&scratch).contains("stripped"));
}
