//! Branch records, from a traced program, against what Callgrind counts.

use std::collections::{BTreeMap, BTreeSet};

use super::trace::{ANY, ANY_CALL, Trace, hex};
use crate::support::{Scratch, have};

const TAKEN: &str = "br_inst_retired.near_taken";

/// What a Callgrind file with addresses says.
#[derive(Default)]
struct Counts {
    /// By source and target.
    taken: BTreeMap<(u64, u64), u64>,
    /// By address, of conditional jumps.
    executed: BTreeMap<u64, u64>,
    /// By the address of the call. Inlined functions are left out.
    calls: BTreeMap<u64, u64>,
}

fn counts(file: &str) -> Counts {
    let (mut counts, mut inlined, mut callee) = (Counts::default(), None, "");
    let mut lines = file.lines();
    while let Some(line) = lines.next() {
        let Some((key, value)) = line.split_once('=') else { continue };
        let (first, rest) = value.split_once(' ').unwrap_or((value, ""));
        let mut source = || hex(lines.next().unwrap().split(' ').next().unwrap());
        let number = |text: &str| text.parse::<u64>().unwrap();
        inlined = inlined.or((rest == "sometimes").then_some(first));
        match key {
            "cfn" => callee = first,
            "calls" if inlined != Some(callee) => {
                *counts.calls.entry(source()).or_default() += number(first)
            }
            "jump" | "jcnd" => {
                let (from, to) = (source(), hex(rest.split(' ').next().unwrap()));
                let mut numbers = first.split('/').map(number);
                *counts.taken.entry((from, to)).or_default() += numbers.next().unwrap();
                numbers.for_each(|executed| *counts.executed.entry(from).or_default() += executed);
            }
            _ => {}
        }
    }
    // That of `[root]`.
    counts.calls.remove(&0);
    counts
}

/// The number of records and the estimate for each function.
fn calls(scratch: &Scratch, input: &str) -> BTreeMap<String, (u64, Option<u64>)> {
    let report = scratch.run(&format!("rprof report --json {input}")).stdout;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let functions = report["estimated_calls"].as_array().unwrap().iter();
    let counts = |it: &serde_json::Value| (it["seen"].as_u64().unwrap(), it["calls"].as_u64());
    functions.map(|it| (it["function"].as_str().unwrap().to_owned(), counts(it))).collect()
}

#[test]
fn jumps_and_calls_are_those_that_callgrind_counts() {
    if !have(&["valgrind", "objdump", "callgrind_annotate", "gprof2dot"]) {
        return;
    }
    for flags in ["-O0", "-O2"] {
        let scratch = Scratch::new();
        let trace = Trace::new(&scratch, flags);
        trace.record(TAKEN, 1, ANY);
        scratch.run(
            "valgrind -q --tool=callgrind --collect-jumps=yes --dump-instr=yes --compress-pos=no \
             --callgrind-out-file=theirs ./branches && \
             rprof convert --callgrind --collect-jumps=yes -o ours",
        );
        let [ours, mut theirs] =
            ["cat ours", "cat theirs"].map(|it| counts(&scratch.run(it).stdout));
        // Callgrind has the tail call of `leaf` as a jump.
        let leaf = hex(&scratch.run("nm branches | grep ' leaf$' | cut -d' ' -f1").stdout);
        let tail_calls = theirs.taken.extract_if(.., |&(_, to), _| to == leaf);
        theirs.calls.extend(tail_calls.map(|((from, _), count)| (from, count)));
        assert!(theirs.taken.len() > 10 && theirs.calls.len() > 6);
        assert_eq!(ours.taken, theirs.taken, "{flags}");
        assert_eq!(ours.calls, theirs.calls, "{flags}");
        // Callgrind leaves out the executions from a basic block in which a jump is never taken.
        let runs = |&address| trace.steps.iter().filter(|it| it.address == address).count() as u64;
        assert_eq!(
            ours.executed,
            theirs.executed.keys().map(|it| (*it, runs(it))).collect(),
            "{flags}"
        );

        assert!(
            scratch.run("cat ours").stdout.contains("counts are estimated by taken branches\n")
        );
        let read = "callgrind_annotate ours && gprof2dot -f callgrind ours && rprof report ours";
        assert_eq!(scratch.run(read).stderr, "");
        let plain = scratch.run("rprof convert --callgrind -o -").stdout;
        assert!(counts(&plain).taken.is_empty());
    }
}

