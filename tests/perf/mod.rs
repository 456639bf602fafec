//! Events, blocked time, wide targets, and the commands and files that perf's users have.

mod attributes;
mod branches;
mod commands;
mod events;
mod input;
mod off_cpu;
mod trace;
mod wide;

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
