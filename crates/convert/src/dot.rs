//! The call graph in Graphviz's language.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rprof_profile::analysis::{
    CallGraph, Cost, Node, NodeId, Selection, Separation, StackTree, share,
};
use rprof_text::{numbers, shorten};

use crate::appearance::{self, Markup};

/// Graphviz refuses a string of 16 KiB, and an escaped character takes up to six bytes.
const LONGEST_TEXT: usize = 2000;

/// The least percentages of the total cost that are drawn.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    pub node: f64,
    pub edge: f64,
}

/// All calls from one function to another.
#[derive(Default)]
struct Edge {
    weight: u64,
    count: u64,
    repeats: bool,
}

/// Writes a node for each function and an edge for each call, with the first selected event.
pub fn write(out: &mut impl Write, selection: &Selection, least: Thresholds) -> io::Result<()> {
    let stacks = selection.tree();
    let graph = CallGraph::new(&stacks, &Separation::none(), |_| 0);
    let total = graph.total.first().copied().unwrap_or_default();
    let percent = |weight| 100.0 * share(weight, total.weight);
    let is_drawn = |id: NodeId| percent(weight(&graph.nodes[id].inclusive)) >= least.node;

    let title = shorten::elide(&appearance::title(selection), 120, 80).into_owned();
    let title = format!("{}\\n{}\\n ", escape(&title), escape(&appearance::total(selection)));
    writeln!(out, "digraph calls {{")?;
    writeln!(
        out,
        r#"  graph [label="{title}", labelloc=t, tooltip=" ", fontname=Helvetica, nodesep=0.2, ranksep=0.3];"#
    )?;
    writeln!(
        out,
        r#"  node [shape=box, style="rounded,filled", fontname=Helvetica, fontsize=12];"#
    )?;
    writeln!(out, "  edge [fontname=Helvetica, fontsize=11];")?;
    for (id, node) in graph.nodes.iter_enumerated().filter(|&(id, _)| is_drawn(id)) {
        write_node(out, id, node, &stacks, percent)?;
        let mut edges: BTreeMap<NodeId, Edge> = BTreeMap::new();
        for call in node.calls.iter().filter(|call| is_drawn(call.callee)) {
            let edge = edges.entry(call.callee).or_default();
            edge.weight = edge.weight.saturating_add(call.weight_once(0));
            edge.repeats |= call.repeats;
            edge.count = edge.count.saturating_add(call.count);
        }
        for (callee, edge) in edges {
            let is_counted = graph.counted.contains(&graph.nodes[callee].name);
            // A call back into a function costs nothing more, but may be on many stacks.
            let seen = if is_counted { 0.0 } else { 100.0 * share(edge.count, total.samples) };
            let is_frequent_recursion = edge.repeats || (edge.weight == 0 && seen >= least.edge);
            if percent(edge.weight) >= least.edge || is_frequent_recursion {
                let count = is_counted.then_some(edge.count);
                write_edge(out, (id, callee), percent(edge.weight), count)?;
            }
        }
    }
    writeln!(out, "}}")
}

fn write_node(
    out: &mut impl Write,
    id: NodeId,
    node: &Node,
    stacks: &StackTree,
    percent: impl Fn(u64) -> f64,
) -> io::Result<()> {
    let own = node.positions.iter().fold(0, |sum, (_, costs)| weight(costs).saturating_add(sum));
    let (own, total) = (percent(own), percent(weight(&node.inclusive)));
    let library = escape(node.symbol.map_or("", |symbol| stacks.code().library_name(symbol)));
    let cycle = stacks.exact().and_then(|exact| exact.functions[node.symbol?].cycle);
    let cycle = cycle.map(|number| format!(" (cycle {number})")).unwrap_or_default();
    let name = escape(&appearance::short_name(&node.name)) + &cycle;
    writeln!(
        out,
        r#"  {} [label="{library}\n{name}\n{total:.2}%\n({own:.2}%)", tooltip="{}", fillcolor="{}", color="{}", fontsize={:.0}];"#,
        id.raw(),
        escape(&node.name),
        heat(total, 0.06, 0.5, 1.0),
        heat(total, 0.15, 0.9, 0.65),
        12.0 + 1.4 * own.sqrt(),
    )
}

fn write_edge(
    out: &mut impl Write,
    (caller, callee): (NodeId, NodeId),
    percent: f64,
    count: Option<u64>,
) -> io::Result<()> {
    let cost = (percent > 0.0).then(|| format!(" {percent:.2}%"));
    let count = count.map(|count| format!(" {}×", numbers::grouped(count)));
    writeln!(
        out,
        r#"  {} -> {} [label="{}", style={}, color="{}", penwidth={:.1}, weight={:.0}];"#,
        caller.raw(),
        callee.raw(),
        Vec::from_iter(cost.into_iter().chain(count)).join("\\n"),
        if percent > 0.0 { "solid" } else { "dashed" },
        heat(percent, 0.15, 0.9, 0.65),
        1.0 + percent.min(100.0) / 20.0,
        1.0 + percent.min(100.0),
    )
}

fn weight(costs: &[Cost]) -> u64 {
    costs.first().map_or(0, |cost| cost.weight)
}

/// From pale yellow to red, as hue, saturation and value.
fn heat(percent: f64, palest: f64, deepest: f64, value: f64) -> String {
    let heat = (percent / 100.0).min(1.0).sqrt();
    format!("{:.3} {:.3} {value:.3}", 0.14 - 0.12 * heat, palest + (deepest - palest) * heat)
}

/// Graphviz reads entities in a quoted string, and gives a backslash many meanings.
fn escape(text: &str) -> String {
    Markup(&shorten::elide(text, LONGEST_TEXT, LONGEST_TEXT / 2)).to_string().replace('\\', r"\\")
}
