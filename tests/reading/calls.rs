//! Frames that only the calls prove: functions that left by a tail call, and folded twins.

use std::collections::BTreeSet;
use std::fs;

use rprof_profile::FrameKind;

use super::readers;
use crate::support::{Scratch, have};

/// What `tail_calls.c` does, as far as its code proves it. A star marks a restored frame.
const TAIL_CALLS: [&str; 15] = [
    "forward*;work",
    "first*;second*;work",
    "choose*;left*;work",
    "choose*;aside*;other_work",
    "either*;work",
    "dispatch*;work",
    "maybe_dispatch*;work",
    "ping*;work",
    "call_hook;work",
    "with_cold_piece",
    "with_signal;handle",
    "far_forward*;far_work",
    "far_dispatch*;far_work",
    "implementation",
    "leave_library*;far_forward*;far_work",
];

fn build(compiler: &str) -> Scratch {
    let scratch = Scratch::new();
    let library = format!("{compiler} -O2 -fPIC -shared $W/calls/forwarders.c");
    scratch.run(&format!(
        "{library} -o libwork.so && {library} -DFORWARD -o libforward.so -L. -lwork \
         && {compiler} -O2 $W/calls/tail_calls.c -o program -L. -lforward -lwork -Wl,-rpath,$PWD"
    ));
    scratch
}

/// The stacks below `main` that have 2% or more, in the test's own binaries.
fn stacks(scratch: &Scratch, input: &str) -> BTreeSet<String> {
    let json = scratch.run(&format!("rprof report --json --no-inline -g graph,2 {input}")).stdout;
    let report: serde_json::Value = serde_json::from_str(&json).unwrap();
    let directory = scratch.path("");
    let is_ours = |function: &serde_json::Value| {
        let mut rows = report["rows"].as_array().unwrap().iter();
        let library = rows.find(|row| row["function"] == *function).unwrap()["library"].as_str();
        library.is_some_and(|path| std::path::Path::new(path).starts_with(&directory))
    };
    let mut paths: Vec<String> = Vec::new();
    for entry in report["tree"].as_array().unwrap() {
        let mut path =
            entry["parent"].as_u64().map_or(String::new(), |it| paths[it as usize].clone());
        // In a short run, one sample in this stub can be 2%.
        if is_ours(&entry["function"]) && entry["function"] != "clock@plt" {
            let name = entry["function"].as_str().unwrap().replace("()", "");
            path += &format!(";{name}{}", if entry["tail_call"] == true { "*" } else { "" });
        }
        paths.push(path);
    }
    let is_end = |path: &&String| paths.iter().all(|it| !it.starts_with(&format!("{path};")));
    let ends = paths.iter().filter(is_end);
    ends.filter_map(|path| Some(path.split_once("main;")?.1.to_owned())).collect()
}

fn set<const N: usize>(stacks: [&str; N]) -> BTreeSet<String> {
    stacks.map(str::to_owned).into()
}

#[test]
fn tail_calls_are_restored_as_far_as_they_are_proved() {
    for (tools, compiler) in [
        (&["gcc"][..], "gcc"),
        (&["gcc"], "gcc -g -fcf-protection -Wl,-z,ibtplt,-z,now"),
        (&["gcc"], "gcc -mindirect-branch=thunk -fcf-protection=none"),
        (&["clang", "ld.lld"], "clang -g -fuse-ld=lld -fno-plt"),
        (&["clang", "mold"], "clang -fuse-ld=mold -fno-omit-frame-pointer"),
    ] {
        if have(tools) {
            let scratch = build(compiler);
            // The recording has to do without the binaries.
            scratch.run("rprof record -q ./program && rm program lib*.so");
            assert_eq!(stacks(&scratch, ""), set(TAIL_CALLS), "{compiler}");
        }
    }
}

#[test]
fn a_stripped_program_has_the_same_tail_calls() {
    if !have(&["gcc", "strip"]) {
        return;
    }
    let scratch = build("gcc -g -Wl,--build-id");
    scratch.run("mkdir debug && cp program debug && strip program && rprof record -q ./program");
    let profile = scratch.recording().0;
    let symbols = scratch.run("nm debug/program").stdout;
    let mut restored = BTreeSet::new();
    for (id, frame) in profile.frames.iter_enumerated() {
        if frame.kind.is_tail_call() && profile.libraries[frame.library].name() == "program" {
            let function = profile.locations_of(id).last().unwrap().function;
            let start = format!("{:016x}", profile.functions[function].address.unwrap());
            let symbol = symbols.lines().find(|line| line.starts_with(&start)).unwrap();
            restored.insert(symbol.rsplit(' ').next().unwrap());
        }
    }
    let starred =
        TAIL_CALLS.iter().flat_map(|it| it.split(';')).filter_map(|it| it.strip_suffix('*'));
    assert_eq!(restored, starred.filter(|name| !name.starts_with("far_")).collect());
    assert_eq!(stacks(&scratch, "--debug-dir debug"), set(TAIL_CALLS));
}

