//! Stacks that the kernel's copy does not hold.

use crate::support::{Recording, Scratch, have_root, skip};

#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Root,
    Ordinary,
}

/// `None` if the test has to be skipped.
pub fn record_as(user: User, scratch: &Scratch, command: &str) -> Option<Recording> {
    let rprof = match user {
        User::Root => have_root().then(|| "rprof".to_owned())?,
        User::Ordinary => format!("{} ./rprof", scratch.as_ordinary_user()?),
    };
    let doctor = scratch.run(&format!("{rprof} doctor")).stdout;
    let able = if user == User::Root { "copied by BPF" } else { "while their outer frames last" };
    if !doctor.contains(able) {
        skip("this kernel lacks the means for deep stacks");
        return None;
    }
    scratch.run(&format!("{rprof} record {command}"));
    Some(scratch.recording())
}

fn record_case(user: User, case: &str) -> Option<Recording> {
    let scratch = Scratch::new();
    scratch.run("cc -O2 $W/stacks/deep.c -o deep");
    record_as(user, &scratch, &format!("./deep {case}"))
}

fn check(user: User, case: &str, chains: &[&str]) {
    let Some(recording) = record_case(user, case) else { return };
    recording.assert_callers(chains);
    let percent = if user == User::Root { 99 } else { 95 };
    recording.assert_whole(percent, recording.settled_samples_in("work"));
}

macro_rules! cases {
    ($($case:ident: $chains:expr;)*) => {
        $(mod $case {
            use super::*;
            #[test] fn as_root() { check(User::Root, stringify!($case), &$chains) }
            #[test] fn as_ordinary_user() { check(User::Ordinary, stringify!($case), &$chains) }
        })*
    };
}

cases! {
    untouched_buffer: ["main > untouched_buffer > work"];
    small_untouched_buffer: ["main > small_untouched_buffer > work"];
    large_frame: ["main > large_frame > work"];
    recursion: ["main > recursion > recurse > recurse > work"];
    alternate_stack: ["main > alternate_stack ~ handler > work"];
    coroutine: ["in_coroutine > work"];
}

const TWO_CALLERS: &[&str] =
    &["main > two_callers > left ~ under_left", "main > two_callers > right ~ under_right"];

#[test]
fn root_gets_the_right_one_of_two_callers() {
    let Some(recording) = record_case(User::Root, "two_callers") else { return };
    recording.assert_callers(TWO_CALLERS);
    recording.assert_whole(99, recording.settled_samples_in("recurse"));
}

#[test]
fn an_ordinary_user_never_gets_the_wrong_one_of_two_callers() {
    let Some(recording) = record_case(User::Ordinary, "two_callers") else { return };
    recording.assert_callers(TWO_CALLERS);
}

#[test]
fn a_stack_of_a_mebibyte_has_every_frame() {
    let Some(recording) = record_case(User::Root, "recursion") else { return };
    let whole = recording.samples_in("work").filter(|sample| recording.is_whole(sample));
    let levels = |stack| recording.names(stack).iter().filter(|name| **name == "recurse").count();
    let depths: std::collections::BTreeSet<_> = whole.map(|sample| levels(sample.stack)).collect();
    assert_eq!(depths, [2049].into());
}
