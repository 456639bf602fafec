//! The report for other programs. Costs are absolute, with one number for each event.

mod times;

use std::io::{self, Write};

use rprof_profile::analysis::{
    CallCounts, CallTree, Calls as Counted, Code, Cost, EstimatedCalls, FlatProfile, FlatRow,
    Selection, SortKey, StackTree,
};
use rprof_text::plain;
use serde_json::{Map, Value, json};

use super::columns::largest_percent;
use super::outline::Outline;
use super::{Calls, Children, Layout, Options};

pub fn write(out: &mut impl Write, selection: &Selection, options: &Options) -> io::Result<()> {
    let (code, profile) = (selection.code(), selection.code().profile());
    let event = |(&id, total): (_, &Cost)| {
        let event: &rprof_profile::Event = &profile.events[id];
        json!({"name": plain(&event.name), "unit": event.unit, "total": total.weight, "samples": total.samples})
    };
    let keys = options.sort.as_deref().unwrap_or(&[SortKey::Library, SortKey::Symbol]);
    let stacks = selection.tree();
    let mut flat = FlatProfile::reusing(&stacks, selection, keys);
    if options.children == Children::SortedBy {
        flat.sort_by_inclusive();
    }
    let is_listed = |row: &&FlatRow| {
        largest_percent(options.sorted_cost(row), selection.total())
            >= options.percent_limit.unwrap_or(0.0)
    };
    let mut report = json!({
        "command": Value::from_iter(profile.run.command.iter().map(|word| plain(word))),
        "duration_ns": profile.graph.is_none().then_some(profile.status.duration),
        "estimated_stacks": profile.graph.is_some(),
        "events": Value::from_iter(selection.events().iter().zip(selection.total()).map(event)),
        "warnings": rprof_text::quality::warnings(profile),
        "rows": Value::from_iter(flat.rows.iter().filter(is_listed).map(|it| row(code, keys, it))),
    });
    report["counted_calls"] = CallCounts::all(&stacks).iter().map(|it| counts(code, it)).collect();
    report["estimated_calls"] =
        EstimatedCalls::all(&stacks).iter().map(|it| estimates(code, it)).collect();
    report["calls_missed"] = profile.status.calls_missed.into();
    report["elapsed"] = times::elapsed(profile);
    report["processes"] = times::processes(profile);
    report["waits"] = times::waits(selection);
    report["timed_calls"] = times::timed_calls(selection);
    if let Some(calls) = options.calls.filter(|calls| calls.layout != Layout::None) {
        report["tree"] = tree(&stacks, calls);
    }
    serde_json::to_writer(&mut *out, &report)?;
    writeln!(out)
}

fn weights(costs: &[Cost]) -> Value {
    costs.iter().map(|cost| cost.weight).collect()
}

fn row(code: &Code, keys: &[SortKey], row: &FlatRow) -> Value {
    let (profile, key) = (code.profile(), row.key);
    let path = |file: Option<rprof_profile::FileId>| file.map(|file| plain(&profile.files[file]));
    let samples = |costs: &[Cost]| costs.iter().map(|cost| cost.samples).collect::<Value>();
    let costs = json!({
        "self": weights(&row.own),
        "total": weights(&row.inclusive),
        "self_samples": samples(&row.own),
        "total_samples": samples(&row.inclusive),
    });
    let field = |sort_key: &SortKey| match sort_key {
        SortKey::Comm => json!({"comm": key.comm.map(plain)}),
        SortKey::Pid => json!({"pid": key.pid}),
        SortKey::Tid => json!({"tid": key.tid}),
        SortKey::Library => {
            json!({"library": key.library.map(|id| plain(&profile.libraries[id].path))})
        }
        SortKey::Symbol => json!({
            "function": key.symbol.map(|symbol| code.name(symbol)),
            "inlined": row.inlined,
            "calls": row.calls,
            "cycle": row.cycle,
        }),
        SortKey::SourceLine => {
            let source = key.source.unwrap_or_default();
            json!({"file": path(source.file), "line": (source.line > 0).then_some(source.line)})
        }
    };
    let mut fields = Map::new();
    for mut part in keys.iter().map(field).chain([costs]) {
        fields.append(part.as_object_mut().expect("each is an object"));
    }
    fields.into()
}

fn counts(code: &Code, counts: &CallCounts) -> Value {
    let entry = |it: &Counted| json!({"function": code.name(it.symbol), "calls": it.count, "total": weights(&it.inclusive)});
    let mut total = entry(&counts.total);
    total["callers"] = counts.callers.iter().map(entry).collect();
    total
}

fn estimates(code: &Code, function: &EstimatedCalls) -> Value {
    json!({
        "function": code.name(function.symbol),
        "seen": function.calls.seen,
        "calls": function.calls.firm_estimate(),
        "self": weights(&function.own),
        "total": weights(&function.inclusive),
    })
}

/// A list, since parsers limit nesting and stacks can be deep.
fn tree(stacks: &StackTree, calls: Calls) -> Value {
    let tree = CallTree { stacks, direction: calls.direction, fold_recursion: true };
    let entries = Outline::grow(tree, calls).entries.into_iter().map(|entry| {
        json!({
            "parent": entry.parent,
            "function": stacks.code().name(entry.branch.symbol),
            "tail_call": entry.branch.tail_call,
            "self": weights(&entry.branch.own),
            "total": weights(&entry.branch.total),
        })
    });
    entries.collect()
}
