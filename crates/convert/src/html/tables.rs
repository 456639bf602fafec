//! All that the page knows but the stacks and the samples.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use rprof_profile::analysis::{
    CallGraph, Code, Costs, HotLine, Quality, Selection, Separation, Site, SourceLine, StackTree,
    SymbolId, plain,
};
use rprof_profile::{FileId, Library, LibraryId, Thread, Unit, Unwinding, WALL_CLOCK};
use rprof_text::source::SourceLocator;
use rprof_text::{latency, quality, shorten};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use serde_json::{Value, json};

use super::axis::Axis;
use super::folds::Folds;
use super::samples::Samples;
use super::sources::Excerpt;
use super::{processes, timed_calls, waits, weightings};
use crate::appearance::{self, hash, hue, shade, short_name};
use crate::line_tree::{FunctionLine, LineTree};
use crate::table::Table;

/// The tables that can be long are not made into a `Value`.
#[derive(Serialize)]
pub struct Tables<'a> {
    #[serde(flatten)]
    short: Value,
    #[serde(flatten)]
    samples: &'a Samples,
    folds: &'a Folds,
    functions: Vec<Function<'a>>,
    places: Vec<Place>,
    pub files: Vec<Excerpt>,
    exact: Option<Exact>,
    counts: Vec<Count>,
    waits: Value,
    #[serde(rename = "timedCalls")]
    timed_calls: Value,
}

/// A function, a file, a line, and whether the project's hottest lines list it as such.
type Place = (u32, Option<u32>, u32, bool);

#[derive(Serialize)]
struct Function<'a> {
    /// What a link knows it by, in this recording and in others.
    key: u32,
    name: &'a str,
    short: Cow<'a, str>,
    /// As the source has it, if that differs.
    readable: Option<Cow<'a, str>>,
    /// A system function's name as a callee of one of the hottest lines. Unnamed code has none.
    brief: Option<String>,
    system: bool,
    library: Option<LibraryId>,
    file: Option<u32>,
    hue: Option<u16>,
    shade: u8,
    inlined: bool,
    /// Whether some of its frames were restored after a tail call.
    jumped: bool,
    cycle: Option<usize>,
}

/// Counted calls: the slot, thread, caller and callee, and how many.
type Count = ((u64, usize, u32, u32), u64);

/// What a call graph states.
#[derive(Serialize)]
struct Exact {
    /// By function and event.
    totals: Vec<Vec<u64>>,
    calls: Vec<Call>,
}

#[derive(Serialize)]
struct Call {
    caller: u32,
    callee: u32,
    file: Option<u32>,
    line: u32,
    count: u64,
    costs: Vec<u64>,
}

pub fn of<'a>(
    selection: &Selection<'a>,
    weighed: &[Selection],
    (tree, folds): (&LineTree, &'a Folds),
    samples: &'a Samples,
    files: Option<&SourceLocator>,
) -> Tables<'a> {
    let code = selection.code();
    let profile = code.profile();
    let mut index =
        Index { code, functions: Table::default(), files: Table::default(), lines: Vec::new() };
    let places = tree.places.iter().map(|place| index.place(place)).collect();
    let is_exact = profile.graph.is_some() && !selection.is_estimated();
    let stacks = is_exact.then(|| selection.tree());
    let stated = |symbol: SymbolId| Some(&stacks.as_ref()?.exact()?.functions[symbol]);
    let exact = stacks.as_ref().map(|stacks| index.exact(stacks));
    let counts = if is_exact { Vec::new() } else { index.counts(selection, &samples.axis) };
    let mut number = |symbol| index.functions.id(symbol);
    let waits = waits::of(selection, &mut number);
    let timed_calls = timed_calls::of(selection, &samples.axis, &mut number);

    let mut inlined = FxHashMap::default();
    for place in &tree.places {
        *inlined.entry(place.symbol).or_insert(true) &= place.inline_depth > 0;
    }
    let outermost = code.profile().frames.indices().map(|frame| code.sites_at(frame)[0]);
    let jumped: BTreeSet<_> = outermost.filter(|it| it.tail_call).map(|it| it.symbol).collect();
    let symbols = std::mem::take(&mut index.functions).into_rows();
    let mut keys = FxHashSet::default();
    let mut key = |symbol| {
        let mut tries = (0..).map(|step| hash(&code.label(symbol).name).wrapping_add(step));
        tries.find(|&key| keys.insert(key)).expect("there are more keys than functions")
    };
    let function = |symbol| Function {
        key: key(symbol),
        name: code.name(symbol),
        short: short_name(code.bare_name(symbol)),
        readable: Some(code.readable_name(symbol))
            .filter(|&it| it != code.name(symbol))
            .map(short_name),
        brief: (code.is_system(symbol)
            && code.function(symbol).is_some_and(|it| it.symbol.is_some()))
        .then(|| shorten::brief(code.readable_name(symbol))),
        system: code.is_system(symbol),
        library: code.library(symbol),
        file: index.line(symbol, SourceLine { file: code.label(symbol).file, line: 0 }),
        hue: hue(code, symbol),
        shade: shade(code.name(symbol)),
        inlined: inlined.get(&symbol) == Some(&true),
        jumped: jumped.contains(&symbol),
        cycle: stated(symbol).and_then(|it| it.cycle),
    };
    let functions = symbols.into_iter().map(function).collect();
    let (short, files) =
        (short_tables(selection, weighed, tree, &samples.axis), index.excerpts(files));
    Tables { short, samples, folds, functions, places, files, exact, counts, waits, timed_calls }
}

