//! Every way that a recording ends, and what becomes of the target.

use nix::sys::signal::Signal;

use super::with_steps;
use crate::support::{Scratch, have};

#[test]
fn a_signal_ends_it_cleanly_and_spares_the_target() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT] {
        let scratch = with_steps();
        let mut steps = scratch.start_steps();
        let record = format!("env --default-signal rprof record -p {}", steps.pid());
        let recorder = scratch.start_recorder(&record);
        steps.step("first 30");
        recorder.signal(signal);
        assert_eq!(recorder.finish().code, Some(0), "{signal}");
        assert!(scratch.recording().0.status.finished && scratch.recording().has("first"));
        assert_eq!(steps.step("first 1"), "done");
    }
}

#[test]
fn a_signal_ends_a_launched_command_too() {
    let scratch = with_steps();
    let mut recorder = scratch.start_recorder("rprof record ./steps");
    recorder.write_line("forever 0");
    scratch.wait_for_samples_in("forever");
    recorder.signal(Signal::SIGINT);
    assert_eq!(recorder.finish().code, Some(0));
    let pid = scratch.recording().0.run.pids[0];
    assert!(!std::path::Path::new(&format!("/proc/{pid}")).exists());
}

#[test]
fn a_terminal_shows_progress_and_takes_ctrl_c() {
    if !have(&["script"]) {
        return;
    }
    let scratch = with_steps();
    let record = "TERM=xterm exec env --default-signal rprof record ./steps";
    let mut terminal = scratch.start_recorder(&format!("script -qefc '{record}' /dev/null"));
    terminal.write_line("forever 0");
    scratch.wait_for_samples_in("forever");
    terminal.write_line("\x03");
    let finished = terminal.finish();
    assert_eq!(finished.code, Some(0));
    assert!(finished.stdout.contains("; Ctrl+C stops"), "{:?}", finished.stdout);
    assert!(finished.stdout.contains("wrote rprof.data"), "{:?}", finished.stdout);
}

#[test]
fn a_time_can_be_set() {
    let scratch = with_steps();
    let mut steps = scratch.start_steps();
    for time in ["--duration 0.3", "--duration 300ms", "-- sleep 0.3"] {
        scratch.run(&format!("rprof record -p {} {time}", steps.pid()));
        assert!(scratch.recording().0.status.duration >= 300_000_000);
    }
    assert_eq!(steps.step("first 1"), "done");
    scratch.run("echo forever 0 | rprof record --duration 0.1 ./steps");
}

#[test]
fn a_command_keeps_its_status_and_its_streams() {
    let scratch = with_steps();
    let finished = scratch.try_run("echo first 1 exit 7 | rprof record -q -f -z ./steps");
    assert_eq!(
        (finished.code, &*finished.stdout, &*finished.stderr),
        (Some(7), "ready\ndone\n", "")
    );
    let crashed = scratch.try_run("echo first 30 crash 0 | rprof record -- ./steps");
    assert_eq!(crashed.code, Some(128 + Signal::SIGABRT as i32));
    assert!(crashed.stderr.contains("the command was killed by SIGABRT"), "{}", crashed.stderr);
    assert!(scratch.recording().has("first"));
}

#[test]
fn a_command_starts_as_it_would_without_rprof() {
    let scratch = Scratch::new();
    let looks = [
        "grep -E 'Sig(Blk|Ign)' /proc/self/status",
        "cat /proc/self/limits",
        "ls /proc/self/fd",
        "nice",
        "env",
    ];
    for look in looks {
        for start in ["ulimit -Sn 512; nohup", "env --ignore-signal=PIPE,CHLD --block-signal=ALRM"]
        {
            let run = |command: &str| scratch.run(&format!("{start} {command}")).stdout;
            assert_eq!(run(&format!("rprof record {look}")), run(look));
        }
    }
    let line = "env --ignore-signal=CHLD rprof stat grep -q absent /dev/null missing";
    assert_eq!(scratch.try_run(line).code, Some(2));
}

#[test]
fn signals_that_ask_for_no_stop_are_for_the_command() {
    let script = "trap 'echo heard' QUIT USR1 USR2; echo ready; \
                  until [ -e end ]; do sleep 0.02; [ -e $PWD ] || exit; done; exit 5";
    for command in ["record", "stat"] {
        let scratch = Scratch::new();
        let line = format!("env --default-signal rprof {command} sh -c \"{script}\"");
        let mut running = scratch.start(&line);
        assert_eq!(running.read_line(), "ready");
        for signal in [Signal::SIGQUIT, Signal::SIGUSR1, Signal::SIGUSR2] {
            running.signal(signal);
            assert_eq!(running.read_line(), "heard", "{command} {signal}");
        }
        scratch.run("touch end");
        assert_eq!(running.finish().code, Some(5));
    }
}

#[test]
fn a_test_outlives_a_program_that_is_left_stopped() {
    let scratch = crate::support::Scratch::with_limit(std::time::Duration::from_millis(100));
    assert_eq!(scratch.try_run("(sleep 1000 &); kill -STOP $$").code, None);
}
