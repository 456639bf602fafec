//! Options and macros, beside Callgrind.

use super::*;

#[test]
fn dumps_and_zeroing_come_at_the_outermost_call() {
    let Some(scratch) = &phased("") else { return };
    let program = "./phased a first[ b first[ c ] d ] e first[ f ]";
    let (before, after) = ("--dump-before=app::first(char**)", "--dump-after=app::first(char**)");
    let end = "PID #3 Program termination:";
    agree(
        scratch,
        &format!("'{before}' {program}"),
        &[
            &format!("{end} f"),
            &format!("PID.1 #1 {before}: a"),
            &format!("PID.2 #2 {before}: bcde"),
        ],
    );
    agree(
        scratch,
        &format!("'--dump-after=*::f?rst(*' {program}"),
        &[end, &format!("PID.1 #1 {after}: abcd"), &format!("PID.2 #2 {after}: ef")],
    );
    agree(
        scratch,
        "'--zero-before=app::first*' ./phased a first[ b first[ c ] ] d",
        &["PID #1 Program termination: bcd"],
    );
}

#[test]
fn a_call_also_ends_by_an_exception_a_jump_or_exit() {
    let Some(scratch) = &phased("") else { return };
    let program = "./phased try[ first[ a throw ] ] b tail[ c ] d first[ e exit ]";
    agree(
        scratch,
        &format!("'--dump-after=app::first*' '--dump-after=app::tail*' {program}"),
        &[
            "PID #4 Program termination:",
            "PID.1 #1 --dump-after=app::first(char**): a",
            "PID.2 #2 --dump-after=app::tail(char**): bc",
            "PID.3 #3 --dump-after=app::first(char**): de",
        ],
    );
}

#[test]
fn toggled_functions_flip_the_collection() {
    let Some(scratch) = &phased("") else { return };
    let program = "./phased a first[ b second[ c ] first[ d ] ] tail[ e ] plugin";
    for (options, phases) in [
        ("'--toggle-collect=app::first*'", "bcd"),
        ("'--toggle-collect=app::first*' '--toggle-collect=app::second*'", "bd"),
        ("'--toggle-collect=app::first*' --collect-atstart=yes", "aef"),
        ("--collect-atstart=yes '--toggle-collect=app::tail*' --toggle-collect=plugin_entry", "ef"),
    ] {
        let expected = format!("PID #1 Program termination: {phases}");
        agree(scratch, &format!("{options} {program}"), &[&expected]);
    }
    agree(scratch, "--collect-atstart=no ./phased a", &["PID #1 Program termination:"]);
}

#[test]
fn the_first_call_into_a_plugin_is_seen_from_any_thread() {
    let Some(scratch) = &phased("") else { return };
    agree(
        scratch,
        "--dump-before=plugin_entry ./phased a plugin b thread[ c plugin ]",
        &[
            "PID #3 Program termination: f",
            "PID.1 #1 --dump-before=plugin_entry: a",
            "PID.2 #2 --dump-before=plugin_entry: bcf",
        ],
    );
}

#[test]
fn threads_and_children_have_files_of_their_own() {
    let Some(scratch) = &phased("") else { return };
    let dump = "#1 --dump-before=app::first(char**): b";
    let options = "--separate-threads=yes '--dump-before=app::first*'";
    agree(
        scratch,
        &format!("{options} ./phased a thread[ b first[ c ] ] d"),
        &[
            "PID is empty",
            "PID-01 #2 Program termination: ad",
            "PID-02 #2 Program termination: c",
            &format!("PID.1-02 {dump}"),
        ],
    );
    agree(
        scratch,
        "'--dump-before=app::first*' ./phased fork[ b first[ c ] ] d",
        &[
            "CHILD #2 Program termination: c",
            &format!("CHILD.1 {dump}"),
            "PID #1 Program termination: d",
        ],
    );
    let parent = "PID #1 Program termination: a";
    agree(scratch, "./phased exec[ b ] a", &[parent]);
    agree(
        scratch,
        "--trace-children=yes ./phased exec[ b ] a",
        &["CHILD #1 Program termination: b", parent],
    );
}

#[test]
fn files_are_named_and_shaped_as_asked() {
    let Some(scratch) = &phased("") else { return };
    let arguments = "'--dump-before=app::first*' ./phased a first[ b ]";
    let (dump, end) = ("#1 --dump-before=app::first(char**): a", "#2 Program termination: b");
    agree(
        scratch,
        &format!("--callgrind-out-file=%q{{TMPDIR}}/callgrind.out.%p%%x {arguments}"),
        &[&format!("PID%x {end}"), &format!("PID%x.1 {dump}")],
    );
    agree(
        scratch,
        &format!("--combine-dumps=yes {arguments}"),
        &[&format!("PID {dump}"), &format!("PID {end}")],
    );
    for tool in [CALLGRIND, RPROF] {
        let text = |options: &str| {
            let program = "./phased first[ first[ first[ a ] ] ] second[ b ]";
            scratch
                .run(&format!("{tool} --callgrind-out-file=out {options} {program}; cat out"))
                .stdout
        };
        let plain = text("");
        assert!(
            plain.contains("positions: line\n") && plain.contains("first(char**)'2\n"),
            "{tool}"
        );
        assert!(!plain.contains("'3"), "{tool}");
        let fine = text("--dump-instr=yes --separate-recs=3 --separate-callers2=phase_b");
        assert!(fine.contains("positions: instr line\n") && fine.contains("first(char**)'3\n"));
        assert!(
            fine.contains(" phase_a\n") && fine.contains(" phase_b'run(char**)'app::second"),
            "{tool}"
        );
    }
}

