//! Names without DWARF: symbol tables, bare call frame information, the vDSO and the kernel.

use rprof_profile::NameQuality;

use super::recording::Recording;
use crate::support::{Scratch, have, have_root, skip};

pub const BUILD_LIBRARY: &str = "gcc -O2 -fno-toplevel-reorder -fPIC -shared $W/names/library.c -o libwork.so \
    && gcc -O2 $W/names/host.c -o program -L. -lwork -Wl,-rpath,$PWD";

fn check(afterwards: &str, quality: NameQuality, unexported: &str) {
    let recording = Recording::of(&format!("{BUILD_LIBRARY} && {afterwards}"));
    recording.assert_calls("main;work;exported");
    recording.assert_calls(&format!("main;work;{unexported}"));
    assert_eq!(recording.library("libwork").names, quality);
}

table! { check:
    symbol_table ["gcc"] "true", NameQuality::Symbols, "unexported";
    dynamic_symbols_alone ["gcc"] "strip libwork.so", NameQuality::Exports, "[stripped]";
    no_section_headers ["gcc", "llvm-objcopy"] "llvm-objcopy --strip-sections libwork.so", NameQuality::Exports, "[stripped]";
    mini_debug_info ["gcc", "xz"]
        "objcopy --only-keep-debug libwork.so mini && objcopy -S -K unexported mini && xz mini \
         && objcopy -S --add-section .gnu_debugdata=mini.xz libwork.so",
        NameQuality::Symbols, "unexported";
}

#[test]
fn a_stripped_function_is_known_by_its_start() {
    if !have(&["gcc"]) {
        return;
    }
    let scratch = Scratch::new();
    let symbol = scratch.run(&format!("{BUILD_LIBRARY} && nm libwork.so | grep unexported")).stdout;
    scratch.run("strip libwork.so && rprof record ./program");
    let recording = Recording::load(&scratch);
    let called_by_work = |calls: &[&rprof_profile::Location]| {
        let callee = &recording.0.functions[calls[1].function];
        (recording.name(calls[0]) == "work" && callee.symbol.is_none()).then_some(callee.address)
    };
    let stacks = recording.stacks();
    let mut starts: Vec<_> =
        stacks.iter().flat_map(|it| it.windows(2)).filter_map(called_by_work).collect();
    starts.dedup();
    assert_eq!(starts, [u64::from_str_radix(&symbol[..16], 16).ok()]);
}

#[test]
fn the_c_library_and_the_vdso_have_their_public_names() {
    if !have(&["gcc"]) {
        return;
    }
    let recording = Recording::of("gcc -O2 $W/names/system.c -o program");
    for calls in ["main;malloc", "main;free", "main;clock_gettime"] {
        recording.assert_calls(calls);
    }
    assert!(recording.library("vdso").names >= NameQuality::Exports);
    let profile = &recording.0;
    let mut in_vdso = profile
        .frames
        .iter_enumerated()
        .filter(|(_, it)| profile.libraries[it.library].path == "[vdso]");
    assert!(in_vdso.any(|(id, _)| profile.frame_locations[id].is_some()));
}

#[test]
fn kernel_functions_have_names() {
    if !have(&["gcc"]) || !have_root() {
        return;
    }
    if Scratch::new().run("grep -m1 ' T ' /proc/kallsyms").stdout.starts_with("0000") {
        return skip("the kernel's symbols are hidden");
    }
    Recording::of("gcc -O2 $W/names/system.c -o program").assert_calls("vfs_read");
}