#[test]
fn annotate_has_rates_and_trips() {
    if !have(&["objdump"]) {
        return;
    }
    for flags in ["-O0", "-O2"] {
        let scratch = Scratch::new();
        Trace::new(&scratch, flags).record(TAKEN, 1, ANY);
        for view in ["--source", "--asm"] {
            let listing = scratch.run(&format!("rprof annotate nested {view}")).stdout;
            let loops = listing.lines().filter_map(|line| Some(line.split_once("; loop of ")?.1));
            assert_eq!(BTreeSet::from_iter(loops), ["12.0 trips", "8.0 trips"].into(), "{listing}");
        }
        // Some blocks pass through the inlined function, and neither begin nor end in it.
        let jumps = |filter| {
            let line = format!("rprof annotate sometimes --source {filter} | grep -o '↷.*'");
            scratch.run(&line).stdout
        };
        assert_eq!(jumps("-S sometimes"), jumps(""));
        if flags == "-O0" {
            // The inner test runs 13 times, and each run of 12 but the first begins with a miss.
            let inner = "taken 92.3%, ~5,760 times (92,160 seen), 8.3% mispredicted; loop of 12.0";
            assert!(scratch.run("rprof annotate nested").stdout.contains(inner));
            let listing = scratch.run("rprof annotate sometimes --source").stdout;
            assert!(listing.contains("taken 75.0%, ~360 times"), "{listing}");
        }
    }
}

#[test]
fn sparse_samples_estimate_the_calls_and_survive_a_merge() {
    if !have(&["objdump"]) {
        return;
    }
    let scratch = Scratch::new();
    let trace = Trace::new(&scratch, "-O2");
    for (event, period) in [("cycles", 37), ("instructions", 19), ("branches", 7), (TAKEN, 5)] {
        trace.record(event, period, ANY);
        let calls = calls(&scratch, "perf.data");
        for (function, made) in [("leaf", 1260), ("forward", 1200), ("choose", 1200)] {
            let estimate = calls[function].1.unwrap();
            let tolerance = if event == TAKEN { made / 50 } else { made / 5 };
            assert!(estimate.abs_diff(made) < tolerance, "{event}: {estimate} calls of {function}");
        }
    }
    assert!(scratch.run("rprof report").stdout.contains("\nEstimated calls (from branch records"));
    scratch.run("rprof merge -o twice.data perf.data perf.data");
    let [once, twice] = ["perf.data", "twice.data"].map(|file| calls(&scratch, file)["leaf"]);
    assert_eq!(twice.0, 2 * once.0);
    assert!(twice.1.unwrap().abs_diff(2 * once.1.unwrap()) <= 1);
    let script = |file| scratch.run(&format!("rprof script -F brstack -i {file}")).stdout;
    assert_eq!(script("twice.data"), script("perf.data").repeat(2));

    // Nothing tells how many branches the samples of another event, or filtered ones, stand for.
    for (event, filter) in [("branch-misses", ANY), (TAKEN, ANY_CALL)] {
        trace.record(event, 19, filter);
        assert!(matches!(calls(&scratch, "perf.data")["forward"], (1.., None)));
        assert!(scratch.run("rprof report").stdout.contains("\nCalls seen in branch records"));
    }
}

#[test]
fn an_lbr_call_stack_gives_the_callers() {
    if !have(&["objdump"]) {
        return;
    }
    let scratch = Scratch::new();
    Trace::new(&scratch, "-O2").record_call_stacks();
    let folded = scratch.run("rprof convert --folded").stdout;
    let stacks = BTreeSet::from_iter(folded.lines().map(|line| line.rsplit_once(' ').unwrap().0));
    assert!(stacks.iter().all(|stack| stack.starts_with("_start;work")), "{folded}");
    for stack in ["_start;work;nested;sometimes", "_start;work;descend;descend;descend"] {
        assert!(stacks.contains(stack), "{folded}");
    }
    assert!(calls(&scratch, "perf.data").is_empty());
}

#[test]
fn one_line_says_why_there_are_no_jumps() {
    let scratch = Scratch::new().on_clock();
    for flag in ["-b", "-j any_call,u"] {
        let refused = scratch.try_run(&format!("rprof record {flag} touch ran"));
        assert!(refused.stderr.contains("cannot record branches: "), "{}", refused.stderr);
        assert!(refused.stderr.contains("not with 'cpu-clock'") && !scratch.path("ran").exists());
    }
    assert!(
        scratch.try_run("rprof record -j calls true").stderr.contains("there are any, any_call")
    );
    let recorded = scratch.run("rprof record --collect-jumps=yes true").stderr;
    assert_eq!(recorded.matches("ignoring --collect-jumps: branch records come with").count(), 1);
    let converted = scratch.run("rprof convert --callgrind --collect-jumps=yes").stderr;
    assert_eq!(converted.matches("there are no jumps: the recording has no branch").count(), 1);
}
