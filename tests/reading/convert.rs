use std::fs;

use rprof_profile::testing;
use rprof_profile::{Action, PartBoundary, Record, Scope, file};

use super::readers::{self, Shares, TOOLS};
use super::{HOSTILE, has_controls, hostile, recorded, saved};
use crate::support::{Scratch, have};

fn shares(expected: &[(&str, f64)]) -> Shares {
    expected.iter().map(|&(name, share)| (name.to_owned(), share)).collect()
}

fn files(scratch: &Scratch) -> String {
    scratch.run("echo $(ls -A)").stdout.trim_end().to_owned()
}

#[test]
fn every_reader_finds_the_same_costs() {
    if !have(&TOOLS) {
        return;
    }
    let scratch = recorded(
        "main:1 5
         main:2;+helper:7;memcpy@libc.so 10
         main:3;f:4;f:4;f:4;f:5;memcpy@libc.so 20
         main:3;f:6 15
         main:9;ping;pong;ping;pong;ping:2 25
         main:8;helper@libz.so;?@libz.so 10
         ...;f:6 10
         ~;memcpy@libc.so 5",
    );
    scratch.run("rprof convert --callgrind");
    let mut expected = shares(&[
        ("main", 85.0),
        ("f", 45.0),
        ("memcpy", 35.0),
        ("ping", 25.0),
        ("pong", 25.0),
        ("helper", 10.0),
        ("[unknown in libz.so]", 10.0),
        ("[truncated]", 10.0),
    ]);
    assert_eq!(readers::report(&scratch), expected);

    expected.extend(shares(&[("helper [libz.so]", 10.0), ("[root]", 5.0)]));
    expected.extend(shares(&[("f'2", 20.0), ("ping'2", 25.0), ("pong'2", 25.0)]));
    assert_eq!(readers::annotate(&scratch, "callgrind.out.100"), expected);

    // gprof2dot works out the costs within a cycle by itself.
    let mut found = readers::gprof2dot(&scratch, "callgrind.out.100");
    for in_cycle in ["ping'2", "pong'2"] {
        assert!(found.remove(in_cycle).unwrap() <= expected.remove(in_cycle).unwrap());
    }
    assert_eq!(found, expected);
}

#[test]
fn a_cycle_of_repeated_calls_does_not_stop_gprof2dot() {
    if !have(&TOOLS) {
        return;
    }
    let scratch = recorded("main;z;z;e;x;z 1 \n main;z;z;e;y;z 1 \n main;e 2");
    scratch.run("rprof convert --callgrind -o out");
    let mut expected = shares(&[("main", 100.0), ("e", 100.0), ("z", 50.0), ("z'2", 50.0)]);
    expected.extend(shares(&[("x", 25.0), ("y", 25.0)]));
    assert_eq!(readers::annotate(&scratch, "out"), expected);
    let found = readers::gprof2dot(&scratch, "out");
    assert!(found["main"] == 100.0 && found.values().all(|&share| share <= 100.0), "{found:?}");
}

#[test]
fn callers_and_levels_of_recursion_can_be_separate() {
    if !have(&TOOLS) {
        return;
    }
    let scratch = recorded("main;a;f;f;f;g 3 \n main;b;g 1");
    scratch.run(
        "rprof convert --callgrind --separate-recs=3 --separate-callers=1=g --dump-instr=no -o out",
    );
    let mut expected = shares(&[("main", 100.0), ("b", 25.0), ("g'b", 25.0)]);
    expected.extend(["a", "f", "f'2", "f'3", "g'f"].map(|name| (name.to_owned(), 75.0)));
    assert_eq!(readers::annotate(&scratch, "out"), expected);
    assert_eq!(readers::gprof2dot(&scratch, "out"), expected);
}

#[test]
fn the_cheapest_function_is_kept() {
    if !have(&TOOLS) {
        return;
    }
    let scratch = recorded("main;hot 100000000 \n main;cold 1");
    scratch.run("rprof convert --callgrind -o out");
    assert!(readers::gprof2dot(&scratch, "out").contains_key("cold"));
    assert!(readers::report(&scratch).contains_key("cold"));
}

#[test]
fn hostile_names_stay_names() {
    if !have(&TOOLS) {
        return;
    }
    let scratch = saved(&hostile());
    let folded = scratch.run("rprof convert --folded").stdout;
    assert_eq!(folded.lines().count(), HOSTILE.len());
    assert!(
        folded.lines().all(|line| line.matches(';').count() == 1 && line.ends_with(" 1000000"))
    );
    assert!(!has_controls(&folded));

    scratch.run("rprof convert --callgrind -o out");
    assert!(!has_controls(&fs::read_to_string(scratch.path("out")).unwrap()));
    let expected = [[12.5; HOSTILE.len()].as_slice(), &[100.0]].concat();
    for found in [readers::annotate(&scratch, "out"), readers::gprof2dot(&scratch, "out")] {
        let mut shares: Vec<f64> = found.values().copied().collect();
        shares.sort_by(f64::total_cmp);
        assert_eq!(shares, expected, "{found:?}");
    }
}

