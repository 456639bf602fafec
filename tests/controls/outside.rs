//! The stock `callgrind_control`, and `rprof control`.

use super::*;

const PROGRAM: &str = "./phased a wait b wait c wait d wait e wait f";
const PARTS: [&str; 3] =
    ["PID #3 Program termination: df", "PID.1 #1 dump: a", "PID.2 #2 dump two words: c"];

/// Callgrind answers a blocked program's clients only by way of ptrace, so what it does is
/// compared where that is allowed.
#[test]
fn every_verb_does_what_it_does_to_callgrind() {
    let Some(scratch) = &phased("") else { return };
    let script = ["-d", "-z", "'--dump=two words'", "-i off", "-i on"]
        .map(|verb| format!("callgrind_control {verb} $PID"));
    let own = ["dump", "zero", "dump two words", "pause", "resume"]
        .map(|verb| format!("rprof control $PID {verb}"));
    let mut runs = vec![(RPROF, &script), (RPROF, &own)];
    runs.extend(crate::support::have_root().then_some((CALLGRIND, &script)));
    for (tool, commands) in runs {
        let (code, _, parts) = outcome(scratch, &format!("{tool} {PROGRAM}"), |running| {
            commands.iter().for_each(|command| drop(at_wait(scratch, running, command)));
        });
        assert_eq!((code, parts), (Some(0), PARTS.map(String::from).into()), "{tool} {commands:?}");
        assert_eq!(leftovers(scratch), "");
    }
}

#[test]
fn a_recording_is_listed_and_inspected_under_the_profiled_pid() {
    let Some(scratch) = &phased("-g") else { return };
    let (mut running, pid) = record(scratch, "./phased first[ a wait ]");
    assert_eq!(running.read_line(), "waiting");
    let listed = format!("PID {pid}: ./phased first[ a wait ]\n");
    assert_eq!(scratch.run("callgrind_control").stdout, listed);
    // Upstream's script differs from Debian's in the name that it looks for.
    let other =
        "sed 's/valgrind\\\\\\.bin\\\\s/valgrind\\\\s/' $(command -v callgrind_control) | perl";
    assert_eq!(scratch.run(other).stdout, listed);

    let says = |command: &str, wanted: &[&str]| {
        let text = scratch.run(&format!("{command} 2>&1")).stdout;
        assert!(wanted.iter().all(|it| text.contains(it)), "{command}: {text}");
    };
    says(&format!("callgrind_control -s {pid}"), &["Number of running threads: 1,"]);
    says(&format!("callgrind_control -b {pid}"), &["]  app::first(char**) (", "]  main ("]);
    says(&format!("callgrind_control -e {pid}"), &["Totals:", "Th 1 "]);
    says("rprof control backtrace", &["(phased)", " app::first(char**) at ", "phased.cc:"]);
    says("rprof control status", &["State:   sampling", "Dumps:   0", "  phased\n"]);
    says("rprof control pause; rprof control status", &["State:   paused"]);
    says("callgrind_control -s", &["switched off"]);
    assert_eq!(files(scratch).len(), 0);
}

#[test]
fn a_backtrace_shows_where_idle_threads_wait() {
    for flags in ["", "-O0"] {
        let Some(scratch) = &phased(flags) else { return };
        let Some(user) = scratch.as_ordinary_user() else { return };
        let program = "./phased first[ a ] park[ ] second[ wait ]";
        let mut running = scratch.start(&format!("{user} ./rprof record -q {program}"));
        assert_eq!(running.read_line(), "waiting");
        let mut text = String::new();
        crate::support::wait_until("both threads wait", || {
            text = scratch.run("rprof control backtrace").stdout;
            text.matches("), waiting:").count() == 2 && text.contains("pause")
        });
        assert!(text.contains("app::second") && text.contains(" main"), "{flags}: {text}");
        assert!(!text.contains("app::first"), "{text}");
        running.finish();
        assert!(scratch.recording().has("phase_a"));
    }
}

#[test]
fn killing_saves_the_recording_and_spares_what_rprof_did_not_start() {
    let Some(scratch) = &phased("") else { return };
    let (mut running, pid) = record(scratch, "./phased a wait");
    assert_eq!(running.read_line(), "waiting");
    scratch.run(&format!("callgrind_control -k {pid}"));
    assert!(scratch.recording().0.status.finished && scratch.recording().has("phase_a"));
    crate::support::wait_until("the program ends", || {
        fs::metadata(format!("/proc/{pid}")).is_err()
    });
    assert_eq!(running.finish().code, Some(0));

    for command in ["callgrind_control -k", "rprof control stop"] {
        let mut target = scratch.start("./phased wait b wait exit");
        assert_eq!(target.read_line(), "waiting");
        let (recorder, _) = record(scratch, &format!("-p {}", target.pid()));
        target.write_line("");
        assert_eq!(target.read_line(), "waiting");
        scratch.run(command);
        assert!(scratch.recording().0.status.finished && scratch.recording().has("phase_b"));
        assert_eq!((leftovers(scratch), recorder.finish().code), (String::new(), Some(0)));
        assert_eq!(target.finish().code, Some(3));
    }
}

#[test]
fn rprof_control_fails_loudly() {
    let scratch = &Scratch::new();
    let fails = |command: &str, cause: &str| {
        let finished = scratch.try_run(command);
        assert_eq!(finished.code, Some(1), "{command}");
        assert!(finished.stderr.contains(cause), "{command}: {}", finished.stderr);
    };
    fails("rprof control dump", "no recording is running");
    let (_first, pid) = record(scratch, "--callgrind-out-file=missing/out cat");
    fails("rprof control dump", "cannot write missing/out");
    fails(&format!("rprof control {} zero", std::process::id()), "nothing is recording pid");
    let _second = record(scratch, "-o second.data cat");
    fails("rprof control stop", "give the pid of one");
    assert!(scratch.run("rprof control list").stdout.contains(&format!("{pid} ")));
}

#[test]
fn vgdb_can_be_turned_off_or_moved() {
    let Some(scratch) = &have(&["callgrind_control"]).then(Scratch::new) else { return };
    let _off = record(scratch, "--vgdb=no cat");
    let (_moved, pid) = record(scratch, "-o moved.data --vgdb-prefix=elsewhere cat");
    assert_eq!(scratch.run("callgrind_control").stdout, "No active callgrind runs detected.\n");
    let listed = scratch.run("callgrind_control --vgdb-prefix=./elsewhere").stdout;
    assert_eq!(listed, format!("PID {pid}: cat\n"));
}
