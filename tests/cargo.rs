//! `cargo rprof`, on a small workspace.

use std::collections::BTreeSet;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::support::{Scratch, wait_until};

/// Cargo would prefer a `cargo-rprof` that is installed to the one on PATH.
const CARGO: &str = "env -u CARGO_TARGET_DIR CARGO_HOME=$PWD/home cargo rprof";

fn workspace() -> Scratch {
    let scratch = Scratch::new();
    scratch.run("sh $W/cargo/make");
    scratch
}

fn folded(scratch: &Scratch, input: &str) -> String {
    scratch.run(&format!("rprof convert --folded -o - {input}")).stdout
}

/// Without the hashes in their names.
fn programs(scratch: &Scratch) -> BTreeSet<String> {
    let threads = scratch.recording().0.threads;
    threads.iter().map(|it| it.process.split('-').next().unwrap().to_owned()).collect()
}

#[test]
fn run_builds_with_lines_records_only_the_program_and_reports() {
    let scratch = &workspace();
    let said = scratch.run(&format!("{CARGO} -F 2000 run -p app -- -o word"));
    assert!(said.stdout.starts_with("app [\"-o\", \"word\"] checks=false\n"), "{}", said.stdout);
    assert!(said.stdout.contains(" samples ") && said.stderr.contains("optimized + debuginfo"));
    assert_eq!(programs(scratch), ["app".to_owned()].into());
    assert_eq!(scratch.recording().0.events[0].rate, rprof_profile::Rate::Frequency(2000));
    assert!(scratch.run("rprof report -s srcline").stdout.contains("lib.rs:"));
    scratch.run("cmp Cargo.toml $W/cargo/workspace.toml && test ! -e target/release");

    let line =
        format!("{CARGO} run --example demo --profile checked -o demo.data --no-report fail");
    let said = scratch.try_run(&line);
    assert_eq!((said.code, &*said.stdout), (Some(7), "demo [\"fail\"] checks=true\n"));
    assert!(folded(scratch, "demo.data").contains("demo::main;engine::spin"));
}

#[test]
fn test_keeps_the_samples_of_every_binary_and_the_status_of_a_failure() {
    let scratch = &workspace();
    let said = scratch.run(&format!("{CARGO} test --workspace"));
    assert!(said.stdout.contains("cargo test --workspace"), "{}", said.stdout);
    let stacks = folded(scratch, "");
    for function in ["app::in_app", "engine::in_engine", "in_doctest"] {
        assert!(stacks.contains(&format!("{function};engine::spin")), "{function}: {stacks}");
    }
    assert!(programs(scratch).iter().all(|name| !["cargo", "rustc", "rustdoc"].contains(&&**name)));

    let said = scratch.try_run(&format!("FAIL= {CARGO} test --tests -o each.%p"));
    assert!(said.code == Some(101) && said.stdout.contains(" samples "), "{}", said.stderr);
    let each = scratch.run("ls each.*").stdout;
    let has = |function| each.lines().filter(|it| folded(scratch, it).contains(function)).count();
    assert_eq!((has("in_app"), has("in_engine"), each.lines().count()), (1, 1, 2));
    assert_eq!(scratch.run("ls -A | grep rprof").stdout, "rprof.data\n");
}

#[test]
fn only_criterion_is_told_to_leave_out_its_statistics() {
    let scratch = &workspace();
    let said = scratch.run(&format!("{CARGO} bench -p app")).stdout;
    assert!(said.contains("like_criterion [\"--bench\", \"--profile-time=5\"]"), "{said}");
    assert!(said.contains("/target/criterion\n"), "{said}");
    let line = format!("{CARGO} bench --bench like_criterion -- --list");
    assert!(scratch.run(&line).stdout.starts_with("like_criterion [\"--list\", \"--bench\"]"));
}

#[test]
fn an_interrupted_test_run_is_saved_and_is_no_success() {
    let scratch = &workspace();
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        scratch.run("rm -f waiting rprof.data");
        let running =
            scratch.start(&format!("setsid env --default-signal WAIT= {CARGO} test -p app --bins"));
        wait_until("the test waits", || scratch.path("waiting").exists());
        match signal {
            Signal::SIGINT => killpg(Pid::from_raw(running.pid() as i32), signal).unwrap(),
            _ => running.signal(signal),
        }
        assert!(running.finish().code.is_some_and(|code| code > 128));
        assert!(scratch.recording().0.status.finished && folded(scratch, "").contains("in_app"));
    }
}

#[test]
fn a_mistake_is_refused_before_the_build_and_reports_no_earlier_run() {
    let scratch = &workspace();
    for (words, cause) in [
        ("build", "expected run, test, bench"),
        ("--freq=0 run", "at least 1"),
        ("run -o missing/out", "cannot write missing/out"),
        ("run -o /dev/null", "needs a file"),
        ("-p app run", "follow the verb"),
        ("run --bin absent", "no program was recorded"),
    ] {
        let said = scratch.try_run(&format!("rprof record -q true; {CARGO} {words}"));
        assert!(said.code != Some(0) && said.stderr.contains(cause), "{words}: {}", said.stderr);
        assert!(said.stdout.is_empty() && !scratch.path("target/rprof/app").exists());
    }
}

#[test]
fn record_names_its_file_by_the_profiled_pid() {
    let scratch = &Scratch::new();
    let said = scratch.run("rprof record -o 100%.%p.data sh -c 'echo $$'");
    let name = format!("100%.{}.data", said.stdout.trim());
    assert!(scratch.load(&name).is_some() && said.stderr.contains(&name), "{}", said.stderr);
}
