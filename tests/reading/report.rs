use super::{has_controls, hostile, recorded, saved};

const STACKS: &str = "
    thread 1 1 server
    main:2;parse:10;+_ZN2ns4peekEii:20 3
    main:3;send:30;memcpy:40@libc.so 1
    thread 1 2 worker
    run:50;memcpy:40@libc.so 6";

/// The lines after the header, with single spaces.
fn body(flags: &str) -> Vec<String> {
    let text = recorded(STACKS).run(&format!("rprof report {flags}")).stdout;
    let lines = text.lines().skip_while(|line| !line.is_empty()).filter(|line| !line.is_empty());
    lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn sorts_by_each_key() {
    assert_eq!(
        body("--stdio --sort comm -n"),
        ["Self Samples Name", "60.0% 6 worker", "40.0% 4 server"]
    );
    assert_eq!(body("-s pid,tid")[1..], ["60.0% 1:server 2:worker", "40.0% 1:server 1:server"]);
    assert_eq!(body("-s dso")[1..], ["70.0% 70.0% libc.so", "30.0% 100.0% app"]);
    assert_eq!(body("-s dso --children")[1..], ["30.0% 100.0% app", "70.0% 70.0% libc.so"]);
    assert_eq!(
        body("-s symbol --no-children")[1..3],
        ["70.0% memcpy", "30.0% ns::peek(int, int) (inlined)"]
    );
    assert_eq!(
        body("-s srcline --no-inline")[1..3],
        ["70.0% 70.0% src/libc.so.c:40", "30.0% 30.0% src/app.c:10"]
    );
}

#[test]
fn takes_the_call_graph_forms_of_perf() {
    let tree = |flags| body(&format!("-s pid {flags}")).into_iter().skip(4).collect::<Vec<_>>();
    assert_eq!(tree("-g none"), [""; 0]);
    assert_eq!(tree("-g graph,50,caller"), ["- 60.0% run", "60.0% 60.0% memcpy"]);
    assert_eq!(tree("-g callee,50"), ["70.0% 70.0% memcpy", "- 60.0% run"]);
    assert_eq!(tree("-g --no-children --percent-limit 50"), tree("-g graph,0.5,1,callee"));
    assert_eq!(
        tree("-g fractal,50,callee,function,count"),
        ["70.0% 7 70.0% 7 memcpy", "- - 85.7% 6 run"]
    );
    assert_eq!(
        tree("-g folded,30"),
        ["60.0% run;memcpy", "30.0% main;parse;ns::peek(int, int) (inlined)"]
    );
    assert_eq!(tree("-g flat,50,callee"), ["60.0% memcpy", "run"]);
    assert!(
        recorded(STACKS).try_run("rprof report -g sideways").stderr.contains("`sideways` is not")
    );
}

#[test]
fn takes_the_filters_of_perf() {
    let scratch = recorded(STACKS);
    for (flags, kept) in [
        ("--tid 2,9", "60.0%"),
        ("--pid 1 --comms 'work*'", "60.0%"),
        ("--dsos libc.so", "70.0%"),
        ("--symbols 'ns::peek(int, int),send'", "40.0%"),
        ("-S ns::peek", "30.0%"),
        ("-S peek", "30.0%"),
        ("--time 0.5,1.5", "10.0%"),
        ("--time 50%/2", "60.0%"),
    ] {
        let text = scratch.run(&format!("rprof report {flags}")).stdout;
        assert!(text.contains(&format!("The filter keeps {kept}")), "{flags}: {text}");
    }
}

#[test]
fn a_filter_that_matches_nothing_says_so() {
    let scratch = recorded(STACKS);
    for (flags, reason) in [
        ("-S nope", ": no function is called `nope`"),
        ("--time 9,", ": the recording ends after 3.000 s, and began at 0.000 on CLOCK_MONOTONIC"),
        ("--tid 2 -S parse", ""),
    ] {
        let finished = scratch.try_run(&format!("rprof report {flags}"));
        assert_eq!((finished.code, finished.stdout.as_str()), (Some(1), ""));
        assert_eq!(finished.stderr, format!("rprof: no sample matches the filter{reason}\n"));
    }
    let partly = scratch.run("rprof report --pid 1,5");
    assert_eq!(partly.stderr, "rprof: warning: no process has the id 5\n");
}

#[test]
fn knows_a_recording_by_its_content() {
    let scratch = recorded(STACKS);
    let expected = scratch.run("rprof report").stdout;
    scratch.run("mv rprof.data x.perf; echo text >notes; : >empty");
    for line in ["rprof report x.perf", "rprof report -i x.perf", "cat x.perf | rprof report -"] {
        assert_eq!(scratch.run(line).stdout, expected);
    }
    for (file, message) in [
        ("", "there is no rprof.data here"),
        ("notes", "cannot read notes: it is not an rprof recording"),
        ("empty", "cannot read empty: it is empty"),
        ("gone", "cannot open gone: No such file"),
        ("x.perf --debug-dir gone", "gone is not a directory"),
    ] {
        let finished = scratch.try_run(&format!("rprof report {file}"));
        assert!(
            finished.code == Some(1) && finished.stderr.contains(message),
            "{}",
            finished.stderr
        );
    }
}

#[test]
fn a_file_may_stand_where_an_optional_word_does() {
    let scratch = recorded(STACKS);
    let commands = ["report -g", "annotate"];
    let expected = commands.map(|command| scratch.run(&format!("rprof {command}")).stdout);
    scratch.run("mv rprof.data x.data");
    assert_eq!(commands.map(|it| scratch.run(&format!("rprof {it} x.data")).stdout), expected);
}

#[test]
fn a_view_of_one_event_takes_the_first_with_samples() {
    let scratch = recorded("event rare \n event faults \n f:1 1 \n event misses \n f:77 1");
    assert_eq!(scratch.run("rprof convert --folded").stdout, "f 1000000\n");
    let listing = scratch.run("rprof annotate --source").stdout;
    assert!(listing.contains("100.0% of faults") && !listing.contains("77"), "{listing}");
    let diff = scratch.run("rprof diff rprof.data rprof.data").stdout;
    assert!(diff.contains("Total faults"), "{diff}");
    assert!(scratch.try_run("rprof annotate -e rare").stderr.contains("there are none of rare"));
}

#[test]
fn a_damaged_file_is_shown_with_a_warning() {
    let finished = recorded(STACKS).run("truncate -s -3 rprof.data; rprof report");
    assert!(finished.stderr.contains("is damaged"));
    assert!(finished.stdout.contains("unfinished") && finished.stdout.contains("memcpy"));
}

#[test]
fn hostile_names_never_reach_the_terminal() {
    let scratch = saved(&hostile());
    for flags in ["", "-g flat", "-s comm,pid,tid,dso,sym,srcline --full-names"] {
        let text = scratch.run(&format!("rprof report {flags}")).stdout;
        assert!(!has_controls(&text) && !text.contains("\nfn="), "{text}");
        assert!(text.contains(r"\u{1b}[2J") && text.contains("größe 名前"), "{text}");
    }
}

#[test]
fn costs_and_names_can_be_spelled_otherwise() {
    let row = "3.0 ms 3.0 ms ns::peek(…) (inlined)";
    assert_eq!(body("-s sym --cost absolute --short-names")[2], row);
    assert_eq!(body("-s pid -g graph,25 --cost parent")[6..8], ["- 40.0% └ main", "- 75.0% parse"]);
    assert_eq!(body("-s sym --project=/src --no-inline")[2], "30.0% 30.0% parse");
    assert_eq!(body("-s sym --project=/elsewhere")[1..], ["100.0% 100.0% [outside the project]"]);
}

#[test]
fn json_has_every_row_and_the_tree() {
    let text = recorded(STACKS).run("rprof report --json -s tid,sym -g graph,50").stdout;
    let report: serde_json::Value = serde_json::from_str(&text).unwrap();
    let first = serde_json::json!({
        "tid": 2, "function": "memcpy", "inlined": false, "calls": null, "cycle": null,
        "self": [6_000_000], "total": [6_000_000], "self_samples": [6], "total_samples": [6],
    });
    assert_eq!((&report["rows"][0], report["rows"].as_array().unwrap().len()), (&first, 7));
    assert_eq!(report["events"][0]["total"], 10_000_000);
    assert_eq!(
        (&report["tree"][1]["parent"], &report["tree"][1]["function"]),
        (&0.into(), &"memcpy".into())
    );
    assert!(!has_controls(&saved(&hostile()).run("rprof report --json").stdout));
}
