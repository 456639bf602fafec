//! Functions, lines and inlined calls, from DWARF in each of its forms.

use rprof_profile::NameQuality;

use super::recording::Recording;
use crate::support::{Scratch, have};

/// Moves the DWARF and the symbols of `program` to `program.debug`.
const SPLIT_OFF: &str = "objcopy --only-keep-debug program program.debug && strip program \
    && objcopy --add-gnu-debuglink program.debug program";

fn check(source: &str, build: &str) {
    let recording = Recording::of(build);
    recording.assert_chain_with_lines(source);
    assert_eq!(recording.library("program").names, NameQuality::DebugInfo);
}

fn check_c(compiler: &str, afterwards: &str) {
    check("chain.c", &format!("{compiler} -O2 -g $W/names/chain.c -o program && {afterwards}"));
}

table! { check_c:
    gcc_dwarf_4 ["gcc"] "gcc -gdwarf-4", "true";
    gcc_dwarf_5 ["gcc"] "gcc -gdwarf-5", "true";
    gcc_dwarf_64 ["gcc"] "gcc -gdwarf64", "true";
    clang_dwarf_4 ["clang"] "clang -gdwarf-4", "true";
    clang_dwarf_5 ["clang"] "clang -gdwarf-5 -ffunction-sections", "true";
    gcc_lto ["gcc"] "gcc -flto", "true";
    clang_lto ["clang", "ld.lld"] "clang -flto -fuse-ld=lld", "true";
    mold ["gcc", "mold"] "gcc -fuse-ld=mold", "true";
    static_musl ["musl-gcc"] "musl-gcc -static", "true";
    i386 ["gcc"] "gcc -m32", "true";
    zlib_sections ["gcc"] "gcc -gz=zlib", "true";
    gnu_zlib_sections ["gcc"] "gcc", "objcopy --compress-debug-sections=zlib-gnu program";
    zstd_sections ["gcc"] "gcc", "objcopy --compress-debug-sections=zstd program";
    gcc_dwo_4 ["gcc"] "gcc -gdwarf-4 -gsplit-dwarf", "true";
    gcc_dwo_5 ["gcc"] "gcc -gdwarf-5 -gsplit-dwarf", "true";
    gcc_dwp ["gcc", "dwp"] "gcc -gdwarf-4 -gsplit-dwarf", "dwp -e program && rm *.dwo";
    clang_dwp ["clang", "llvm-dwp"] "clang -gsplit-dwarf", "llvm-dwp *.dwo -o program.dwp && rm *.dwo";
    dwz ["gcc", "dwz"] "gcc", "cp program twin && dwz -m shared program twin && test -e shared";
    dwz_dwarf_5 ["gcc", "dwz"] "gcc", "cp program twin && dwz -5 -m $PWD/shared program twin";
    debug_link ["gcc"] "gcc", SPLIT_OFF;
    debug_link_by_checksum ["gcc"] "gcc -Wl,--build-id=none", &format!("{SPLIT_OFF} && mkdir .debug && mv program.debug .debug");
    frames_only_in_debug_file ["gcc"] "gcc -fno-asynchronous-unwind-tables", SPLIT_OFF;
}

table! { check:
    clang_line_tables ["clang"] "chain.c", "clang -O2 -gline-tables-only $W/names/chain.c -o program";
    rust ["rustc"] "chain.rs", "rustc -O -g $W/names/chain.rs -o program";
    rust_lto ["rustc"] "chain.rs", "rustc -O -g -Clto $W/names/chain.rs -o program";
    rust_line_tables ["rustc"] "chain.rs", "rustc -O -Cdebuginfo=line-tables-only $W/names/chain.rs -o program";
    rust_dwp ["rustc"] "chain.rs", "rustc -O -g -Csplit-debuginfo=packed $W/names/chain.rs -o program";
    go ["go"] "chain.go", "go build -o program $W/names/chain.go";
}

fn check_refused(flags: &str) {
    let compile = format!("gcc -O2 -g {flags} $W/names/chain.c");
    let recording = Recording::of(&format!(
        "{compile} -o program && {SPLIT_OFF} && {compile} -DLEAF=wrong -o program.debug"
    ));
    recording.assert_calls("[stripped];[stripped];[stripped]");
    assert_eq!(recording.functions("outer").len(), 0);
}

table! { check_refused:
    a_debug_file_with_another_build_id_is_refused ["gcc"] "-Wl,--build-id";
    a_debug_file_with_another_checksum_is_refused ["gcc"] "-Wl,--build-id=none";
}

#[test]
fn without_its_dwo_a_unit_keeps_symbols_and_lines() {
    if !have(&["gcc"]) {
        return;
    }
    let recording =
        Recording::of("gcc -O2 -g -gsplit-dwarf $W/names/chain.c -o program && rm *.dwo");
    recording.assert_calls("main;outer;leaf");
    assert_eq!(recording.library("program").names, NameQuality::Symbols);
    let mut leaves = recording.0.locations.iter().filter(|it| recording.name(it) == "leaf");
    assert!(leaves.all(|leaf| leaf.line > 0));
}

#[test]
fn a_fifo_in_place_of_a_debug_file_does_not_block() {
    if !have(&["gcc"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run("gcc -O2 $W/names/chain.c -o program && mkfifo program.debug");
    scratch.run("timeout 100 rprof record ./program");
    Recording::load(&scratch).assert_calls("main;outer;leaf");
}
