//! One awkward program through many toolchains, assembly, and plugins.

use crate::support::{Scratch, have};

const CALLS: &[&str] = &[
    "main > tiny_calls > tiny_middle > tiny_leaf",
    "main > plt_calls",
    "main > vdso_calls",
    "main > system_calls > syscall",
    "main > realigning_calls > realigned",
    "main > sorting ~ compare",
    "main > raising ~ handler > in_handler",
    "thread_main > in_thread",
    "main > last_call > never_returns",
];

fn check_calls(tools: &[&str], compiler: &str) {
    if !have(tools) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(&format!("{compiler} -fno-builtin -pthread $W/stacks/calls.c -o calls"));
    scratch.run("rprof record -F 4000 ./calls");
    let recording = scratch.recording();
    recording.assert_callers(CALLS);
    recording.assert_whole(99, &recording.0.samples);
    let whole = recording.samples_in("main").filter(|sample| recording.is_whole(sample));
    for names in whole.map(|sample| recording.names(sample.stack)) {
        assert_eq!(names[0], "_start", "{names:?}");
        // Whatever is below main is below one of its callees, or is the loader binding one.
        let callee = names.iter().skip_while(|name| **name != "main").nth(1);
        assert!(
            callee.is_none_or(|it| !it.contains("strlen") && !it.contains("clock_gettime")),
            "{names:?}"
        );
    }
}

macro_rules! toolchains {
    ($($name:ident: $tools:expr, $compiler:expr;)*) => {
        $(#[test] fn $name() { check_calls(&$tools, $compiler) })*
    };
}

toolchains! {
    gcc_and_bfd: ["gcc"], "gcc -O2";
    unoptimised_without_pie: ["gcc"], "gcc -O0 -no-pie -fno-pie";
    clang_and_lld: ["clang", "ld.lld"], "clang -O2 -fuse-ld=lld";
    mold: ["gcc", "mold"], "gcc -O2 -fcf-protection -fuse-ld=mold";
    static_glibc: ["gcc"], "gcc -O2 -static";
    static_musl: ["musl-gcc"], "musl-gcc -O2 -static";
    shared_musl: ["musl-gcc"], "musl-gcc -O2";
    no_eh_frame_hdr: ["gcc"], "gcc -O2 -Wl,--no-eh-frame-hdr";
    debug_frame_alone: ["gcc"], "gcc -O2 -g -gz -fno-asynchronous-unwind-tables";
    frame_pointers_alone: ["gcc"], "gcc -O2 -fno-asynchronous-unwind-tables -fno-omit-frame-pointer";
    i386: ["gcc", "/usr/lib32/crt1.o"], "gcc -O2 -m32";
    static_i386: ["gcc", "/usr/lib32/crt1.o"], "gcc -O2 -m32 -static";
}

#[test]
fn assembly_with_missing_or_wrong_cfi() {
    let scratch = Scratch::new();
    scratch.run("cc -O2 -fno-omit-frame-pointer $W/stacks/assembly.c -o assembly");
    scratch.run("rprof record -F 4000 ./assembly");
    let recording = scratch.recording();
    recording.assert_callers(&[
        "main > calls_bare > bare > called_back",
        "main > calls_misdescribed > misdescribed",
        "main > calls_frameless > frameless",
    ]);
    recording.assert_whole(99, &recording.0.samples);
}

#[test]
fn assembly_of_openssl() {
    if !have(&["openssl"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run("rprof record openssl speed -seconds 1 -bytes 4096 sha256 rsa2048");
    let recording = scratch.recording();
    recording.assert_whole(99, &recording.0.samples);
}

#[test]
fn plugins_that_take_turns_at_one_address() {
    let scratch = Scratch::new();
    for (name, frame) in [("first", 200), ("second", 900)] {
        scratch.run(&format!(
            "cc -O2 -shared -fPIC -DNAME={name} -DFRAME={frame} $W/stacks/plugin.c -o {name}.so"
        ));
    }
    scratch.run("cc -O2 $W/stacks/plugins.c -ldl -o plugins");
    assert!(scratch.run("rprof record -F 4000 ./plugins").stdout.contains("same"));
    let recording = scratch.recording();
    recording.assert_callers(&[
        "main > run_first ~ first",
        "main > run_second ~ second",
        "main > loading",
    ]);
    recording.assert_whole(99, &recording.0.samples);
}

#[test]
fn the_other_modes_claim_no_more_than_they_know() {
    let scratch = Scratch::new();
    scratch.run("cc -O0 -fno-builtin -pthread $W/stacks/calls.c -o calls");
    let record = |mode: &str| {
        scratch.run(&format!("rprof record --call-graph {mode} ./calls"));
        scratch.recording()
    };

    let dwarf = record("dwarf,16384");
    dwarf.assert_callers(CALLS);
    assert_eq!(dwarf.0.run.stack_copy, 16384);

    let chains = record("fp");
    let called = |sample| chains.names(sample).ends_with(&["main", "last_call", "never_returns"]);
    assert!(chains.0.samples.iter().any(|sample| called(sample.stack)));

    let flat = record("none");
    assert!(flat.has("never_returns"));
    assert!(flat.0.samples.iter().all(|sample| flat.0.stacks.frames(sample.stack).count() == 1));
    for recording in [chains, flat] {
        assert!(!recording.0.samples.iter().any(|sample| recording.is_whole(&sample)));
    }
}
