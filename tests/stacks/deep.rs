//! Stacks that the kernel's copy does not hold.

use std::path::Path;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Recording, Scratch, have, have_root, skip, wait_until};

#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Root,
    Ordinary,
}

/// The command with which `user` runs rprof, or `None` if the test has to be skipped. The kernel
/// is asked what it can do, so that a fault in rprof cannot turn into a skipped test.
fn rprof_as(user: User, scratch: &Scratch) -> Option<String> {
    let rprof = match user {
        User::Root => have_root().then(|| "rprof".to_owned())?,
        User::Ordinary => format!("{} ./rprof", scratch.as_ordinary_user()?),
    };
    let has_watchpoints = Path::new("/sys/bus/event_source/devices/breakpoint").exists();
    if !has_watchpoints || (user == User::Root && !has_bpf(scratch)) {
        skip("this kernel lacks the means for deep stacks");
        return None;
    }
    Some(rprof)
}

fn has_bpf(scratch: &Scratch) -> bool {
    let asks = "grep -qw bpf_loop /proc/kallsyms && test -e /sys/kernel/btf/vmlinux \
        && ! grep -qs '\\[confidentiality' /sys/kernel/security/lockdown \
        && cc $W/stacks/may_use_bpf.c -o may_use_bpf && ./may_use_bpf";
    scratch.try_run(asks).code == Some(0)
}

pub fn record_as(user: User, scratch: &Scratch, command: &str) -> Option<Recording> {
    scratch.run(&format!("{} record {command}", rprof_as(user, scratch)?));
    Some(scratch.recording())
}

fn with_deep() -> Scratch {
    let scratch = Scratch::new();
    // Stack probes would touch the buffers.
    scratch.run("cc -O2 -pthread -fno-stack-clash-protection $W/stacks/deep.c -o deep");
    scratch
}

fn record_case(user: User, case: &str) -> Option<Recording> {
    record_as(user, &with_deep(), &format!("./deep {case}"))
}

fn check(user: User, case: &str, chains: &[&str]) {
    let Some(recording) = record_case(user, case) else { return };
    recording.assert_callers(chains);
    let percent = if user == User::Root { 99 } else { 95 };
    recording.assert_whole(percent, recording.settled_samples_in("work"));
}

/// The outer frames change while the stack is on another thread.
fn check_moving(user: User, case: &str, least_whole: usize) {
    let Some(recording) = record_case(user, case) else { return };
    recording.assert_callers(&["from_left ~ under_left", "from_right ~ under_right"]);
    recording.assert_whole(least_whole, recording.samples_in("recurse"));
}

macro_rules! cases {
    ($check:ident { $($case:ident: $expected:expr;)* }) => {
        $(mod $case {
            use super::*;
            #[test] fn as_root() { $check(User::Root, stringify!($case), $expected) }
            #[test] fn as_ordinary_user() { $check(User::Ordinary, stringify!($case), $expected) }
        })*
    };
}

cases!(check {
    untouched_buffer: &["main > untouched_buffer > work"];
    huge_untouched_buffer: &["main > huge_untouched_buffer > work"];
    small_untouched_buffer: &["main > small_untouched_buffer > work"];
    large_frame: &["main > large_frame > work"];
    recursion: &["main > recursion > recurse > recurse > work"];
    deepest_recursion: &["main > deepest_recursion > recurse > recurse > work"];
    many_threads: &["in_thread > recurse > recurse > work"];
    alternate_stack: &["main > alternate_stack ~ handler > work"];
    coroutine: &["in_coroutine > work"];
});

cases!(check_moving {
    moving_stack: 25;
    moving_fiber: 25;
    fiber_in_a_crowd: 25;
    fiber_on_new_threads: 0;
});

cases!(check_unharmed {
    shared_stack: "0\n";
    userfaultfd_stack: "0\n";
});

fn check_unharmed(user: User, case: &str, output: &str) {
    let scratch = with_deep();
    let Some(rprof) = rprof_as(user, &scratch) else { return };
    let printed = scratch.run(&format!("{rprof} record ./deep {case}")).stdout;
    if printed == "unsupported\n" {
        return skip("this user may not use userfaultfd");
    }
    assert_eq!(printed, output);
    let recording = scratch.recording();
    recording.assert_whole(95, recording.settled_samples_in("work"));
}

const WATCH_ALL: &str = "gdb -nx -batch -ex 'watch *(long(*)[4])&watched' -ex continue";

#[test]
fn a_debugger_that_comes_later_gets_every_debug_register() {
    let scratch = with_deep();
    let Some(rprof) = rprof_as(User::Root, &scratch).filter(|_| have(&["gdb"])) else { return };
    let mut recorder = scratch.start(&format!("{rprof} record ./deep debugged"));
    let pid = recorder.read_line();
    wait_until("a watchpoint is set", || {
        let recording = scratch.load("rprof.data").map(|loaded| Recording(loaded.profile));
        recording.is_some_and(|it| it.samples_in("debugged").count() > 100)
    });
    let gdb = scratch.try_run(&format!("{WATCH_ALL} -p {pid}"));
    kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL).unwrap();
    recorder.finish();
    assert!(gdb.stdout.contains("New value"), "{}", gdb.stderr);
}

#[test]
fn a_debugger_that_came_first_gets_every_debug_register() {
    let scratch = with_deep();
    let Some(rprof) = rprof_as(User::Root, &scratch).filter(|_| have(&["gdb"])) else { return };
    let script = "-ex 'break fflush' -ex run -ex 'break clock_gettime' -ex 'ignore 2 300' \
        -ex continue -ex delete";
    let gdb = WATCH_ALL.replace("-batch", &format!("-batch {script}"));
    let gdb = scratch.try_run(&format!("{rprof} record {gdb} --args ./deep debugged"));
    assert!(gdb.stdout.contains("New value"), "{}", gdb.stderr);
}

const TWO_CALLERS: &[&str] =
    &["main > two_callers > left ~ under_left", "main > two_callers > right ~ under_right"];

#[test]
fn root_gets_the_right_one_of_two_callers() {
    let Some(recording) = record_case(User::Root, "two_callers 160") else { return };
    recording.assert_callers(TWO_CALLERS);
    recording.assert_whole(99, recording.settled_samples_in("recurse"));
}

#[test]
fn nobody_gets_the_wrong_one_of_two_callers() {
    for user in [User::Root, User::Ordinary] {
        let Some(recording) = record_case(user, "two_callers 2048") else { continue };
        recording.assert_callers(TWO_CALLERS);
    }
}

#[test]
fn a_stack_of_a_mebibyte_has_every_frame() {
    let Some(recording) = record_case(User::Root, "recursion") else { return };
    let whole = recording.samples_in("work").filter(|sample| recording.is_whole(sample));
    let levels = |stack| recording.names(stack).iter().filter(|name| **name == "recurse").count();
    let depths: std::collections::BTreeSet<_> = whole.map(|sample| levels(sample.stack)).collect();
    assert_eq!(depths, [2049].into());
}
