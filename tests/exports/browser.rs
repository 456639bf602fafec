//! The viewer and the flame graphs in headless browsers. This makes the recordings, and the steps
//! are in `crates/convert/web/test`. Each browser is started once, since that is slow.

use std::fs;

use rprof_profile::{Profile, RUNNING, Record, Stack, StackId, Unit, Unwinding, WAITING, testing};

use super::{CYCLE, VARIED, hostile_to_markup, web};
use crate::reading::saved;
use crate::support::Scratch;

#[test]
fn the_pages_work_in_chromium() {
    drive("chromium");
}

#[test]
fn the_pages_work_in_firefox() {
    drive("firefox-esr");
}

fn drive(browser: &str) {
    let Some(web) = web(&["node", browser]) else { return };
    let scratch = Scratch::new().on_clock();
    for (name, profile) in [
        ("varied", varied(&scratch)),
        ("layered", testing::profile(LAYERED)),
        ("hostile", hostile_to_markup()),
        ("waits", waits()),
        ("early", early_wait()),
        ("counted", testing::profile(COUNTED)),
        ("recursive", testing::profile(RECURSIVE)),
        ("wide", wide()),
        ("huge", huge()),
        ("deep", deep()),
        ("tangled", tangled()),
        ("names", names()),
        ("flat", flat()),
        ("empty", testing::profile("")),
    ] {
        fs::copy(saved(&profile).path("rprof.data"), scratch.path(name)).unwrap();
    }
    fs::write(scratch.path("cycle"), CYCLE).unwrap();
    record_times(&scratch);
    scratch.run(&format!("node '{}/test/all.js' {browser} >&2", web.display()));
}

/// Waits with their wakers, timed calls, and processes that differ only in their arguments.
fn record_times(scratch: &Scratch) {
    scratch.run("cc -O2 -g -w -pthread $W/times/holders.c -o holders");
    scratch.run("c++ -O2 -g -w $W/times/calls.cc -o calls");
    scratch.run("rprof record -o locks --off-cpu ./holders mutex");
    scratch.run("rprof record -o requests --time-calls=request ./calls request");
    let steps = "./calls forwards & ./calls recurses; wait; ./calls jumps '<img src=x>'; true";
    scratch.run(&format!("rprof record -e cpu-clock -o build sh -c \"{steps}\""));
}

/// Libraries before, between and after the project's functions, and stacks without those.
const LAYERED: &str = "
    _start@libc.so;main:3;sort@libc.so;merge@libc.so;compare:7 30
    _start@libc.so;main:3;sort@libc.so;merge@libc.so;__memcpy_avx_unaligned@libc.so 20
    _start@libc.so;main:4;+save:9;deflate@libz.so;fill@libz.so;malloc@libc.so;+bin 25
    _start@libc.so;main:4;+save:9 5
    thread 100 101 worker
    start_thread@libc.so;main:3;sort@libc.so;merge@libc.so 12
    start_thread@libc.so;collect@libgc.so;mark@libgc.so 6
    ...;merge@libc.so;compare:8 2";

/// With source files, and a second event.
fn varied(sources: &Scratch) -> Profile {
    let text: String = (1..=40).map(|line| format!("\tif (a < b) line({line});\r\n")).collect();
    fs::write(sources.path("app.c"), text).unwrap();
    let mut profile = testing::profile(&format!("{VARIED} \n event faults \n main;g 7"));
    profile.files[0] = sources.path("app.c").display().to_string();
    // The page must not quote what is not source code, whatever the profile calls it.
    fs::write(sources.path("secret"), "password").unwrap();
    profile.files[1] = sources.path("secret").display().to_string();
    profile
}

/// The thread runs from 0.5 s to 1 s, and waits from 1.5 s to 2 s.
fn waits() -> Profile {
    let text = format!("event {RUNNING}\nmain 0\nmain;work 500\nevent {WAITING}\nmain;wait 500");
    let mut profile = testing::profile(&text);
    profile.events.iter_mut().for_each(|event| event.unit = Unit::Nanoseconds);
    // Time that was measured, and not sampled, covers its length.
    profile.samples.edit(|samples| samples[1].count = 0);
    profile.run.off_cpu = true;
    profile
}

/// The wait began a second before the recording.
fn early_wait() -> Profile {
    let mut profile = waits();
    profile.samples.edit(|samples| samples[2].weight = 3_000_000_000);
    profile
}

/// `cheap` and `other` have no samples.
const COUNTED: &str = "
    main;f 10
    calls main;f 3
    calls main;cheap 1000
    calls other;cheap 200
    main;f 10
    thread 100 101 worker
    calls main;cheap 30
    main;f 10";

/// `leaf` is the chief callee of `f` only if the levels of `f` are taken together.
const RECURSIVE: &str = "main;f;other 30 \n main;f;f;leaf 20 \n main;f;f;f;leaf 20 \n main;g 30";

/// 2,000 functions, each far under a pixel, call `malloc` for a tenth of the cost. One line makes
/// all those calls.
fn wide() -> Profile {
    let calls = (0..2000).map(|n| format!("main:2;dispatch:3;small{n};malloc;inner{n} 1\n"));
    testing::profile(&(String::from_iter(calls) + "main:1;passes;big 18000"))
}

/// The same with more stacks than an SVG holds, though the added ones have no samples.
fn huge() -> Profile {
    let mut profile = wide();
    let frames = profile.frames.indices().cycle();
    let first = profile.stacks.id_count();
    let parents = (first - 1..first + 500_000).map(StackId::new);
    let stacks = parents.zip(frames).map(|(parent, frame)| Stack { parent, frame });
    profile.apply(Record::Stacks(stacks.collect())).unwrap();
    profile
}

/// `level299` is 300 rows down, on the narrower side.
fn deep() -> Profile {
    let levels = Vec::from_iter((0..310).map(|n| format!("level{n}"))).join(";");
    testing::profile(&format!("main;shallow 60 \n main;{levels} 40"))
}

/// Each of four functions calls each of four others, whose hottest line is far down.
fn tangled() -> Profile {
    let calls = (0..16).map(|n| format!("main;a{};b{}:{} {}\n", n / 4, n % 4, n * 20, 10 + n));
    let lines = (1..100).map(|line| format!("main;long:{line} {}\n", 1 + line / 99));
    testing::profile(&String::from_iter(calls.chain(lines)))
}

/// Names that differ only at their ends, and threads whose names do not differ.
fn names() -> Profile {
    let stacks = "thread 1 1 pool \n f0 4 \n f1 3 \n thread 1 2 pool \n f2 2 \n f3 1 \n rest 190";
    let mut profile = testing::profile(stacks);
    let class =
        "company::product::detail::Engine<std::map<std::__cxx11::basic_string<char>, int> >";
    for (function, method) in profile.functions.iter_mut().zip(["parse", "plan", "execute"]) {
        function.symbol = Some(format!("{class}::{method}"));
    }
    (profile.functions[3].symbol, profile.functions[3].address) = (None, Some(0x12ab30));
    profile.libraries[0].path = "/lib/a-program-with-a-long-name".to_owned();
    profile.run.command = vec!["a-long-argument".to_owned(); 20];
    profile
}

/// Without stacks, and without samples of the first event.
fn flat() -> Profile {
    let mut profile = testing::profile("event cycles \n event faults \n f 3");
    profile.run.unwinding = Unwinding::None;
    profile
}
