//! PLT stubs. Few samples land in them, so the addresses come from a disassembly.

use std::fs::File;

use rprof_profile::{Frame, FrameId, FrameKind, LibraryId};
use rprof_symbols::{Binary, DebugFileLocator, Source, Symbolizer};

use crate::support::Scratch;

fn check(flags: &str) {
    let scratch = Scratch::new();
    let listing = scratch.run(&format!(
        "gcc -O1 {flags} $W/names/stubs.c -o program && objdump --disassemble=calls program"
    ));
    let calls = listing.stdout.lines().filter(|line| !line.contains("get_pc_thunk"));
    let targets = calls.filter_map(|line| line.split_once("\tcall")?.1.split_whitespace().next());
    let library = LibraryId::new(0);
    let frame = |target| {
        let address = u64::from_str_radix(target, 16).unwrap();
        Frame { library, address, kind: FrameKind::Interrupted }
    };
    let frames: Vec<_> = (0..).map(FrameId::new).zip(targets.map(frame)).collect();

    let path = scratch.path("program");
    let binary = Binary::from_file(&File::open(&path).unwrap()).unwrap().into();
    let mut symbolizer = Symbolizer::new(DebugFileLocator::default(), 0);
    symbolizer.add_library(library, Source::Binary { binary, path, process: None });
    let functions = symbolizer.name(&frames).functions;
    let mut names: Vec<_> = functions.into_iter().map(|it| it.symbol.unwrap()).collect();
    names.sort();
    assert_eq!(names, ["indirect@plt", "puts@plt", "srand@plt"]);
}

table! { check:
    gnu_ld ["gcc"] "";
    gnu_ld_bound_now ["gcc"] "-Wl,-z,now";
    gnu_ld_branch_tracking ["gcc"] "-fcf-protection -Wl,-z,ibtplt";
    lld ["gcc", "ld.lld"] "-fuse-ld=lld";
    mold ["gcc", "mold"] "-fuse-ld=mold";
    i386 ["gcc"] "-m32";
    i386_fixed_address ["gcc"] "-m32 -fno-pic -no-pie";
    i386_lld ["gcc", "ld.lld"] "-m32 -fuse-ld=lld";
}
