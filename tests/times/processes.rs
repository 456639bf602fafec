use super::{list, number};
use crate::support::Scratch;

#[test]
fn processes_keep_their_arguments_and_their_times() {
    let scratch = Scratch::new();
    // Each stays until the recorder has had time to ask for its arguments.
    let work = r#"i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done; until rprof report --json | grep -q "$0.,.same"; do sleep 0.1; done"#;
    std::fs::write(
        scratch.path("job"),
        format!("sh -c '{work}' first.c same\nsh -c '{work}' second.c same\ntrue"),
    )
    .unwrap();
    scratch.run("rprof record sh job");
    let report = scratch.json("");
    let find = |file: &str| {
        let with_forks = list(&report["processes"]).iter().filter(|it| it["command"][3] == file);
        let process = with_forks.min_by_key(|it| number(&it["start"])).unwrap();
        ["pid", "start", "end"].map(|field| number(&process[field]))
    };
    let ([pid, start, end], [_, next, last]) = (find("first.c"), find("second.c"));
    assert!(0 < start && start < end && end <= next && last <= number(&report["duration_ns"]));
    let table = scratch.run("rprof report -s pid --percent-limit 0").stdout;
    let row = table.lines().find(|row| row.contains(&format!(" {pid}:sh "))).unwrap();
    assert!(
        row.ends_with(":sh first.c") && row.contains(&format!("{:.3} s", start as f64 / 1e9)),
        "{table}"
    );
}
