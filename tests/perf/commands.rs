//! `stat` and `script`, against perf's and in the tools that are made for those.

use std::fs;

use nix::sys::signal::Signal;

use super::with_counts;
use crate::support::{Scratch, have, have_root, wait_until};

/// The text with each number, and each run of spaces, reduced to one character.
fn shape(text: &str) -> String {
    let word = |word: &str| {
        let mut letters: Vec<char> =
            word.chars().map(|it| if it.is_numeric() { '0' } else { it }).collect();
        letters.dedup_by(|a, b| a == b && *a == '0');
        String::from_iter(letters).replace("K/sec", "/sec").replace("M/sec", "/sec")
    };
    let line = |line: &str| Vec::from_iter(line.split_whitespace().map(word)).join(" ");
    Vec::from_iter(text.trim().lines().map(line)).join("\n")
}

#[test]
fn stat_is_laid_out_like_perfs() {
    if !have(&["perf"]) || !have_root() {
        return;
    }
    let scratch = Scratch::new();
    for flags in ["", "-x,", "-x, -r 2", "-j", "-x, -I 100000"] {
        let printed = |program| {
            let line = format!("LC_ALL=C {program} stat {flags} -e task-clock,faults true");
            shape(&scratch.run(&line).stderr)
        };
        // perf prints no interval if the command has ended before it first looks.
        let mut perfs = String::new();
        wait_until("perf prints its counts", || {
            perfs = printed("perf");
            !perfs.is_empty()
        });
        assert_eq!(printed("rprof"), perfs, "{flags}");
    }
}

#[test]
fn stat_counts_children_and_gives_the_commands_status() {
    let scratch = with_counts();
    let counts = scratch
        .counts("rprof stat -r 2 -e faults:u,task-clock,user_time sh -c './counts; ./counts'");
    assert!((2000..2600).contains(&counts["faults:u"].parse().unwrap()), "{counts:?}");
    assert!(counts["task-clock"].parse::<f64>().unwrap() > 190.0);
    assert!(counts["user_time"].parse::<u64>().unwrap() > 0);

    let finished = scratch.try_run("rprof stat -d --json -o counted sh -c 'echo out; exit 3'");
    assert_eq!((finished.code, &*finished.stdout, &*finished.stderr), (Some(3), "out\n", ""));
    let written = fs::read_to_string(scratch.path("counted")).unwrap();
    let rows = written.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    assert_eq!(rows.filter(|row| row["event"].is_string()).count(), 12);
    assert_eq!(scratch.try_run("rprof stat -o counted ./missing").code, Some(1));
    assert_eq!(fs::read_to_string(scratch.path("counted")).unwrap(), written);
}

#[test]
fn stat_follows_a_running_process_in_intervals_until_it_is_stopped() {
    let scratch = with_counts();
    let mut shell = scratch.start("sh -c 'echo ready; read x; ./counts; echo done; read x'");
    assert_eq!(shell.read_line(), "ready");
    let stat =
        scratch.start(&format!("rprof stat -I 20 -x, -o out -e faults:u -p {}", shell.pid()));
    let written = || fs::read_to_string(scratch.path("out")).unwrap_or_default();
    wait_until("it is counting", || !written().is_empty());
    shell.write_line("go");
    assert_eq!(shell.read_line(), "done");
    stat.signal(Signal::SIGINT);
    assert_eq!(stat.finish().code, Some(0));
    let written = written();
    let counts = written.lines().filter_map(|line| line.split(',').nth(1)?.parse::<u64>().ok());
    assert!((1000..1400).contains(&counts.sum::<u64>()), "{written}");
}

#[test]
fn script_prints_what_perfs_does() {
    if !have(&["perf"]) {
        return;
    }
    let scratch = with_counts();
    let printed =
        |program, flags| scratch.run(&format!("{program} script -i perf.data {flags}")).stdout;
    // Newer versions of perf make the columns of ids wider.
    let words = |text: String| Vec::from_iter(text.split_whitespace().map(String::from));
    scratch.run("perf record -o perf.data -N -e cpu-clock:u,faults:u -F 500 ./counts");
    for fields in ["-F comm,tid,time,period,event", "-F pid,tid", "--ns -F time,pid"] {
        assert_eq!(words(printed("rprof", fields)), words(printed("perf", fields)), "{fields}");
    }
    scratch.run("perf record -o perf.data -N -e faults:u -c 100 --call-graph dwarf --user-callchains ./counts");
    let sample = |program| {
        let text = printed(program, "--no-inline -F comm,event,ip,sym,dso");
        let sample = text.split("\n\n").find(|sample| sample.contains("in_faults")).unwrap();
        // perf gives offsets in the file, and rprof the addresses that `nm` knows.
        let line = |line: &str| {
            line.get(17..).filter(|_| line.starts_with('\t')).unwrap_or(line).to_owned()
        };
        Vec::from_iter(sample.lines().take(2).map(line))
    };
    assert_eq!(sample("rprof"), sample("perf"));
}

#[test]
fn the_commands_of_cargo_flamegraph_work_beside_an_older_recording() {
    let scratch = with_counts();
    scratch.run("rprof --help && rprof record true && touch -d '1 minute ago' rprof.data");
    scratch.run("rprof record -F 997 --call-graph dwarf,64000 -g -o perf.data ./counts");
    let script = scratch.run("rprof script --force").stdout;
    let sample = script
        .split("\n\n")
        .find(|sample| sample.contains(" cpu_ms (inlined)\n") || sample.contains(" in_work ("));
    let lines = Vec::from_iter(sample.unwrap().lines());
    assert!(lines[0].starts_with("counts ") && lines[0].ends_with(": "), "{}", lines[0]);
    assert!(
        lines.last().unwrap().ends_with(&format!(" _start ({})", scratch.path("counts").display()))
    );
    assert!(!scratch.run("rprof script -f --no-inline").stdout.contains("(inlined)"));
    assert!(scratch.try_run("rprof script -F comm,iregs").stderr.contains("there is no field"));
}

#[test]
fn script_keeps_a_threads_name_from_the_terminal() {
    let scratch = with_counts();
    scratch.run(r#"name=$(printf 'a\033[31m\nb'); cp counts "$name"; rprof record "./$name""#);
    let script = scratch.run("rprof script").stdout;
    assert!(script.contains(r"a\u{1b}[31m\nb ") && !script.contains('\x1b'));
}
