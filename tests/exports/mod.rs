//! The exports, `rprof merge` and `rprof diff`, checked with the real readers of their output.

mod browser;
mod diff;
mod merge;
mod readers;
mod sources;
mod symfs;
mod time;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rprof_profile::Profile;
use serde_json::Value;

use crate::reading::{HOSTILE, hostile};
use crate::support::{Scratch, have, skip};

/// Recursion, inlining, two threads, and stacks that are cut, unnamed or empty.
const VARIED: &str = "
    main:1 5
    main:2;+helper:7;memcpy@libc.so 10
    main:3;f:4;f:4;f:5;memcpy@libc.so 20
    main:3;f:6 15
    main:9;ping;pong;ping;pong;ping:2 23
    thread 100 101 worker
    start;work:2;f:6;?@libz.so 10
    start;work:3;_ZN2ns1C1mEi 6
    ...;f:6 8
    ... 1
    2";

/// A Callgrind file in which `a` and `b` call each other.
const CYCLE: &str = "events: Ir
    fn=main \n cfn=a \n calls=1 1 \n 1 10
    fn=a \n 1 5 \n cfn=b \n calls=9 1 \n 1 90
    fn=b \n 1 5 \n cfn=a \n calls=9 1 \n 1 80\n";

/// The self and total weight of each function.
type Costs = BTreeMap<String, [u64; 2]>;

fn json(scratch: &Scratch, line: &str) -> Value {
    serde_json::from_str(&scratch.run(line).stdout).unwrap()
}

fn report(scratch: &Scratch, flags: &str) -> Costs {
    let report = json(scratch, &format!("rprof report --json --percent-limit 0 {flags}"));
    let row = |row: &Value| {
        let costs = ["self", "total"].map(|cost| row[cost][0].as_u64().unwrap());
        (row["function"].as_str().unwrap().to_owned(), costs)
    };
    report["rows"].as_array().unwrap().iter().map(row).filter(|(_, costs)| costs[1] > 0).collect()
}

/// With names that are hostile to markup too.
fn hostile_to_markup() -> Profile {
    let mut profile = hostile();
    let markup = "</script></title>]]><!--<img src=x onerror=alert(1)>&amp;\\N\u{ffff}\\";
    profile.functions[HOSTILE.len() - 1].symbol = Some(markup.to_owned());
    profile.run.command.push(markup.to_owned());
    profile.threads[0].name += markup;
    profile
}

/// The folder of the pages' source, if the Node packages that the tests use are in it.
fn web(tools: &[&str]) -> Option<PathBuf> {
    let web = Path::new(env!("CARGO_MANIFEST_DIR")).join("crates/convert/web");
    if !web.join("node_modules").exists() {
        let reason = "it needs `npm ci` in crates/convert/web";
        assert!(std::env::var_os("CI").is_none(), "{reason}");
        skip(reason);
        return None;
    }
    have(tools).then_some(web)
}
