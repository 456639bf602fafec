//! A perf.data file without build ids, and the files that its reader points to.

use crate::support::{Scratch, have};

#[test]
fn a_named_file_is_used_unless_it_cannot_have_been_mapped() {
    if !have(&["perf"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.run(
        "cc -O2 -g -static -Wl,--build-id=none $W/perf/counts.c -o counts &&
         perf record -o perf.data -NB -e cpu-clock:u --call-graph dwarf ./counts &&
         mkdir -p root$PWD flat other && cp counts root$PWD && mv counts flat &&
         cc -O2 -g $W/perf/counts.c -o other/counts",
    );
    for (flags, is_used) in
        [("--symfs root", true), ("--debug-dir flat", true), ("--symfs other", false), ("", false)]
    {
        let text = scratch.run(&format!("rprof report -g {flags}")).stdout;
        assert_eq!(["in_work", "unverified"].map(|it| text.contains(it)), [is_used; 2], "{text}");
        assert!(text.starts_with("./counts  (pid"), "{text}");
    }
    let listing = scratch.run("rprof annotate in_work --asm --symfs root").stdout;
    assert!(listing.contains("is unverified") && listing.contains("%r"), "{listing}");
}
