//! The inclusive percentage of each function, as each reader sees it.

use std::collections::BTreeMap;

use crate::support::Scratch;

pub type Shares = BTreeMap<String, f64>;

pub const TOOLS: [&str; 2] = ["callgrind_annotate", "gprof2dot"];

pub fn report(scratch: &Scratch) -> Shares {
    let text = scratch.run("rprof report --sort sym --percent-limit 0 --full-names").stdout;
    let rows = text.lines().skip_while(|line| !line.ends_with("Function")).skip(1);
    let row = |line: &str| {
        let (_, rest) = line.trim_start().split_once(' ').unwrap();
        let (total, name) = rest.trim_start().split_once("%  ").unwrap();
        let name = name.trim_end_matches(" (inlined)").to_owned();
        (name, total.trim_start_matches('<').parse().unwrap())
    };
    rows.map(row).collect()
}

/// Rows look like `1,000 (12.50%)  /src/app.c:main [/lib/app]`.
pub fn annotate(scratch: &Scratch, file: &str) -> Shares {
    let flags = "--inclusive=yes --threshold=100 --auto=no --show-percs=yes";
    let first_event = format!("$(sed -n 's/^events: \\([^ ]*\\).*/\\1/p' {file})");
    let finished = scratch.run(&format!("callgrind_annotate {flags} --show={first_event} {file}"));
    assert_eq!(finished.stderr, "");
    let rows = finished.stdout.lines().skip_while(|line| !line.ends_with("file:function")).skip(2);
    let row = |line: &str| {
        let (cost, rest) = line.split_once("%)").unwrap();
        let name = rest.split_once(':').unwrap().1.rsplit_once(" [").unwrap().0;
        (name.to_owned(), cost.split_once('(').unwrap().1.trim().parse().unwrap())
    };
    rows.take_while(|line| !line.is_empty()).map(row).collect()
}

/// Nodes have labels like `app\nmain\n12.50%\n(2.00%)\n3×`.
pub fn gprof2dot(scratch: &Scratch, file: &str) -> Shares {
    let finished = scratch.run(&format!("gprof2dot -f callgrind -n0 -e0 {file}"));
    assert_eq!(finished.stderr, "");
    let nodes = finished.stdout.lines().filter(|line| !line.contains("arrowsize="));
    let node = |line: &str| {
        let label = line.split_once("label=\"")?.1.split_once("%\\n(")?.0;
        let (name, total) = label.split_once("\\n")?.1.rsplit_once("\\n")?;
        Some((name.to_owned(), total.parse().unwrap()))
    };
    nodes.filter_map(node).collect()
}
