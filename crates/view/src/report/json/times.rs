//! Elapsed time, processes, waits and timed calls. All times are nanoseconds.

use rprof_profile::analysis::{
    CallTimes, Code, Contrast, Elapsed, Place, Selection, WaitRow, WaitTable,
};
use rprof_profile::{Process, Profile, TimedCall};
use rprof_text::plain;
use serde_json::{Value, json};

const SLOWEST: usize = 100;

pub fn elapsed(profile: &Profile) -> Value {
    let describe = |Elapsed { total, blocked, runnable, .. }| {
        let by_threads = &profile.status.time_by_parallelism;
        json!({"total": total, "blocked": blocked, "waiting_for_cpu": runnable, "by_running_threads": by_threads})
    };
    Elapsed::of(profile).map_or(Value::Null, describe)
}

pub fn processes(profile: &Profile) -> Value {
    let describe = |Process { pid, start, end, command, directory }: &Process| {
        let command = Value::from_iter(command.iter().map(|it| plain(it)));
        json!({"pid": pid, "start": start, "end": end, "command": command, "directory": plain(directory)})
    };
    profile.processes.values().map(describe).collect()
}

pub fn waits(selection: &Selection) -> Value {
    let code = selection.code();
    if !code.profile().run.off_cpu {
        return Value::Null;
    }
    let row = |row: &WaitRow| {
        let culprits = row.culprits.iter().map(|it| {
            json!({
                "site": place(code, it.place),
                "total": it.total,
                "callers": Value::from_iter(it.callers.iter().map(|&caller| code.name(caller))),
                "pid": it.outsider.map(|thread| code.profile().threads[thread].pid),
            })
        });
        json!({
            "kind": row.kind.name(),
            "site": row.place.map(|it| place(code, it)),
            "callee": row.callee.map(|it| code.name(it)),
            "total": row.total,
            "count": row.count,
            "longest": row.longest,
            "caused_by": Value::from_iter(culprits),
        })
    };
    let table = WaitTable::new(selection, true);
    json!({"rows": Value::from_iter(table.rows.iter().map(row)), "for_work": table.idle})
}

fn place(code: &Code, Place { function, source }: Place) -> Value {
    let file = source.file.map(|file| plain(&code.profile().files[file]));
    json!({"function": code.name(function), "file": file, "line": (source.line > 0).then_some(source.line)})
}

pub fn timed_calls(selection: &Selection) -> Value {
    let code = selection.code();
    let call = |it: &TimedCall| json!({"start": it.start, "duration": it.duration, "tid": code.profile().threads[it.thread].tid});
    let describe = |times: &CallTimes| {
        let histogram = times
            .histogram()
            .into_iter()
            .map(|(it, calls)| json!({"from": it.start, "to": it.end, "calls": calls}));
        let slow =
            selection.filter().slower_than.and_then(|limit| times.contrast(selection, limit));
        json!({
            "function": code.name(times.function),
            "calls": times.calls.len(),
            "unfinished": times.unfinished,
            "median": times.percentile(50),
            "p99": times.percentile(99),
            "max": times.percentile(100),
            "histogram": Value::from_iter(histogram),
            "slowest": Value::from_iter(times.calls.iter().take(SLOWEST).map(call)),
            "contrast": slow.map(|it| contrast(code, &it)),
        })
    };
    CallTimes::all(selection).iter().map(describe).collect()
}

fn contrast(code: &Code, of: &Contrast) -> Value {
    json!({
        "function": of.function.map(|it| code.name(it)),
        "slow": of.slow.round(),
        "usual": of.usual.round(),
        "callees": Value::from_iter(of.callees.iter().map(|it| contrast(code, it))),
    })
}
