//! The Firefox Profiler's processed format, compressed with gzip.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use rprof_profile::analysis::{Code, Selection, SymbolId, plain};
use rprof_profile::{Library, LibraryKind, Profile, Samples, Thread, Unit};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::gzip::gzip;
use crate::line_tree::{LineTree, TOP};
use crate::table::Table;

/// The first in which threads share their tables. The profiler upgrades it as it loads.
const FORMAT_VERSION: u32 = 60;
const GECKO_VERSION: u32 = 32;

const CATEGORIES: [(&str, &str); 4] =
    [("Other", "grey"), ("User", "yellow"), ("Kernel", "orange"), ("JIT", "green")];
const LIBRARY_RESOURCE: u8 = 1;

const MOST_PARTS_OF_A_WAIT: u64 = 1000;
const SHORTEST_PART: u64 = 10_000_000;

/// Writes every sample of the first selected event, with its time and thread.
pub fn write(out: &mut impl Write, selection: &Selection) -> io::Result<()> {
    let profile = selection.code().profile();
    let tree = LineTree::new(selection);
    let event = selection.events().first().map(|&id| &profile.events[id]);
    let is_time = event.is_none_or(|event| event.unit == Unit::Nanoseconds);
    let is_cpu =
        !profile.run.off_cpu && (is_time || event.is_some_and(|it| it.name.contains("cycles")));
    let nodes = || tree.nodes.iter().skip(1);
    let stack_table = StackTable {
        frame: Column(|| nodes().map(|node| node.place)),
        prefix: Column(|| nodes().map(|node| stack_index(node.parent))),
        length: nodes().len(),
    };
    let threads = by_thread(selection);
    let threads = threads.iter().map(|(thread, samples)| ThreadEntry {
        description: describe(thread, samples),
        samples: sample_table(samples, &tree, is_time, is_cpu),
    });
    let document = Document {
        meta: meta(selection, is_time),
        libs: profile.libraries.iter().map(library).collect(),
        shared: Shared { short_tables: shared(selection.code(), &tree), stack_table },
        threads: Column(|| threads.clone()),
    };
    gzip(out, |out| Ok(serde_json::to_writer(out, &document)?))
}

