//! `--count-calls`.

use nix::sys::signal::Signal;

use super::*;

/// Exact counts, by `CALLER CALLEE`.
fn counts(scratch: &Scratch) -> BTreeMap<String, u64> {
    let (recording, mut counts) = (scratch.recording(), BTreeMap::new());
    for call in &recording.0.calls {
        *counts.entry(recording.names(call.stack).join(" ")).or_default() += call.count;
    }
    counts
}

fn table<const N: usize>(rows: [(&str, u64); N]) -> BTreeMap<String, u64> {
    rows.map(|(name, count)| (name.to_owned(), count)).into()
}

#[test]
fn an_ordinary_user_counts_as_far_as_the_registers_go() {
    let Some(scratch) = &phased("") else { return };
    let Some(user) = scratch.as_ordinary_user() else { return };
    let program = "./phased often thread[ often seldom ] fork[ often ]";
    let said = scratch.run(&format!("{user} ./rprof record -q '--count-calls=leaf_?' {program}"));
    assert_eq!(said.stdout, "child 0\n");
    assert!(said.stderr.starts_with("rprof: not watching leaf_5, leaf_6, since the four debug"));
    assert_eq!(said.stderr.lines().count(), 1, "{}", said.stderr);
    let often = ["often leaf_1", "often leaf_2", "often leaf_3"].map(|name| (name, 300));
    let mut expected = table([("seldom leaf_1", 7), ("seldom leaf_4", 7)]);
    expected.extend(table(often));
    assert_eq!(counts(scratch), expected);
    assert!(!scratch.recording().0.status.calls_missed);
}

/// Records a program that does `work` while rprof is stopped, and then waits.
fn stalled(scratch: &Scratch, options: &str, work: &str) -> (Running, u32) {
    let arguments =
        format!("-e cpu-clock --count-calls=leaf_1 {options} ./phased wait {work} wait");
    let (mut running, pid) = record(scratch, &arguments);
    assert_eq!(running.read_line(), "waiting");
    stall(&running);
    running.write_line("");
    assert_eq!(running.read_line(), "waiting");
    running.signal(Signal::SIGCONT);
    (running, pid)
}

#[test]
fn counts_stay_exact_if_only_samples_are_lost() {
    let Some(scratch) = &phased("").filter(|_| has_kernel(6, 0)) else { return };
    // The ring has room for two samples and some more, wherever it stood.
    let (running, _) = stalled(scratch, "-m 128K --call-graph dwarf,49152", "a b seldom");
    assert_eq!(running.finish().stderr, "");
    assert_eq!(counts(scratch), table([("seldom leaf_1", 7)]));
    let status = scratch.recording().0.status;
    assert!(status.tallies[0].lost > 0 && !status.calls_missed, "{status:?}");
}

#[test]
fn counts_with_lost_hits_are_lower_bounds_everywhere() {
    let Some(scratch) = &phased("") else { return };
    let (running, pid) = stalled(scratch, "-m 64K", &("often ".repeat(20) + "a"));
    let dump = scratch.run(&format!("cat $(rprof control {pid} dump)")).stdout;
    assert!(dump.contains("lower bounds, also for the counted leaf_1\n"), "{dump}");
    assert!(running.finish().stderr.contains("may have lost hits"));

    assert!((1..2000).contains(&counts(scratch)["often leaf_1"]));
    let report = scratch.run("rprof report").stdout;
    assert!(report.contains(">= ") && !report.contains("exact"), "{report}");
    // Well over a thousand hits were lost, and they are no samples.
    let lost = scratch.recording().0.status.tallies[0].lost;
    assert!(lost < 1000 || !has_kernel(6, 0), "{lost}");
}

#[test]
fn counts_of_a_program_that_is_not_held_are_lower_bounds() {
    let Some(scratch) = &phased("") else { return };
    scratch.run("rprof record --count-calls=leaf_1 ./phased often exec[ a often ]");
    assert!(scratch.recording().0.status.calls_missed);
}

#[test]
fn an_indirect_function_is_not_passed_over_in_silence() {
    let Some(scratch) = &phased("") else { return };
    let said = scratch.run("rprof record -q --count-calls=strlen ./phased a").stderr;
    assert!(said.contains("not watching strlen, whose calls go to a variant"), "{said}");
    // The loader has a strlen of its own, whose count is not the whole.
    assert!(counts(scratch).is_empty() || scratch.recording().0.status.calls_missed);
}

#[test]
fn a_loop_that_begins_a_function_is_no_call() {
    let Some(scratch) = &phased("") else { return };
    for function in ["loops_if", "loops_always"] {
        let options = format!("--count-calls={function} --dump-before={function}");
        scratch.run(&format!("rprof record {options} ./phased loops"));
        assert_eq!(counts(scratch), table([(&format!("loops {function}"), 3)]));
        assert_eq!(scratch.recording().0.dumps().count(), 3);
    }
}

#[test]
fn root_counts_any_number_of_functions_in_all_threads() {
    let Some(scratch) = &phased("").filter(|_| have_uprobes()) else { return };
    scratch.run("rprof record -q '--count-calls=leaf_?' ./phased seldom thread[ seldom ]");
    let rows = ["seldom leaf_1", "seldom leaf_4", "seldom leaf_5", "seldom leaf_6"];
    assert_eq!(counts(scratch), table(rows.map(|name| (name, 14))));
}

#[test]
fn the_export_has_callgrinds_own_counts() {
    let Some(scratch) = &phased("") else { return };
    let program = "./phased often 'first[' seldom often ']' a";
    let rprof = format!("{RPROF} --count-calls=leaf_1");
    // Callgrind also counts calls whose cost it does not collect, which spoils the cost per call.
    let runs = [
        (CALLGRIND, "", [200, 7]),
        (&rprof, "", [200, 7]),
        (&rprof, "--toggle-collect=app::first", [100, 7]),
    ];
    for (tool, options, expected) in runs {
        scratch.run(&format!("{tool} --callgrind-out-file=out {options} {program}"));
        let tree = scratch.run("callgrind_annotate --tree=caller --threshold=100 out").stdout;
        let block = tree.split("\n\n").find(|block| block.contains(":leaf_1 [")).unwrap();
        for (caller, count) in ["often", "seldom"].into_iter().zip(expected) {
            let wanted = format!(":{caller} ({count}x)");
            assert!(block.contains(&wanted), "{tool} {options}: {block}");
        }
    }
}

#[test]
fn a_rust_program_panics_as_ever_with_every_trigger_on() {
    let Some(scratch) = &have(&["rustc"]).then(Scratch::new) else { return };
    scratch.run("rustc -O -o panics $W/controls/panics.rs");
    let roles = ["dump-before", "dump-after", "toggle-collect", "count-calls"];
    let options = roles.map(|role| format!("--{role}=panics::descend")).join(" ");
    let alone = scratch.try_run("./panics");
    let watched =
        scratch.try_run(&format!("rprof record -q {options} --zero-before=panics::main ./panics"));
    assert_eq!((alone.code, &alone.stdout), (Some(101), &"caught 3\n".to_owned()));
    assert_eq!(
        (watched.code, watched.stdout, watched.stderr),
        (alone.code, alone.stdout, alone.stderr)
    );
    assert_eq!(counts(scratch).values().sum::<u64>(), 4 * 5);
    assert_eq!(scratch.recording().0.dumps().count(), 4 * 2);
}
