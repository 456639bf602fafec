//! A recording that cannot start names the real cause, and the fix.

use super::with_steps;
use crate::support::{Scratch, have_root};

#[track_caller]
fn assert_refused(scratch: &Scratch, line: &str, words: &[&str]) {
    let failed = scratch.try_run(line);
    assert_ne!(failed.code, Some(0));
    assert!(words.iter().all(|word| failed.stderr.contains(word)), "{}", failed.stderr);
    assert!(!scratch.path("rprof.data").exists());
}

#[test]
fn mistakes_on_the_command_line() {
    let scratch = Scratch::new();
    let refused =
        |arguments, words| assert_refused(&scratch, &format!("rprof record {arguments}"), words);
    refused("", &["--pid", "COMMAND"]);
    refused("-p 4194303", &["no process", "4194303"]);
    refused("-p 0", &["no process"]);
    refused("./absent", &["./absent", "No such file"]);
    refused("-e cylces true", &["cylces"]);
    refused("-o absent/file true", &["absent/file", "No such file"]);
    refused("-o - true", &["standard output", "named pipe"]);
    refused("-F 0 true", &["at least 1"]);
    refused("--call-graph lbr true", &["auto", "fp"]);
    refused("--call-graph dwarf,70000 true", &["65528"]);
}

#[test]
fn another_users_process() {
    let scratch = with_steps();
    let Some(user) = scratch.as_ordinary_user().filter(|_| have_root()) else { return };
    let steps = scratch.start_steps();
    let record = format!("{user} ./rprof record -p {}", steps.pid());
    assert_refused(&scratch, &record, &["another user (root)", "sudo"]);
}

#[test]
fn a_seccomp_filter() {
    let scratch = Scratch::new();
    scratch.run("cc $W/record/confined.c -o confined");
    assert_refused(&scratch, "./confined rprof record true", &["seccomp", "--cap-add"]);
}

#[test]
fn too_few_descriptors() {
    let scratch = Scratch::new();
    scratch.run("cc -O2 -pthread $W/record/crowd.c -o crowd");
    let mut crowd = scratch.start("./crowd");
    crowd.read_line();
    let record = format!("ulimit -n 900; rprof record -p {}", crowd.pid());
    assert_refused(&scratch, &record, &["descriptors", "900", "ulimit -Hn"]);
}
