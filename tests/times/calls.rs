use super::{list, number};
use crate::support::{Scratch, have};

fn with_calls() -> Scratch {
    let scratch = Scratch::new().on_clock();
    scratch.run("c++ -O2 -g -w $W/times/calls.cc -o calls");
    scratch
}

/// Every time has to lie between the work of a call and what the program measured around it.
fn check(scratch: &Scratch, rprof: &str, (program, function): (&str, &str), expected: [u64; 2]) {
    let run = scratch.run(&format!(
        "rm -f rprof.data*; {rprof} record --time-calls={function} ./{program} {function}"
    ));
    let timed = &scratch.json("")["timed_calls"][0];
    assert_eq!(
        [&timed["calls"], &timed["unfinished"]].map(number),
        expected,
        "{function}: {}",
        run.stderr
    );
    let durations =
        Vec::from_iter(list(&timed["slowest"]).iter().map(|it| number(&it["duration"])));
    assert!(durations.iter().all(|&it| it >= 2_000_000), "{function}: {durations:?}");
    assert!(
        durations.iter().sum::<u64>() <= run.printed("total").parse().unwrap(),
        "{function}: {durations:?}"
    );
}

#[test]
fn no_way_out_of_a_function_gives_a_wrong_time() {
    let scratch = with_calls();
    scratch.run("rustc -O --edition 2024 $W/times/panics.rs");
    for (_, rprof) in scratch.as_each_user() {
        for (function, expected) in [
            ("throws", [10, 10]),
            ("jumps", [10, 10]),
            ("escapes", [5, 10]),
            ("raises", [20, 20]),
            ("recurses", [60, 0]),
            ("forwards", [20, 0]),
            ("dispatches", [20, 0]),
            ("rethrows", [10, 10]),
            ("abandons", [10, 10]),
            ("contains", [20, 0]),
            ("absorbs", [20, 0]),
            ("delegates", [10, 5]),
        ] {
            check(&scratch, &rprof, ("calls", function), expected);
        }
        check(&scratch, &rprof, ("panics", "panics"), [10, 10]);
    }
}

#[test]
fn a_goroutine_whose_stack_moves_has_its_calls_timed() {
    if !have(&["go"]) {
        return;
    }
    let scratch = Scratch::new().on_clock();
    scratch.run("go build $W/times/grows.go");
    for (_, rprof) in scratch.as_each_user() {
        check(&scratch, &rprof, ("grows", "main.grows"), [20, 0]);
    }
}

#[test]
fn a_function_without_a_breakpoint_at_its_return_is_named() {
    let scratch = with_calls();
    let functions = ["request", "parse", "lookup", "reply"].map(|it| format!("--time-calls={it}"));
    let Some(user) = scratch.as_ordinary_user() else { return };
    let run =
        scratch.run(&format!("{user} ./rprof record {} ./calls request", functions.join(" ")));
    assert!(run.stderr.contains("No call of"), "{}", run.stderr);
    assert!(
        scratch.run("rprof report --slower-than 1ms 2>&1 || true").stdout.contains("No call of")
    );
}

#[test]
fn slow_calls_are_told_from_the_usual_ones() {
    let scratch = with_calls();
    for (_, rprof) in scratch.as_each_user() {
        let run = scratch.run(&format!(
            "rm -f rprof.data*; {rprof} record --time-calls=request ./calls request"
        ));
        let timed = &scratch.json("--slower-than 35ms")["timed_calls"][0];
        let in_histogram: u64 =
            list(&timed["histogram"]).iter().map(|it| number(&it["calls"])).sum();
        assert!(
            in_histogram == 400
                && number(&timed["median"]) < 35_000_000
                && number(&timed["p99"]) >= 40_000_000,
            "{timed}"
        );
        let extra = |name: &str| {
            let callee =
                list(&timed["contrast"]["callees"]).iter().find(|it| it["function"] == name);
            callee.map_or(0.0, |it| it["slow"].as_f64().unwrap() - it["usual"].as_f64().unwrap())
        };
        // A busy machine takes the CPU away from `lookup`, and makes other calls slow.
        assert!(
            extra("lookup") > 1e6 && extra("reply") > 1e6 && extra("parse") < extra("lookup") / 3.0,
            "{timed}"
        );
        let slow = scratch.folded("--slower-than 35ms");
        // On a busy machine an ordinary user's wait may be over before its stack is read.
        let known = slow.weight("") - slow.weight("[unknown]");
        assert!(
            slow.weight("request;reply;") > 0 && slow.weight("request") > known / 10 * 9,
            "{:?}",
            slow.0
        );

        let logged = scratch.json(&format!("--time {}", run.printed("slow")));
        assert!(
            number(&logged["timed_calls"][0]["calls"]) <= 3
                && number(&logged["timed_calls"][0]["max"]) >= 40_000_000,
            "{logged}"
        );
        let text = scratch.run("rprof report").stdout;
        assert!(
            text.contains("400 timed calls of request\n  median ")
                && text.contains("--slower-than "),
            "{text}"
        );
    }
}

#[test]
fn diff_compares_the_cost_of_a_call() {
    let scratch = with_calls();
    scratch.run("rprof record --count-calls=work ./calls forwards && rprof merge rprof.data rprof.data -o twice.data");
    let diff =
        scratch.run("rprof diff --per work --json --fail-above 5 rprof.data twice.data").stdout;
    let total = &serde_json::from_str::<serde_json::Value>(&diff).unwrap()["total"];
    let per_call = scratch.folded("").weight("") as f64 / 40.0;
    assert!(
        ["old", "new"].iter().all(|it| (total[it].as_f64().unwrap() - per_call).abs() < 1.0),
        "{total}"
    );
    let refused = scratch.try_run("rprof diff --per main rprof.data twice.data").stderr;
    assert!(refused.contains("record with --count-calls=main"), "{refused}");
}
