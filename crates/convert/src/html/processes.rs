//! When each process ran, and how many threads were running.

use rprof_profile::analysis::{Elapsed, Selection, plain, share, threads_running};
use rprof_profile::{Process, Profile};
use rprof_text::processes::Commands;
use rprof_text::{latency, numbers};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::axis::Axis;

/// The columns of the chart of running threads.
const COLUMNS: usize = 200;

/// In the order of their starts. There are none if there would be only one.
pub fn of(selection: &Selection, axis: &Axis) -> Vec<Value> {
    let (profile, filter, span) = (selection.code().profile(), selection.filter(), axis.span());
    let names = FxHashMap::from_iter(selection.threads().map(|it| (it.pid, it.process.as_str())));
    // One without samples still takes time, but nothing tells whether a filter of threads keeps it.
    let lists_all = filter.pids.is_empty()
        && filter.tids.is_empty()
        && filter.comms.is_empty()
        && filter.excluded.is_empty();
    let end = |process: &Process| process.end.unwrap_or(profile.status.duration);
    let mut listed = Vec::from_iter(profile.processes.values().filter(|it| {
        (lists_all || names.contains_key(&it.pid)) && it.start < span.end && end(it) >= span.start
    }));
    listed.sort_by_key(|process| process.start);
    let commands = Commands::of(profile);
    let describe = |&process: &&Process| {
        let program = process.command.first().and_then(|path| path.rsplit('/').next());
        // Threads are known only by their pid, which the report takes for its last process.
        let is_last = profile.process(process.pid).is_some_and(|it| it.start == process.start);
        let name = names.get(&process.pid).copied().filter(|_| is_last).or(program);
        json!({
            "pid": process.pid,
            "hasThreads": is_last && names.contains_key(&process.pid),
            "name": plain(name.unwrap_or("[unknown]")),
            "arguments": commands.arguments(process),
            "command": plain(&process.command.join(" ")),
            "start": process.start,
            "end": end(process),
            "elapsed": numbers::precise_duration(end(process).saturating_sub(process.start) as f64),
        })
    };
    if listed.len() < 2 { Vec::new() } else { listed.iter().map(describe).collect() }
}

/// The mean number of running threads along the axis, and the figures of the whole recording.
pub fn activity(profile: &Profile, axis: &Axis) -> Option<Value> {
    let Elapsed { peak, running, total, .. } = latency::elapsed(profile)?;
    let means = threads_running(profile, axis.span(), COLUMNS);
    let means = Vec::from_iter(means.iter().map(|mean| (mean * 100.0).round() / 100.0));
    Some(json!({ "means": means, "mean": share(running, total), "peak": peak }))
}
