//! What ships beside the commands, and what every later version owes to this one.

use crate::support::Scratch;

#[test]
fn completions_and_man_pages_know_the_flags() {
    let scratch = Scratch::new();
    let complete = "eval \"$(rprof completions bash)\"; COMP_WORDS=(rprof convert --callg); \
                    COMP_CWORD=2; _rprof rprof --callg convert; echo $COMPREPLY";
    assert_eq!(scratch.run(&format!("bash -c '{complete}'")).stdout, "--callgrind\n");
    let page = scratch.run("rprof man pages && cat pages/rprof-record.1").stdout;
    assert!(page.contains(r"\-\-call\-graph"), "{page}");
}
