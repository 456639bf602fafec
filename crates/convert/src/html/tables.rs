//! All that the page knows but the stacks and the samples.

use std::borrow::Cow;
use std::collections::BTreeSet;

use rprof_profile::analysis::{
    CallCounts, CallGraph, Code, Costs, Selection, Separation, SourceLine, StackTree, SymbolId,
    plain,
};
use rprof_profile::{FileId, LibraryId, Thread, Unit};
use rprof_text::quality;
use rprof_text::source::SourceLocator;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::samples::Samples;
use super::sources::Excerpt;
use crate::appearance::{self, hue, shade, short_name};
use crate::line_tree::LineTree;
use crate::table::Table;

/// The tables that can be long are not made into a `Value`.
#[derive(Serialize)]
pub struct Tables<'a> {
    #[serde(flatten)]
    short: Value,
    functions: Vec<Function<'a>>,
    places: Vec<(u32, Option<u32>, u32)>,
    pub files: Vec<Excerpt>,
    exact: Option<Exact>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    short: Cow<'a, str>,
    library: Option<LibraryId>,
    file: Option<u32>,
    hue: Option<u16>,
    shade: u8,
    inlined: bool,
    /// Whether some of its frames were restored after a tail call.
    jumped: bool,
    calls: Option<u64>,
    cycle: Option<usize>,
}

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
    tree: &LineTree,
    samples: &Samples,
    files: Option<&SourceLocator>,
) -> Tables<'a> {
    let code = selection.code();
    let profile = code.profile();
    let mut index =
        Index { code, functions: Table::default(), files: Table::default(), lines: Vec::new() };
    let places = (tree.places.iter())
        .map(|it| (index.functions.id(it.symbol), index.line(it.symbol, it.source), it.source.line))
        .collect();
    let stacks = (!profile.calls.is_empty()).then(|| selection.tree());
    let is_exact = profile.graph.is_some() && !selection.is_estimated();
    let stated = |symbol: SymbolId| Some(&stacks.as_ref()?.exact()?.functions[symbol]);
    let exact = stacks.as_ref().filter(|_| is_exact).map(|stacks| index.exact(stacks));

    let counts = stacks.iter().flat_map(CallCounts::all);
    let counts: FxHashMap<_, _> = counts.map(|it| (it.total.symbol, it.total.count)).collect();
    let mut inlined = FxHashMap::default();
    for place in &tree.places {
        *inlined.entry(place.symbol).or_insert(true) &= place.inline_depth > 0;
    }
    let outermost = code.profile().frames.indices().map(|frame| code.sites_at(frame)[0]);
    let jumped: BTreeSet<_> = outermost.filter(|it| it.tail_call).map(|it| it.symbol).collect();
    let symbols = std::mem::take(&mut index.functions).into_rows();
    let function = |symbol| Function {
        name: code.name(symbol),
        short: short_name(code.bare_name(symbol)),
        library: code.library(symbol),
        file: index.line(symbol, SourceLine { file: code.label(symbol).file, line: 0 }),
        hue: hue(code, symbol),
        shade: shade(code.name(symbol)),
        inlined: inlined.get(&symbol) == Some(&true),
        jumped: jumped.contains(&symbol),
        calls: stated(symbol).map(|it| it.calls).or(counts.get(&symbol).copied()),
        cycle: stated(symbol).and_then(|it| it.cycle),
    };
    let functions = symbols.into_iter().map(function).collect();
    let short = short_tables(selection, tree, samples);
    Tables { short, functions, places, files: index.excerpts(files), exact }
}

fn short_tables(selection: &Selection, tree: &LineTree, samples: &Samples) -> Value {
    let profile = selection.code().profile();
    let events = selection.events().iter().map(|&id| &profile.events[id]);
    let events =
        events.map(|it| json!({ "name": plain(&it.name), "isTime": it.unit == Unit::Nanoseconds }));
    let thread = |Thread { pid, tid, name, process }: &Thread| json!({ "name": plain(name), "process": plain(process), "pid": pid, "tid": tid });
    json!({
        "title": appearance::title(selection),
        "summary": profile.graph.as_ref().map_or_else(|| quality::summary(profile), |_| "a Callgrind file".into()),
        "warnings": quality::warnings(profile),
        "callsMissed": profile.status.calls_missed,
        "events": Value::from_iter(events),
        "threads": Value::from_iter(profile.threads.iter().map(thread)),
        "libraries": Value::from_iter(profile.libraries.iter().map(|it| plain(it.name()))),
        "nodes": tree.nodes.len(),
        "tracks": samples.tracks,
        "slots": samples.slots,
        "step": samples.step,
        "estimated": profile.graph.is_some(),
    })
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