#[test]
fn dumps_by_amount_lose_no_phase() {
    let Some(scratch) = &phased("") else { return };
    for tool in [CALLGRIND, RPROF] {
        let line = format!("{tool} --dump-every-bb=1000000 ./phased a b c d e f");
        let (_, _, parts) = outcome(scratch, &line, |_| ());
        assert!(parts[1].starts_with("PID.1 #1 --dump-every-bb=1000000:"), "{parts:?}");
        let phases: String = parts.iter().map(|part| part.rsplit(':').next().unwrap()).collect();
        assert!(('a'..='f').all(|phase| phases.contains(phase)), "{parts:?}");
    }
}

#[test]
fn the_common_macros_work_for_anyone() {
    let Some(scratch) = &phased("-DMACROS=1") else { return };
    let arguments = "--instr-atstart=no ./phased a start b dump c stop d start e";
    let expected = ["PID #2 Program termination: ce", "PID.1 #1 Client Request: b"];
    agree(scratch, arguments, &expected);
    let Some(user) = scratch.as_ordinary_user() else { return };
    assert_eq!(outcome(scratch, &format!("{user} ./{RPROF} {arguments}"), |_| ()).2, expected);
}

#[test]
fn every_macro_works_at_each_level_of_optimisation() {
    for flags in ["-DMACROS=2", "-DMACROS=2 -O0 -no-pie", "-DMACROS=2 -m32"] {
        let Some(scratch) = &phased(flags).filter(|_| have_uprobes()) else { return };
        let arguments = "./phased a zero b literal toggle c toggle d buffer stop e start f";
        let expected = [
            "PID #3 Program termination: f",
            "PID.1 #1 Client Request: a literal: b",
            "PID.2 #2 Client Request: pid is positive: d",
        ];
        match flags.ends_with("-m32") {
            // Valgrind would need the debug files of the 32-bit C library.
            true => {
                assert_eq!(outcome(scratch, &format!("{RPROF} {arguments}"), |_| ()).2, expected)
            }
            false => agree(scratch, arguments, &expected),
        }
    }
}

#[test]
fn a_pause_disarms_the_triggers() {
    let Some(scratch) = &phased("-DMACROS=1") else { return };
    let options = "--instr-atstart=no '--dump-before=app::first*'";
    agree(
        scratch,
        &format!("{options} ./phased first[ a ] start b first[ c ]"),
        &["PID #2 Program termination: c", "PID.1 #1 --dump-before=app::first(char**): b"],
    );
}

#[test]
fn past_the_limit_on_dumps_the_last_part_has_every_cost() {
    let Some(scratch) = &phased("") else { return };
    let options = "--max-dumps=2 --zero-before=app::first --dump-after=app::first";
    let program = "./phased a first[ b ] first[ c ] first[ d ] first[ e ] first[ f ]";
    let running = scratch.start(&format!("{RPROF} {options} {program}"));
    let (pid, said) = (running.pid(), running.finish().stderr);
    assert!(said.contains("after 2 dumps") && said.lines().count() == 1, "{said}");
    let dump = |part, phase| format!("PID.{part} #{part} --dump-after=app::first(char**): {phase}");
    let last = "PID #3 Program termination: def".to_owned();
    assert_eq!(take_parts(scratch, pid), [last, dump(1, 'b'), dump(2, 'c')]);
}

#[test]
fn no_call_count_passes_callgrinds() {
    let Some(scratch) = &phased("") else { return };
    let program = "./phased a first[ b ] a first[ b ] c first[ a ] thread[ first[ d ] ]";
    scratch.run(&format!("{CALLGRIND} --callgrind-out-file=exact {program}"));
    scratch.run(&format!("{RPROF} --callgrind-out-file=dump {program}"));
    scratch.run(&format!("rprof record {program} && rprof convert --callgrind -o converted"));
    let calls = |file: &str| {
        let text = scratch.run(&format!("rprof report --json {file}")).stdout;
        let report: serde_json::Value = serde_json::from_str(&text).unwrap();
        ["main", "app::first(char**)", "phase_a", "phase_b"].map(|name| {
            let mut rows = report["rows"].as_array().unwrap().iter();
            rows.find(|row| row["function"] == name).unwrap()["calls"].as_u64().unwrap()
        })
    };
    assert_eq!([calls("exact"), calls("converted")], [[1, 4, 3, 2]; 2]);
    assert!(
        calls("dump").iter().zip([1, 4, 3, 2]).all(|(bound, truth)| (1..=truth).contains(bound))
    );
}
