//! The calls that `--time-calls` timed.

use std::ops::Range;

use rprof_profile::TimedCall;
use rprof_profile::analysis::{CallTimes, Contrast, Selection, SymbolId};
use rprof_text::numbers::{counted, precise_duration};
use rprof_text::timed_calls::{bound, time};
use serde_json::{Value, json};

use super::axis::Axis;

const SLOWEST: usize = 10;

/// `number` gives the page's number of a function.
pub fn of(selection: &Selection, axis: &Axis, number: &mut impl FnMut(SymbolId) -> u32) -> Value {
    let limit = selection.filter().slower_than;
    let call = |call: &TimedCall| {
        let [first, last] = [call.start, call.span().end].map(|it| axis.place(it / axis.step));
        json!({
            "duration": time(call.duration),
            "start": call.start,
            "time": [first, last + 1],
            "thread": call.thread.index(),
        })
    };
    let describe = |times: &CallTimes| {
        let slow = limit.map_or(&times.calls[..], |limit| times.split(limit).0);
        let contrast = limit.and_then(|limit| times.contrast(selection, limit));
        let rows = contrast.iter().flat_map(Contrast::notable);
        let rows = Vec::from_iter(rows.map(|it| row(it, number)));
        let bar = |(it, calls): (Range<u64>, _)| json!([bound(it.start), bound(it.end), calls]);
        let over = |limit| json!({ "calls": slow.len(), "limit": time(limit), "contrast": rows });
        json!({
            "func": number(times.function),
            "calls": counted(times.calls.len() as u64, "timed call"),
            "unfinished": times.unfinished.unwrap_or(0),
            "percentiles": ([50, 99, 100].map(|percent| time(times.percentile(percent)))),
            "histogram": Value::from_iter(times.histogram().into_iter().map(bar)),
            "slowest": Value::from_iter(slow.iter().take(SLOWEST).map(call)),
            "slow": limit.map(over),
        })
    };
    CallTimes::all(selection).iter().map(describe).collect()
}

fn row((depth, contrast): (usize, &Contrast), number: &mut impl FnMut(SymbolId) -> u32) -> Value {
    let times = [contrast.slow, contrast.usual, contrast.extra()];
    let times = times.map(|time| (time > 0.0).then(|| precise_duration(time)));
    json!({ "func": contrast.function.map(number), "depth": depth, "times": times })
}
