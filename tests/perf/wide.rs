//! Events on CPUs. They are only ever opened for a cgroup that the test has made.

use std::fs;

use nix::sys::signal::Signal;

use super::with_counts;
use crate::support::{Cgroup, Scratch, have, skip, wait_until};

#[test]
fn a_cgroup_has_its_own_processes_and_no_others() {
    let Some(cgroup) = Cgroup::new("perf_event", "own") else { return };
    let scratch = with_counts();
    scratch.run("cp counts outsider");
    let both = format!("./outsider; {}", cgroup.inside("./counts; ./counts"));
    fs::write(scratch.path("both"), both).unwrap();
    scratch.run(&format!("rprof record -e cpu-clock -a --cgroup {} -- sh both", cgroup.name));
    assert!(
        scratch.sampled(140.0..260.0).contains(&scratch.folded("").milliseconds("main;in_work"))
    );
    // A process that moves in and is soon gone may have no name.
    for thread in scratch.recording().0.threads.iter().filter(|it| !it.name.starts_with(':')) {
        assert!(["sh", "counts"].contains(&&*thread.name), "{thread:?}");
    }

    let folder = cgroup.folder.display();
    let counts = scratch.counts(&format!("rprof stat -e faults -G {folder} -- sh both"));
    assert!((2000..2900).contains(&counts["faults"].parse().unwrap()), "{counts:?}");
}

#[test]
fn a_brief_child_of_an_earlier_process_has_its_parents_name_and_code() {
    let Some(cgroup) = Cgroup::new("perf_event", "brief") else { return };
    let scratch = Scratch::new();
    let mut shell = scratch.start(&cgroup.inside("echo ready; read x; (:); (:); exit"));
    assert_eq!(shell.read_line(), "ready");
    let recorder = scratch
        .start(&format!("rprof record -e faults:u -c 1 --call-graph none -G {}", cgroup.name));
    wait_until("the recorder has started", || scratch.path("rprof.data").exists());
    // It reads the samples only when all of the processes are gone.
    recorder.signal(Signal::SIGSTOP);
    shell.finish();
    recorder.signal(Signal::SIGINT);
    recorder.signal(Signal::SIGCONT);
    assert_eq!(recorder.finish().code, Some(0));
    let recording = scratch.recording();
    let profile = &recording.0;
    assert!(profile.threads.len() >= 3 && profile.threads.iter().all(|it| it.name == "sh"));
    assert!(profile.libraries.iter().all(|library| library.path != "[unknown]"));
}

#[test]
fn only_the_chosen_cpus_are_watched() {
    let Some(cgroup) = Cgroup::new("perf_event", "cpus").filter(|_| have(&["taskset"])) else {
        return;
    };
    let scratch = with_counts();
    if scratch.try_run("taskset -c 0 true && taskset -c 1 true").code != Some(0) {
        return skip("it needs the CPUs 0 and 1");
    }
    let command = cgroup.inside("taskset -c 0 ./counts; taskset -c 1 ./counts");
    scratch.run(&format!("rprof record -e cpu-clock -C 1 -G {} -- {command}", cgroup.name));
    assert!(
        scratch.sampled(70.0..130.0).contains(&scratch.folded("").milliseconds("main;in_work"))
    );
    let finished = scratch.try_run(&format!("rprof record -C 60000 -G {} true", cgroup.name));
    assert!(finished.stderr.contains("there is no CPU 60000"), "{}", finished.stderr);
}

#[test]
fn a_cgroup_has_the_waits_of_its_sleepers_and_none_of_its_dead() {
    let Some(cgroup) = Cgroup::new("perf_event", "waits") else { return };
    let scratch = Scratch::new();
    let mut sleeper = scratch.start(&cgroup.inside("echo ready; exec cat"));
    assert_eq!(sleeper.read_line(), "ready");
    sleeper.write_line("echoed");
    assert_eq!(sleeper.read_line(), "echoed");
    let command = cgroup.inside("/bin/true; sleep 1");
    scratch.run(&format!("rprof record --off-cpu -G {} -- {command}", cgroup.name));
    let profile = scratch.recording().0;
    let waited = |name: &str| {
        let waits = profile.samples.iter().filter(|it| profile.events[it.event].name == "waiting");
        waits.filter(|it| profile.threads[it.thread].name == name).map(|it| it.weight).sum::<u64>()
    };
    assert!(waited("cat") > 900_000_000 && waited("sleep") > 900_000_000);
    assert!(waited("true") + 900_000_000 < waited("cat"));
    let sleep = profile.threads.iter().find(|it| it.name == "sleep").unwrap();
    let sleep = profile.processes.values().find(|it| it.pid == sleep.pid).unwrap();
    assert!(sleep.end.is_some_and(|end| end > sleep.start + 900_000_000), "{sleep:?}");
}

#[test]
fn a_cgroup_that_is_not_there_is_refused() {
    let finished = Scratch::new().try_run("rprof record --cgroup rprof-test-none true");
    assert!(finished.stderr.contains("there is no cgroup"), "{}", finished.stderr);
}
