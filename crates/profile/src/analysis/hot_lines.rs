//! The lines of the project, each with the cost of the system code that it calls.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::stack_tree::TOP;
use super::{Code, Costs, Site, SourceLine, StackTree, SymbolId, cost, share};

/// A callee with less of a line's cost does not explain it.
const NOTABLE_CALLEE: f64 = 0.25;

/// A line, or a whole function if its lines are unknown. Each sample is in exactly one, so
/// `[outside the project]`, `[truncated]` and unsampled cost have one too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HotLine {
    /// If it has code of several, as with a closure or a template, the one with most of its cost.
    pub symbol: SymbolId,
    pub source: SourceLine,
    pub costs: Costs,
    /// The system function that takes most, and then each that takes over half of the one before.
    /// The weights are of the first event.
    pub spent_on: Vec<(SymbolId, u64)>,
}

/// What one function has of a line.
struct Part {
    line: HotLine,
    /// The rows of the system functions that it calls.
    callees: Vec<u32>,
}

impl HotLine {
    /// The lines that were running, whoever wrote them, the most costly first.
    pub fn of_all_code(stacks: &StackTree) -> Vec<Self> {
        lines(stacks, |_| false, |site| site.source)
    }

    /// Whether the project's cost at `site` is listed under its line, and not under its function.
    pub fn has_line(code: &Code, site: &Site) -> bool {
        names_a_line(code.own_line(site))
    }

    /// For a tree whose plumbing is folded.
    pub(super) fn of_project(stacks: &StackTree) -> Vec<Self> {
        let is_callee = |row| !stacks.is_project(stacks.sites(row).start);
        lines(stacks, is_callee, |site| stacks.code().own_line(site))
    }
}

fn names_a_line(SourceLine { file, line }: SourceLine) -> bool {
    file.is_some() && line > 0
}

fn lines(
    stacks: &StackTree,
    is_callee: impl Fn(u32) -> bool,
    line_of: impl Fn(&Site) -> SourceLine,
) -> Vec<HotLine> {
    let mut parts = FxHashMap::<(SourceLine, SymbolId), Part>::default();
    let mut outermost = stacks.children(TOP).peekable();
    for at in stacks.subtree(TOP).skip(1) {
        if outermost.next_if_eq(&at).is_none() && is_callee(at) {
            continue;
        }
        let mut callees = stacks.children(at).filter(|&it| is_callee(it)).peekable();
        if !stacks.is_sampled(at) && callees.peek().is_none() {
            continue;
        }
        let site = stacks.code().site(stacks.sites(at).end - 1);
        let (symbol, source) = (site.symbol, line_of(site));
        let part = parts.entry((source, symbol)).or_insert_with(|| {
            let costs = cost::zero(stacks.events().len());
            let line = HotLine { symbol, source, costs, spent_on: Vec::new() };
            Part { line, callees: Vec::new() }
        });
        cost::add(&mut part.line.costs, stacks.own(at));
        for callee in callees {
            cost::add(&mut part.line.costs, stacks.inclusive(callee));
            part.callees.push(callee);
        }
    }
    let mut parts = Vec::from_iter(parts.into_values());
    parts.sort_unstable_by(|Part { line: a, .. }, Part { line: b, .. }| {
        (a.source, &b.costs, a.symbol).cmp(&(b.source, &a.costs, b.symbol))
    });
    parts.dedup_by(|part, first| {
        let is_same = first.line.source == part.line.source && names_a_line(part.line.source);
        if is_same {
            cost::add(&mut first.line.costs, &part.line.costs);
            first.callees.append(&mut part.callees);
        }
        is_same
    });
    let finish = |Part { line, callees }| HotLine {
        spent_on: spent_on(stacks, callees, line.costs[0].weight),
        ..line
    };
    let mut lines = Vec::from_iter(parts.into_iter().map(finish));
    lines.sort_by(|a, b| b.costs.cmp(&a.costs));
    lines
}

fn spent_on(stacks: &StackTree, mut rows: Vec<u32>, whole: u64) -> Vec<(SymbolId, u64)> {
    let symbol = |row: &u32| stacks.code().site(stacks.sites(*row).start).symbol;
    let weight = |rows: &[u32]| {
        let costs = rows.iter().filter_map(|&row| stacks.inclusive(row).next());
        costs.fold(0_u64, |sum, cost| sum.saturating_add(cost.weight))
    };
    let mut path: Vec<(SymbolId, u64)> = Vec::new();
    loop {
        rows.sort_unstable_by_key(symbol);
        let calls = rows.chunk_by(|a, b| symbol(a) == symbol(b)).map(|it| (weight(it), it));
        let is_notable = |&(weight, _): &(u64, _)| match path.last() {
            Some(&(_, above)) => weight > above / 2,
            None => share(weight, whole) >= NOTABLE_CALLEE,
        };
        let Some((weight, call)) = calls.min_by_key(|it| Reverse(it.0)).filter(is_notable) else {
            return path;
        };
        path.push((symbol(&call[0]), weight));
        rows = call.iter().flat_map(|&row| stacks.children(row)).collect();
    }
}