/// An array that is written as its values are computed, and so takes no memory.
struct Column<F>(F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Column<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

#[derive(Serialize)]
struct Document<S, T> {
    meta: Value,
    libs: Value,
    shared: Shared<S>,
    threads: T,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Shared<S> {
    #[serde(flatten)]
    short_tables: Value,
    stack_table: S,
}

#[derive(Serialize)]
struct StackTable<F, P> {
    frame: F,
    prefix: P,
    length: usize,
}

#[derive(Serialize)]
struct ThreadEntry<S> {
    #[serde(flatten)]
    description: Value,
    samples: S,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SampleTable<S, T, W, C> {
    stack: S,
    time_deltas: T,
    weight: W,
    weight_type: &'static str,
    /// The profiler draws its activity graphs from this, and picks the threads to show first.
    #[serde(rename = "threadCPUDelta", skip_serializing_if = "Option::is_none")]
    cpu: Option<C>,
    length: usize,
}

fn sample_table(samples: &Samples, tree: &LineTree, is_time: bool, is_cpu: bool) -> impl Serialize {
    let times = || samples.iter().map(|sample| sample.time);
    let weights = || samples.iter().map(|sample| sample.weight);
    let deltas = move || times().zip([0].into_iter().chain(times())).map(|(now, then)| now - then);
    let shown = move |weight| if is_time { milliseconds(weight) } else { weight as f64 };
    SampleTable {
        stack: Column(|| tree.ends_of(samples.iter().map(|it| it.stack)).map(stack_index)),
        time_deltas: Column(move || deltas().map(milliseconds)),
        weight: Column(move || weights().map(shown)),
        weight_type: if is_time { "tracing-ms" } else { "samples" },
        cpu: is_cpu.then_some(Column(weights)),
        length: samples.len(),
    }
}

/// The table has no row for the top of the tree.
fn stack_index(node: u32) -> Option<u32> {
    node.checked_sub(TOP + 1)
}

fn milliseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e6
}

/// The samples of each thread in order of time. A renamed thread goes by its last name.
fn by_thread<'a>(selection: &Selection<'a>) -> Vec<(&'a Thread, Samples)> {
    let Profile { threads, status, samples, .. } = selection.code().profile();
    // The profiler takes a sample for an instant, so a long wait has to become many.
    let end = samples.iter().map(|sample| sample.time).fold(status.duration, u64::max);
    let step = (end / MOST_PARTS_OF_A_WAIT).max(SHORTEST_PART);
    let mut by_id = vec![Samples::default(); threads.len()];
    for (.., sample) in selection.samples_in_slots(step).filter(|&(column, ..)| column == 0) {
        by_id[sample.thread.index()].push(sample);
    }
    let mut joined = BTreeMap::<_, (_, Samples)>::new();
    for (thread, mut samples) in threads.iter().zip(by_id).filter(|(_, it)| !it.is_empty()) {
        if let Some((_, mut earlier)) = joined.remove(&(thread.pid, thread.tid)) {
            earlier.extend(&samples);
            samples = earlier;
        }
        joined.insert((thread.pid, thread.tid), (thread, samples));
    }
    joined.values_mut().for_each(|(_, samples)| samples.sort_by_time());
    joined.into_values().collect()
}

fn describe(thread: &Thread, samples: &Samples) -> Value {
    json!({
        "name": plain(&thread.name),
        "processName": plain(&thread.process),
        "pid": thread.pid.to_string(),
        "tid": thread.tid,
        "isMainThread": thread.pid == thread.tid,
        "processType": "default",
        "processStartupTime": 0,
        "processShutdownTime": null,
        "registerTime": samples.get(0).map(|sample| milliseconds(sample.time)),
        "unregisterTime": null,
        "pausedRanges": [],
        "markers": empty_table(&["data", "name", "startTime", "endTime", "phase", "category"]),
    })
}

fn meta(selection: &Selection, is_time: bool) -> Value {
    let Profile { run, .. } = selection.code().profile();
    let total = selection.total().first().filter(|total| is_time && total.samples > 0);
    let cpu_unit = if is_time { "ns" } else { "variable CPU cycles" };
    let category =
        |(name, color)| json!({ "name": name, "color": color, "subcategories": ["Other"] });
    json!({
        "preprocessedProfileVersion": FORMAT_VERSION,
        "version": GECKO_VERSION,
        "product": plain(run.command.first().map_or("rprof", String::as_str)),
        "arguments": plain(&run.command.join(" ")),
        "oscpu": plain(&format!("Linux {}", run.kernel)),
        "importedFrom": "rprof",
        "interval": total.map_or(1.0, |total| milliseconds((total.weight / total.samples).max(1))),
        "startTime": run.started_at as f64 * 1e3,
        "processType": 0,
        "stackwalk": 1,
        "categories": CATEGORIES.map(category),
        "markerSchema": [],
        "sampleUnits": { "time": "ms", "eventDelay": "ms", "threadCPUDelta": cpu_unit },
        "symbolicated": true,
        "symbolicationNotSupported": true,
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
    })
}

fn library(library: &Library) -> Value {
    let (name, path) = (plain(library.name()), plain(&library.path));
    json!({
        "name": name,
        "debugName": name,
        "path": path,
        "debugPath": path,
        "arch": "",
        "breakpadId": "",
        "codeId": library.build_id.as_ref().map(ToString::to_string),
    })
}

fn category(code: &Code, symbol: SymbolId) -> u8 {
    match code.library(symbol).map(|id| code.profile().libraries[id].kind) {
        None | Some(LibraryKind::Unmapped | LibraryKind::Unsampled) => 0,
        Some(LibraryKind::Binary | LibraryKind::Unreadable) => 1,
        Some(LibraryKind::Kernel) => 2,
        Some(LibraryKind::Jit) => 3,
    }
}

/// The tables that all threads refer to, but for the stacks.
fn shared(code: &Code, tree: &LineTree) -> Value {
    let Profile { libraries, files, .. } = code.profile();
    let mut strings: Table<Cow<str>> = Table::default();
    let (mut functions, mut sources) = (Table::default(), Table::default());
    let places = || tree.places.iter();
    // A line counts in its function's file, so one from another file is left unknown.
    let lines = places().map(|place| {
        let is_known = place.source.line > 0 && place.source.file == code.label(place.symbol).file;
        is_known.then_some(place.source.line)
    });
    let frame_table = table(
        json!({
            "func": Value::from_iter(places().map(|place| functions.id(place.symbol))),
            "category": Value::from_iter(places().map(|place| category(code, place.symbol))),
            "inlineDepth": Value::from_iter(places().map(|place| place.inline_depth.min(255))),
            "line": Value::from_iter(lines),
        }),
        json!({ "address": -1, "subcategory": 0, "nativeSymbol": null, "innerWindowID": 0, "column": null }),
    );
    let symbols = || functions.rows().iter().copied();
    let resource = |symbol| code.library(symbol).map_or(-1, |id| i64::from(id.raw()));
    let function_table = table(
        json!({
            "name": Value::from_iter(symbols().map(|it| strings.id(code.name(it).into()))),
            "resource": Value::from_iter(symbols().map(resource)),
            "source": Value::from_iter(symbols().map(|it| Some(sources.id(code.label(it).file?)))),
        }),
        json!({ "isJS": false, "relevantForJS": false, "lineNumber": null, "columnNumber": null }),
    );
    let resource_table = table(
        json!({
            "lib": Value::from_iter(0..libraries.len()),
            "name": Value::from_iter(libraries.iter().map(|it| strings.id(plain(it.name())))),
        }),
        json!({ "host": null, "type": LIBRARY_RESOURCE }),
    );
    let paths = Value::from_iter(sources.rows().iter().map(|&it| strings.id(plain(&files[it]))));
    json!({
        "frameTable": frame_table,
        "funcTable": function_table,
        "resourceTable": resource_table,
        "sources": table(json!({ "filename": paths }), json!({ "uuid": null })),
        "nativeSymbols": empty_table(&["libIndex", "address", "name", "functionSize"]),
        "stringArray": strings.rows(),
    })
}

/// A table of these columns, and of others that have the same value in every row.
fn table(mut columns: Value, constants: Value) -> Value {
    let first = columns.as_object().and_then(|columns| columns.values().next()?.as_array());
    let length = first.map_or(0, Vec::len);
    for (name, value) in constants.as_object().into_iter().flatten() {
        columns[name] = vec![value.clone(); length].into();
    }
    columns["length"] = length.into();
    columns
}

fn empty_table(columns: &[&str]) -> Value {
    table(columns.iter().map(|&name| (name, json!([]))).collect(), Value::Null)
}
