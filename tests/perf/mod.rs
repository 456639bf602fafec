//! Events, blocked time, wide targets, and the commands and files that perf's users have.

mod attributes;
mod commands;
mod events;
mod hardware;
mod input;
mod off_cpu;
mod wide;

use std::collections::BTreeMap;

use crate::support::Scratch;

/// A directory with `counts.c` built in it. It needs no library, and has fixed addresses.
fn with_counts() -> Scratch {
    let scratch = Scratch::new();
    scratch.run("cc -O2 -g -static $W/perf/counts.c -o counts");
    scratch
}

/// The words to put before a command so that it sees tracepoints. If their file system is missing,
/// it is mounted for that command alone. `None`, and the test is skipped, if there is no way.
fn with_tracepoints(scratch: &Scratch) -> Option<&'static str> {
    let mounting =
        r#"unshare --mount sh -c 'mount -t tracefs none /sys/kernel/tracing && "$@"' sh"#;
    let works = |way: &&str| {
        scratch.try_run(&format!("{way} rprof list sys_enter_getppid")).code == Some(0)
    };
    let way = ["", mounting].into_iter().find(works);
    if way.is_none() {
        crate::support::skip("there are no tracepoints of system calls to be seen");
    }
    way
}

/// The weight of each stack, with `;` between its functions from the outermost.
struct Folded(BTreeMap<String, u64>);

impl Scratch {
    fn folded(&self, flags: &str) -> Folded {
        let text = self.run(&format!("rprof convert --folded -o - {flags}")).stdout;
        let stacks = text.lines().map(|line| line.rsplit_once(' ').unwrap());
        Folded(stacks.map(|(stack, weight)| (stack.into(), weight.parse().unwrap())).collect())
    }

    /// The first field of each line of `rprof stat -x`, by event.
    fn counts(&self, line: &str) -> BTreeMap<String, String> {
        let text = self.run(&line.replacen(" stat ", " stat -x '|' ", 1)).stderr;
        let rows = text.lines().map(|line| Vec::from_iter(line.split('|')));
        rows.filter(|row| row.len() > 2).map(|row| (row[2].into(), row[0].into())).collect()
    }
}

impl Folded {
    /// Of the stacks that hold `calls`.
    fn weight(&self, calls: &str) -> u64 {
        self.0.iter().filter(|(stack, _)| stack.contains(calls)).map(|(_, weight)| weight).sum()
    }

    fn milliseconds(&self, calls: &str) -> f64 {
        self.weight(calls) as f64 / 1e6
    }
}