#[test]
fn every_output_has_the_tail_calls() {
    if !have(&["gcc"]) || !have(&readers::TOOLS) {
        return;
    }
    let scratch = build("gcc -g -Wl,--build-id");
    scratch.run("rprof record -q ./program && rprof merge -o merged rprof.data rprof.data");
    assert_eq!(stacks(&scratch, "merged"), set(TAIL_CALLS));
    assert!(scratch.run("rprof report --stdio -g").stdout.contains("second (tail call)"));
    assert!(scratch.run("rprof convert --folded").stdout.contains(";main;first;second;work "));

    let profile = scratch.recording().0;
    let lines = |name: &str| -> Vec<_> {
        let restored = profile.frames.iter_enumerated().filter(|(_, it)| it.kind.is_tail_call());
        let lines = restored.filter_map(|(id, frame)| {
            let location = profile.locations_of(id).next()?;
            let symbol = profile.functions[location.function].symbol.as_deref();
            (symbol == Some(name)).then_some((frame.kind, location.line))
        });
        lines.collect()
    };
    let source = fs::read_to_string(crate::support::workload("calls/tail_calls.c")).unwrap();
    let line = source.lines().position(|line| line.contains("void first(")).unwrap() as u32 + 1;
    assert_eq!(lines("first"), [(FrameKind::TailCall, line)]);
    assert_eq!(lines("either"), [(FrameKind::UnplacedTailCall, 0)]);

    scratch.run("rprof --tool=callgrind --callgrind-out-file=dump ./program");
    let shares = readers::annotate(&scratch, "dump");
    // They have one and two of fifteen equal parts.
    assert!(shares["second"] > 2.0 && shares["far_forward"] > 4.0, "{shares:?}");
}

#[test]
fn perf_data_has_the_tail_calls() {
    if !have(&["gcc", "perf"]) {
        return;
    }
    let scratch = build("gcc");
    scratch.run("perf record -o perf.data -N -e cpu-clock:u -F 999 --call-graph dwarf ./program");
    assert_eq!(stacks(&scratch, "perf.data"), set(TAIL_CALLS));
}

#[test]
fn rust_calls_other_crates_through_the_global_offset_table() {
    if !have(&["rustc"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run("rustc -O --edition 2021 --crate-type rlib $W/calls/forwarders.rs");
    for level in [0, 3] {
        scratch.run(&format!(
            "rustc -C opt-level={level} --edition 2021 --extern forwarders=libforwarders.rlib \
             $W/calls/calls.rs && rprof record -q ./calls"
        ));
        let stacks = stacks(&scratch, "").into_iter();
        let stacks =
            stacks.map(|it| it.rsplit("main;").next().unwrap().replace("forwarders::", ""));
        let expected = ["forward*;work", "forward_in_loop*;work", "[shared] castor | pollux"];
        assert_eq!(BTreeSet::from_iter(stacks), set(expected), "opt-level={level}");
    }
}

#[test]
fn folded_functions_are_told_apart_or_shown_as_shared() {
    let folding = "-ffunction-sections -Wl,--icf=all";
    for (tools, compiler) in [
        (&["g++"][..], "g++ -DLINKAGE=static".to_owned()),
        (&["g++", "ld.gold"], format!("g++ -fuse-ld=gold {folding}")),
        (&["clang++", "ld.lld"], format!("clang++ -fuse-ld=lld {folding}")),
        (&["clang++", "mold"], format!("clang++ -fuse-ld=mold {folding}")),
    ] {
        const SHARED: &str = "[shared] castor | pollux";
        for (debug, [castor, pollux]) in
            [("", [SHARED; 2]), ("-gdwarf-4", ["castor", "pollux"]), ("-g", ["castor", "pollux"])]
        {
            if !have(tools) {
                continue;
            }
            let scratch = Scratch::new();
            scratch.run(&format!(
                "{compiler} {debug} -O2 -Wl,--build-id $W/calls/twins.cc -o program \
                 && rprof record -q ./program && rprof merge -o merged rprof.data rprof.data"
            ));
            let expected = set([
                &format!("call_castor;{castor}"),
                &format!("call_pollux;{pollux}"),
                &format!("jump_to_pollux*;{pollux}"),
                "Widget::Widget",
                "real",
            ]);
            assert_eq!(stacks(&scratch, "merged"), expected, "{compiler} {debug}");
            assert!(stacks(&scratch, "-S pollux").contains(&format!("call_pollux;{pollux}")));
        }
    }
}

#[test]
fn the_name_that_a_call_was_linked_to_tells_twins_apart() {
    if !have(&["clang++", "ld.lld"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(
        "clang++ -O2 -fPIC -shared -ffunction-sections -fuse-ld=lld -Wl,--icf=all $W/calls/twins.cc \
         -o libtwins.so && clang++ -o program -L. -ltwins -Wl,-rpath,$PWD && rprof record -q ./program",
    );
    let stacks = stacks(&scratch, "");
    let expected = set(["call_castor;castor", "call_pollux;pollux", "jump_to_pollux*;pollux"]);
    assert!(stacks.is_superset(&expected), "{stacks:?}");
}

#[test]
fn a_dump_tells_apart_generated_code_that_shares_an_address() {
    if !have(&["gcc"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run("gcc -O2 $W/names/jit.c -o program");
    scratch.run("rprof --tool=callgrind --callgrind-out-file=dump ./program dump");
    let folded = scratch.run("rprof convert --folded dump").stdout;
    assert!(folded.contains("run_first;first") && folded.contains("run_second;second"), "{folded}");
    assert!(!folded.contains("run_second;first"), "{folded}");
}
