//! The table of waits.

use std::collections::BTreeSet;

use rprof_profile::analysis::{Place, Selection, SymbolId, WaitRow, WaitTable, plain, share};
use rprof_text::numbers::{counted, percent, precise_duration};
use rprof_text::processes::Commands;
use rprof_text::shorten;
use serde_json::{Value, json};

/// Null without waits. `number` gives the page's number of a function.
pub fn of(selection: &Selection, number: &mut impl FnMut(SymbolId) -> u32) -> Value {
    let profile = selection.code().profile();
    let table = profile.run.off_cpu.then(|| WaitTable::new(selection, true));
    let Some(table) = table.filter(|it| !it.rows.is_empty() || it.idle > 0) else {
        return Value::Null;
    };
    let site = |func: u32, Place { source, .. }: Place| {
        let file = source.file.map(|file| plain(shorten::path(&profile.files[file])));
        json!({ "func": func, "file": file, "line": source.line })
    };
    let commands = Commands::of(profile);
    let row = |row: &WaitRow| {
        json!({
            "kind": row.kind.name(),
            "site": row.place.map(|it| site(number(it.function), it)),
            "callee": row.callee.map(&mut *number),
            "share": share(row.total, table.rows[0].total),
            "total": precise_duration(row.total as f64),
            "count": row.count,
            "longest": precise_duration(row.longest as f64),
            "wakers": Value::from_iter(row.notable_culprits().map(|it| {
                let outsider = it.outsider.map(|thread| &profile.threads[thread]);
                json!({
                    "share": percent(it.total, row.total),
                    "site": site(number(it.place.function), it.place),
                    "chain": Value::from_iter(it.callers.iter().map(|&caller| number(caller))),
                    "process": outsider.map(|it| commands.describe(profile, it.pid, &it.process)),
                })
            })),
            "callers": Value::from_iter(row.notable_callers().map(|(chain, time)| {
                let chain = Vec::from_iter(chain.iter().map(|&it| number(it)));
                json!([percent(*time, row.total), chain])
            })),
        })
    };
    let idle = (table.idle > 0).then(|| {
        let names = table.idle_threads.iter().map(|&it| plain(&profile.threads[it].name));
        json!({
            "total": precise_duration(table.idle as f64),
            "threads": counted(table.idle_threads.len() as u64, "thread"),
            "names": BTreeSet::from_iter(names),
        })
    });
    json!({ "rows": Value::from_iter(table.rows.iter().map(row)), "idle": idle })
}