#[test]
fn threads_get_a_file_each() {
    let scratch =
        recorded("thread 7 9 a \n f 1 \n thread 7 8 b \n g 2 \n thread 7 9 renamed \n f 4");
    scratch.run("rprof convert --callgrind --separate-threads");
    assert_eq!(files(&scratch), "callgrind.out.7 callgrind.out.7-01 callgrind.out.7-02 rprof.data");
    assert_eq!(
        scratch.run("cat callgrind.out.7; grep -hE '^(thread|totals):' callgrind.out.7-*").stdout,
        "thread: 1\ntotals: 5000000 5\nthread: 2\ntotals: 2000000 2\n"
    );
    let merged = scratch.run("rprof convert --callgrind");
    assert!(merged.stderr.contains("KCachegrind will add callgrind.out.7-01"), "{}", merged.stderr);
    assert_eq!(
        scratch.try_run("rprof convert --callgrind --separate-threads=yes -o -").code,
        Some(1)
    );
}

#[test]
fn parts_that_were_dumped_are_not_counted_twice() {
    let profile = testing::profile("f 1 \n g 2");
    let scratch = saved(&profile);
    // A dump, and then the first sample once more.
    let action = Action::Dump { trigger: "dump now".to_owned() };
    let mut writer = file::Writer::new(Vec::new()).unwrap();
    writer
        .write(&Record::PartBoundary(PartBoundary { time: 0, scope: Scope::All, action }))
        .unwrap();
    writer.write(&Record::Samples(profile.samples.iter().take(1).collect())).unwrap();
    let header = file::Writer::new(Vec::new()).unwrap().into_inner().len();
    let recording = fs::read(scratch.path("rprof.data")).unwrap();
    fs::write(scratch.path("rprof.data"), [&recording, &writer.into_inner()[header..]].concat())
        .unwrap();

    let convert = |flags: &str, name: &str| {
        let facts = format!("grep -E '^(part|desc: Trigger|totals):' {name}");
        let finished =
            scratch.run(&format!("rprof convert --callgrind {flags} -o {name}; {facts}"));
        assert!(!finished.stderr.contains("warning"), "{}", finished.stderr);
        finished.stdout
    };
    assert!(convert("", "out").ends_with("totals: 4000000 4\n"));
    assert_eq!(
        convert("--part 1", "out.1"),
        "part: 1\ndesc: Trigger: dump now\ntotals: 3000000 3\n"
    );
    assert_eq!(
        convert("", "out"),
        "part: 2\ndesc: Trigger: Program termination\ntotals: 1000000 1\n"
    );
    assert!(
        scratch.run("rprof report").stdout.contains("2 parts (--part N): 1 dump now, 2 the rest")
    );
    assert!(scratch.try_run("rprof report --part 3").stderr.contains("the last is 2"));
}

#[test]
fn folded_stacks_take_the_filters() {
    let scratch = recorded("main;+a;b 1 \n thread 2 2 other \n main;c 2 \n event faults \n main 3");
    let folded = |flags| scratch.run(&format!("rprof convert --folded {flags}"));
    assert_eq!(folded("").stdout, "main;a;b 1000000\nmain;c 2000000\n");
    assert!(folded("").stderr.contains("this is cpu-clock"));
    assert_eq!(folded("--no-inline --pid 100").stdout, "main;b 1000000\n");
    assert_eq!(folded("--event faults --separate-threads").stdout, "other-2;main 3000000\n");
}

#[test]
fn the_input_is_never_overwritten() {
    let scratch = recorded("main 1");
    let before = fs::read(scratch.path("rprof.data")).unwrap();
    scratch.run("ln -s rprof.data soft; ln rprof.data hard");
    for flags in ["-o ./rprof.data", "-o soft", "-o hard", "-i - -o hard <rprof.data"] {
        let finished = scratch.try_run(&format!("rprof convert --callgrind {flags}"));
        assert!(finished.code == Some(1) && finished.stderr.contains("is the input"), "{flags}");
    }
    assert_eq!(fs::read(scratch.path("rprof.data")).unwrap(), before);
}

#[test]
fn a_failed_write_leaves_the_old_file() {
    let scratch = recorded("main 1");
    scratch.run("echo old >out");
    let finished = scratch.try_run("trap '' XFSZ; ulimit -f 0; rprof convert --callgrind -o out");
    assert!(finished.code == Some(1) && finished.stderr.contains("cannot write out"));
    assert_eq!(scratch.run("cat out").stdout, "old\n");
    assert_eq!(files(&scratch), "out rprof.data");
    assert_eq!(
        scratch.try_run("rprof convert --dot -o gone/out").stderr,
        "rprof: cannot write gone/out: No such file or directory (os error 2)\n"
    );
    assert_eq!(scratch.run("rprof convert --dot -o out; stat -c %a out").stdout, "600\n");
}

#[test]
fn a_named_pipe_is_written_to_and_not_replaced() {
    let scratch = recorded("main 1");
    let line = "mkfifo pipe; cat pipe & rprof convert --folded -o pipe; wait; test -p pipe";
    assert_eq!(scratch.run(line).stdout, "main 1000000\n");
}
