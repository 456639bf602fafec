//! Triggers on functions that leave the stack by a jump before their calls are over.

use super::*;

/// Checks the parts as root and as an ordinary user. At each `wait` rprof gets time to set probes.
#[track_caller]
fn check(option: &str, program: &str, expected: &[&str]) {
    let Some(scratch) = &phased("") else { return };
    for user in scratch.as_ordinary_user().into_iter().flat_map(|user| [user, "env"]) {
        let line = format!("{user} sh -fc 'exec ./{RPROF} {option} ./phased {program}'");
        let status = format!("{user} ./rprof control $PID status");
        let (_, _, parts) = outcome(scratch, &line, |running| {
            for _ in program.matches("wait") {
                at_wait(scratch, running, &format!("{status}; {status}"));
            }
        });
        let phases = parts.iter().map(|part| part.rsplit(':').next().unwrap().trim());
        assert_eq!(Vec::from_iter(phases), expected, "{line}: {parts:?}");
    }
}

#[test]
fn a_toggled_function_collects_however_it_is_reached() {
    check("--toggle-collect=app::slot", "a slot[ b ] c *slot[ d ] e", &["bd"]);
    check("--toggle-collect=app::target", "a target[ b ] c forward[ d ] e", &["bd"]);
    check("--toggle-collect=app::slot", "*slot[ *slot[ a ] b ] c", &["ab"]);
}

#[test]
fn the_next_function_from_the_same_call_site_is_not_collected() {
    check("--toggle-collect=app::slot", "*slot[ wait a ] *run[ b ] *slot[ c ] *run[ d ]", &["ac"]);
}

#[test]
fn a_dump_after_a_tail_call_has_no_later_work_of_other_threads() {
    check("--dump-after=app::job", "park[ job[ a ] ] b park[ job[ c ] ] d", &["d", "a", "bc"]);
    let program = "park[ *callback[ wait a ] ] b park[ *callback[ c ] ] d";
    check("--dump-after=app::callback", program, &["d", "a", "bc"]);
}

#[test]
fn a_call_within_one_that_has_jumped_away_does_not_dump() {
    check("--dump-after=app::tail", "tail[ a tail[ b ] c ] d", &["d", "abc"]);
}

#[test]
fn a_thread_that_blocks_after_an_exception_still_gets_its_dump() {
    let Some(scratch) = &phased("") else { return };
    let program = "./phased park[ try[ first[ a throw ] ] ] wait";
    let (_running, pid) = record(scratch, &format!("--dump-after=app::first {program}"));
    let dump = scratch.path(&format!("callgrind.out.{pid}.1"));
    crate::support::wait_until("there is a dump", || dump.exists());
    assert!(fs::read_to_string(dump).unwrap().contains(") phase_a"));
}

#[test]
fn a_toggled_function_needs_a_probe_only_if_more_than_direct_calls_reach_it() {
    for flags in ["", "-fno-pie -no-pie"] {
        let Some(scratch) = &phased(flags) else { return };
        let Some(user) = scratch.as_ordinary_user() else { return };
        // The counts take all debug registers.
        let counts = "--count-calls=leaf_1 --count-calls=leaf_2 --count-calls=leaf_3";
        let toggles = ["tail", "slot", "target"].map(|it| format!("--toggle-collect=app::{it}"));
        let options = format!("{counts} --count-calls=leaf_4 {}", toggles.join(" "));
        let said = scratch.run(&format!("{user} ./{RPROF} {options} ./phased")).stderr;
        let watches = |name| said.contains(&format!("app::{name}("));
        assert_eq!(["tail", "slot", "target"].map(watches), [false, true, true], "{said}");
    }
}
