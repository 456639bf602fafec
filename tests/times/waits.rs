use serde_json::Value;

use super::{list, number};
use crate::support::{Scratch, have_root};

fn with_kinds() -> Scratch {
    let scratch = Scratch::new();
    scratch.run("cc -O2 -g -w -pthread $W/times/kinds.c -o kinds");
    scratch
}

fn rows_in<'a>(report: &'a Value, function: &str) -> Vec<&'a Value> {
    list(&report["waits"]["rows"])
        .iter()
        .filter(|row| row["site"]["function"] == function)
        .collect()
}

#[test]
fn each_wait_has_its_call_site_its_kind_and_its_count() {
    let scratch = with_kinds();
    for (is_root, rprof) in scratch.as_each_user() {
        scratch.run(&format!("rm -f rprof.data*; {rprof} record --off-cpu ./kinds"));
        let report = scratch.json("");
        for kind in ["lock", "pipe", "socket", "sleep", "poll", "child"] {
            let rows = rows_in(&report, &format!("for_{kind}"));
            let row = rows
                .iter()
                .find(|row| row["kind"] == kind)
                .unwrap_or_else(|| panic!("{kind}: {rows:?}"));
            let [total, count, longest] = ["total", "count", "longest"].map(|it| number(&row[it]));
            // On a busy machine a wait may be over before it begins, or before it is read.
            let least = if is_root && ["sleep", "poll"].contains(&kind) { 3 } else { 1 };
            assert!(
                (least..=3).contains(&count) && (total / count..=total).contains(&longest),
                "{row}"
            );
            assert!(row["site"]["file"].as_str().unwrap().ends_with("kinds.c"), "{row}");
        }
        assert!(number(&rows_in(&report, "for_sleep")[0]["longest"]) > 29_000_000);
        assert!(rows_in(&report, "for_timer").iter().any(|row| row["kind"] == "sleep"));
        assert_eq!(rows_in(&report, "for_lock")[0]["caused_by"][0]["site"]["function"], "hold");
        assert_eq!(rows_in(&report, "for_sleep")[0]["caused_by"], serde_json::json!([]));
        assert!(
            rows_in(&report, "idle").is_empty()
                && number(&report["waits"]["for_work"]) > 500_000_000
        );
        let text = scratch.run("rprof report").stdout;
        assert!(
            text.contains(" caused by hold (times/kinds.c:")
                && text.contains("waiting for work, in 1 thread"),
            "{text}"
        );
        assert_eq!(
            scratch.run("rprof report --blame").stdout.contains("Only the release of"),
            !is_root
        );
    }
}

#[test]
fn filters_leave_out_functions_threads_and_waits_for_work() {
    if !have_root() {
        return;
    }
    let scratch = with_kinds();
    scratch.run("rprof record --off-cpu ./kinds");
    let all = scratch.folded("");
    assert!(all.weight(";idle;") > 0 && all.weight("for_sleep") > 0);
    assert_eq!(
        scratch.folded("--no-idle").weight(""),
        all.weight("") - scratch.folded("-e waiting").weight(";idle;")
    );
    assert_eq!(
        scratch.folded("-x for_sleep,hold").weight(""),
        all.weight("") - all.weight("for_sleep") - all.weight(";hold")
    );
    assert!(scratch.try_run("rprof report --exclude kinds").stderr.contains("no sample matches"));
    assert!(
        scratch
            .run("rprof report -x nothing")
            .stderr
            .contains("no function, thread or process is called `nothing`")
    );

    assert_eq!(
        scratch.folded("--blame").weight(""),
        scratch.folded("-e waiting --no-idle").weight("")
    );
    for format in ["callgrind", "pprof", "firefox", "flamegraph", "dot", "html"] {
        for flag in ["--blame", "--latency"] {
            scratch
                .run(&format!("rm -f out; rprof convert --{format} {flag} -o out && test -s out"));
        }
    }
    scratch.run("rprof merge rprof.data rprof.data -o twice.data");
    for flag in ["--blame", "--latency"] {
        let [once, twice] = ["", "twice.data"]
            .map(|file| scratch.folded(&format!("{flag} {file}")).milliseconds(";hold"));
        assert!(once > 0.0 && (twice / once - 2.0).abs() < 0.01, "{flag}: {once} {twice}");
        let diff = scratch.run(&format!("rprof diff {flag} rprof.data twice.data")).stdout;
        assert!(diff.contains(&format!("Total {}: ", &flag[2..])), "{diff}");
    }
}

#[test]
fn what_a_recording_cannot_give_is_refused() {
    let scratch = Scratch::new();
    scratch.run("rprof record -e page-faults -c 1 true");
    for (flag, cause) in [
        ("--blame", "record with --off-cpu"),
        ("--no-idle", "record with --off-cpu"),
        ("--latency", "none of its events tells the time"),
        ("--slower-than 5", "record with --time-calls"),
    ] {
        let refused = scratch.try_run(&format!("rprof report {flag}"));
        assert!(refused.code == Some(1) && refused.stderr.contains(cause), "{}", refused.stderr);
    }
}