fn short_tables(
    selection: &Selection,
    weighed: &[Selection],
    tree: &LineTree,
    axis: &Axis,
) -> Value {
    let profile = selection.code().profile();
    let gaps = Quality::of(profile);
    let (warnings, mut events) = (quality::warnings_of(profile, &gaps), events(selection));
    let columns = (selection.events().len()..).zip(weighed);
    events.extend(columns.map(|(column, it)| weightings::event(it, column, &warnings)));
    let library = |it: &Library| json!({ "name": plain(it.name()), "kind": it.kind });
    let thread = |Thread { pid, tid, name, process }: &Thread| json!({ "name": plain(name), "process": plain(process), "pid": pid, "tid": tid });
    json!({
        "title": appearance::title(selection),
        "summary": profile.graph.as_ref().map_or_else(|| quality::summary_of(profile, &gaps), |_| "a Callgrind file".into()),
        "warnings": warnings,
        "latencyAdvice": latency::advice(profile),
        "callsMissed": profile.status.calls_missed,
        "events": events,
        "threads": Value::from_iter(profile.threads.iter().map(thread)),
        "libraries": Value::from_iter(profile.libraries.iter().map(library)),
        "nodes": tree.nodes.len(),
        "processes": processes::of(selection, axis),
        "activity": processes::activity(profile, axis),
        "hasCallers": profile.run.unwinding != Unwinding::None,
        "estimated": profile.graph.is_some(),
    })
}

/// What the page can show: each column of costs, after the sum of running and waiting time.
fn events(selection: &Selection) -> Vec<Value> {
    let profile = selection.code().profile();
    let waiting = selection.events().iter().position(|&id| Some(id) == profile.waiting_event());
    let event = |name: &str, unit, columns: &[usize]| {
        let waiting = waiting.filter(|column| columns.contains(column));
        let is_time = unit == Unit::Nanoseconds;
        json!({ "name": plain(name), "isTime": is_time, "columns": columns, "waiting": waiting })
    };
    let sum = (waiting == Some(1)).then(|| event(WALL_CLOCK, Unit::Nanoseconds, &[0, 1]));
    let columns = selection.events().iter().map(|&id| &profile.events[id]).enumerate();
    sum.into_iter().chain(columns.map(|(column, it)| event(&it.name, it.unit, &[column]))).collect()
}

/// Numbers the functions and files that the page needs.
struct Index<'a> {
    code: &'a Code<'a>,
    functions: Table<SymbolId>,
    files: Table<FileId>,
    /// For each of `files`, a library that was built from it, and its lines with cost.
    lines: Vec<(LibraryId, BTreeSet<u32>)>,
}

impl Index<'_> {
    /// Notes a line, and returns the number of its file.
    fn line(&mut self, symbol: SymbolId, source: SourceLine) -> Option<u32> {
        let library = self.code.library(symbol)?;
        let id = self.files.id(source.file?);
        self.lines.resize(self.files.rows().len(), (library, BTreeSet::new()));
        self.lines[id as usize].1.insert(source.line);
        Some(id)
    }

    fn place(&mut self, &FunctionLine { symbol, source, inline_depth }: &FunctionLine) -> Place {
        let site =
            Site { symbol, source, frame: None, inlined: inline_depth > 0, tail_call: false };
        let has_line = HotLine::has_line(self.code, &site);
        (self.functions.id(symbol), self.line(symbol, source), source.line, has_line)
    }

    fn counts(&mut self, selection: &Selection, axis: &Axis) -> Vec<Count> {
        let mut counts: BTreeMap<_, u64> = BTreeMap::new();
        for (thread, call) in selection.calls() {
            let [caller, callee] =
                [call.caller, call.callee].map(|it| self.functions.id(it.symbol));
            let slot = axis.place(call.time / axis.step);
            let count = counts.entry((slot, thread.index(), caller, callee)).or_default();
            *count = count.saturating_add(call.count);
        }
        counts.into_iter().collect()
    }

    fn exact(&mut self, stacks: &StackTree) -> Exact {
        let graph = CallGraph::new(stacks, &Separation::none(), |_| 0);
        let weights = |costs: &Costs| Vec::from_iter(costs.iter().map(|cost| cost.weight));
        let (mut totals, mut calls) = (FxHashMap::default(), Vec::new());
        for node in &graph.nodes {
            let Some(caller) = node.symbol else { continue };
            totals.insert(self.functions.id(caller), weights(&node.inclusive));
            for call in &node.calls {
                let Some(callee) = graph.nodes[call.callee].symbol else { continue };
                calls.push(Call {
                    caller: self.functions.id(caller),
                    callee: self.functions.id(callee),
                    file: self.line(caller, call.position.source),
                    line: call.position.source.line,
                    count: call.count,
                    costs: (0..graph.events.len()).map(|column| call.weight_once(column)).collect(),
                });
            }
        }
        let total = |id| totals.remove(&id).unwrap_or_else(|| vec![0; graph.events.len()]);
        Exact { totals: (0..self.functions.rows().len() as u32).map(total).collect(), calls }
    }

    fn excerpts(&self, files: Option<&SourceLocator>) -> Vec<Excerpt> {
        let profile = self.code.profile();
        let excerpt = |(&id, (library, lines)): (&FileId, &(LibraryId, _))| {
            Excerpt::new(files, (profile, &profile.libraries[*library]), &profile.files[id], lines)
        };
        self.files.rows().iter().zip(&self.lines).map(excerpt).collect()
    }
}
