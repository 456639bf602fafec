//! A program waits at `CALLGRIND_DUMP_STATS` until its dump is written.

use nix::sys::signal::Signal;

use super::*;
use crate::support::wait_until;

/// A directory with `./reader`, and the words that make an ordinary user run a command.
fn reader(flags: &str) -> Option<(Scratch, &'static str)> {
    let scratch = have(&["gcc", "valgrind"]).then(Scratch::new)?;
    scratch.run(&format!("gcc -O2 -pthread {flags} -o reader $W/controls/reads_dumps.c"));
    scratch.as_ordinary_user().map(|user| (scratch, user))
}

#[test]
fn the_file_is_there_when_the_macro_returns() {
    for flags in ["", "-DCROWDED"] {
        let Some((scratch, user)) = reader(flags) else { return };
        for tool in [CALLGRIND, RPROF, &format!("{user} ./{RPROF}")] {
            let said = scratch.run(&format!("yes main | head -30 | {tool} ./reader")).stdout;
            assert_eq!(said.matches("found").count(), 30, "{tool} {flags}: {said}");
            // The copies under the program's pid are gone.
            assert_eq!(take_parts(&scratch, 0).len(), 31);
        }
    }
}

#[test]
fn every_thread_waits_and_a_child_stops_nobody_for_good() {
    for (flags, in_thread) in [("", Some("found")), ("-DCROWDED", None)] {
        let Some((scratch, user)) = reader(flags) else { return };
        let mut running = scratch.start(&format!("{user} ./{RPROF} ./reader"));
        let mut answer = |word: &str| {
            assert_eq!(running.read_line(), "waiting");
            // By its answer, rprof has heard of every thread.
            scratch.run("rprof control status");
            running.write_line(word);
            (word == "main").then(|| running.read_line())
        };
        answer("thread");
        let said = answer("main").unwrap();
        assert!(in_thread.is_none_or(|it| it == said), "{said}");
        answer("child");
        answer("child");
        let said = answer("main").unwrap();
        assert!(in_thread.is_none_or(|it| it == said), "{said}");
        assert_eq!(running.finish().code, Some(0));
    }
}

#[test]
fn a_program_that_waits_for_its_dump_outlives_its_recorder() {
    for flags in ["", "-DCROWDED"] {
        for signal in [Signal::SIGKILL, Signal::SIGTERM] {
            let Some((scratch, user)) = reader(flags) else { return };
            let record = "./rprof record -q --client-requests env --ignore-signal=TERM ./reader";
            let mut running = scratch.start(&format!("{user} {record}"));
            assert_eq!(running.read_line(), "waiting");
            let list = scratch.run("rprof control list").stdout;
            let pid = list.lines().nth(1).unwrap().split_whitespace().next().unwrap();
            stall(&running);
            running.write_line("main main main");
            wait_until("the program is held", || is_stopped(pid.parse().unwrap()));
            running.signal(signal);
            running.signal(Signal::SIGCONT);
            assert_eq!(running.finish().stdout.matches("waiting").count(), 3);
        }
    }
}

#[test]
fn qt_test_measures_its_benchmarks() {
    let Some(scratch) = &have(&["g++", "qmake", "valgrind"]).then(Scratch::new) else { return };
    let Some(user) = scratch.as_ordinary_user() else { return };
    scratch.run(
        "ask() { qmake -qt=5 -query QT_$1; }; headers=$(ask INSTALL_HEADERS); \
         source=$W/controls/qt_benchmark.cc; $(ask HOST_BINS)/moc $source -o qt_benchmark.moc && \
         g++ -fPIC -I. -I$headers -I$headers/QtTest $source -lQt5Test -lQt5Core -o benchmarks && \
         mkdir bin && ln -s ../rprof bin/valgrind",
    );
    let said =
        scratch.run(&format!("PATH=$PWD/bin:$PATH {user} ./benchmarks -callgrind -csv")).stdout;
    let nanoseconds = |name: &str| {
        let row = said.lines().find(|line| line.starts_with(&format!("\"{name}\"")));
        row.expect(&said).split(',').nth(3).unwrap().parse::<f64>().unwrap()
    };
    assert!(nanoseconds("brief") > 0.0 && nanoseconds("lengthy") > nanoseconds("brief"), "{said}");
    assert!((1e8..2e9).contains(&nanoseconds("lengthy")), "{said}");
    assert_eq!(files(scratch).len(), 0);
}
