//! The lines with which the default report opens.

use super::{has_controls, saved};
use crate::support::{Scratch, have};

/// The lines of the first entry that is not for unsampled cost, of which a busy machine has much.
fn hottest(report: &str) -> String {
    let lines = report.lines().skip_while(|line| !line.ends_with("Function and line")).skip(1);
    let mut lines = lines.skip_while(|line| line.contains("%  ["));
    let first = lines.next().into_iter();
    let rest = lines.take_while(|line| line.starts_with("          "));
    Vec::from_iter(first.chain(rest)).join("\n")
}

#[test]
fn the_report_names_the_slow_line_of_a_rust_program() {
    if !have(&["rustc"]) {
        return;
    }
    let scratch = Scratch::new();
    let report = |flags| {
        scratch.run(&format!("rustc -O --edition 2024 {flags} $W/reading/slow_line.rs"));
        scratch.run("rprof record -q ./slow_line && rprof report").stdout
    };
    let text = report("-g");
    let (line, paths) = (hottest(&text), text.split_once("Hot paths").unwrap().1);
    assert!(line.contains("slow_line::count") && line.contains("reading/slow_line.rs:8"), "{text}");
    assert!(line.contains("words.iter().filter(|word| word.to_uppercase()"), "{text}");
    assert!(paths.contains("slow_line::serve (") && paths.contains("to_uppercase"), "{text}");
    assert!(!paths.contains("start_thread") && !paths.contains("{closure"), "{text}");

    let text = report("-C strip=debuginfo");
    assert!(hottest(&text).contains("%  slow_line::count"), "{text}");
    assert!(text.contains("\nFor lines, build with -g"), "{text}");
}

#[test]
fn only_source_code_is_quoted_and_only_as_text() {
    let report = |path: &str, flags: &str| {
        let mut profile = rprof_profile::testing::profile("main:2 1");
        profile.files[0] = path.to_owned();
        let scratch = saved(&profile);
        scratch.run("mkdir moved; printf 'one\\n\\ttwo(\\033[2J);\\n' | tee notes >moved/a.c");
        scratch.run(&format!("rprof report {flags}")).stdout
    };
    let quoted = "\n            two(\\u{1b}[2J);\n";
    let text = report("/gone/a.c", "--source-dir moved");
    assert!(text.contains(&format!("main  gone/a.c:2{quoted}")) && !has_controls(&text), "{text}");
    assert!(!report("/gone/a.c", "").contains("two"));
    assert!(!report("notes", "").contains("two"));
    assert!(report("notes", "--trust-paths").contains(quoted));
}

#[test]
fn a_source_that_has_changed_is_marked() {
    let mut profile = rprof_profile::testing::profile("main 1");
    (profile.files[0], profile.run.started_at) = ("a.c".to_owned(), 1);
    let text = saved(&profile).run("echo code >a.c; rprof report").stdout;
    assert!(text.contains("main  a.c:1 (newer than the profile)\n"), "{text}");
}
