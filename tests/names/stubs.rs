//! Stubs and pieces of functions. Few samples land in them, so the addresses come from a disassembly.

use std::fs::File;

use rprof_profile::{Frame, FrameId, FrameKind, LibraryId};
use rprof_symbols::{Binary, DebugFileLocator, SymbolSource, Symbolizer};

use crate::support::Scratch;

/// The name of each hexadecimal address in `program`.
fn names<'a>(
    scratch: &Scratch,
    addresses: impl Iterator<Item = &'a str>,
    plus: u64,
) -> Vec<String> {
    let library = LibraryId::new(0);
    let frame = |address| {
        let address = u64::from_str_radix(address, 16).unwrap() + plus;
        Frame { library, address, kind: FrameKind::Interrupted }
    };
    let frames: Vec<_> = (0..).map(FrameId::new).zip(addresses.map(frame)).collect();

    let path = scratch.path("program");
    let binary = Binary::from_file(&File::open(&path).unwrap()).unwrap().into();
    let mut symbolizer = Symbolizer::new(DebugFileLocator::default(), 0);
    symbolizer.add_library(library, SymbolSource::Binary { binary, path, process: None });
    let named = symbolizer.name(&frames);
    assert_eq!(named.frames.len(), frames.len(), "some have no function");
    let mut names: Vec<_> = named.functions.into_iter().map(|it| it.symbol.unwrap()).collect();
    names.sort();
    names
}

/// `last` is the offset of a stub's last instruction, or near it.
fn check_stubs(flags: &str, last: u64, expected: &[&str]) {
    let scratch = Scratch::new();
    let listing = scratch.run(&format!(
        "gcc -O1 {flags} $W/names/stubs.c -o program && objdump --disassemble=calls program"
    ));
    let calls = listing.stdout.lines().filter(|line| !line.contains("get_pc_thunk"));
    let targets = calls.filter_map(|line| line.split_once("\tcall")?.1.split_whitespace().next());
    for offset in [0, last] {
        let mut stubs = names(&scratch, targets.clone(), offset);
        stubs.retain(|name| name.contains("plt"));
        assert_eq!(stubs, expected);
    }
}

const DYNAMIC: &[&str] = &["indirect@plt", "puts@plt", "srand@plt"];
const STATIC: &[&str] = &["indirect@plt"];

table! { check_stubs:
    gnu_ld ["gcc"] "", 7, DYNAMIC;
    gnu_ld_bound_now ["gcc"] "-Wl,-z,now", 7, DYNAMIC;
    gnu_ld_branch_tracking ["gcc"] "-fcf-protection -Wl,-z,ibtplt", 15, DYNAMIC;
    gnu_ld_static ["gcc"] "-static", 7, STATIC;
    gnu_ld_static_pie ["gcc"] "-static-pie", 7, STATIC;
    gold ["gcc", "ld.gold"] "-fuse-ld=gold", 15, DYNAMIC;
    gold_static ["gcc", "ld.gold"] "-fuse-ld=gold -static", 15, STATIC;
    lld ["gcc", "ld.lld"] "-fuse-ld=lld", 15, DYNAMIC;
    lld_branch_tracking ["gcc", "ld.lld"] "-fuse-ld=lld -fcf-protection -Wl,-z,force-ibt", 15, DYNAMIC;
    lld_retpoline ["gcc", "ld.lld"] "-fuse-ld=lld -Wl,-z,retpolineplt", 22, DYNAMIC;
    lld_retpoline_bound_now ["gcc", "ld.lld"] "-fuse-ld=lld -Wl,-z,retpolineplt,-z,now", 15, DYNAMIC;
    lld_static ["gcc", "ld.lld"] "-fuse-ld=lld -static", 15, STATIC;
    mold ["gcc", "mold"] "-fuse-ld=mold", 7, DYNAMIC;
    mold_static ["gcc", "mold"] "-fuse-ld=mold -static", 7, STATIC;
    i386 ["gcc"] "-m32", 7, DYNAMIC;
    i386_fixed_address ["gcc"] "-m32 -fno-pic -no-pie", 7, DYNAMIC;
    i386_static ["gcc"] "-m32 -static", 7, STATIC;
    i386_gold ["gcc", "ld.gold"] "-m32 -fuse-ld=gold", 15, DYNAMIC;
    i386_lld ["gcc", "ld.lld"] "-m32 -fuse-ld=lld", 15, DYNAMIC;
    i386_lld_retpoline ["gcc", "ld.lld"] "-m32 -fuse-ld=lld -Wl,-z,retpolineplt", 22, DYNAMIC;
    i386_mold ["gcc", "mold"] "-m32 -fuse-ld=mold", 7, DYNAMIC;
}

/// Names the symbols that match `pattern`, once `afterwards` has run.
fn check_pieces(build: &str, pattern: &str, afterwards: &str, expected: &[&str]) {
    let scratch = Scratch::new();
    let symbols = scratch
        .run(&format!("{build} -o program && nm program | grep -E '{pattern}' && {afterwards}"));
    let addresses = symbols.stdout.lines().filter_map(|line| line.split(' ').next());
    assert_eq!(names(&scratch, addresses, 1), expected);
}

table! { check_pieces:
    basic_block_sections ["clang"] "clang -O0 -fbasic-block-sections=all $W/stacks/calls.c", " tiny_calls.__part", "true", &["tiny_calls"];
    start_up_code ["gcc"] "gcc $W/names/stubs.c", " (_init|_fini|frame_dummy)$", "true", &["_fini", "_init", "frame_dummy"];
    stripped_start_up_code ["gcc"] "gcc $W/names/stubs.c", " (_init|_fini)$", "strip program", &["_fini", "_init"];
}
