//! Lists with a self and a total cost on each line: those of `annotate` and the interactive report.

use crossterm::style::Stylize;
use rprof_profile::Unit;
use rprof_profile::analysis::{Code, Link, SourceLine, StackTree, SymbolId, share};
use rprof_text::numbers::grouped;
use rprof_text::{plain, shorten};

use crate::styled::{Line, Span};
use crate::{Notation, Scale};

const GAP: &str = "  ";
const BAR: usize = 8;
const CALLS: usize = 11;
const LIBRARY: usize = 18;

/// Names are spelled only when a row is painted, so a list of all functions costs little.
#[derive(Clone, Debug, Default)]
pub struct ListRow {
    /// The self and the total weight. A heading has none, and starts at the margin.
    pub costs: Option<[u64; 2]>,
    /// What [`Scale::Parent`] compares them with, if not with everything.
    pub parent: Option<u64>,
    /// From 0 to 1: how much of the time that the list is about is spent right here.
    pub heat: f64,
    pub depth: usize,
    /// It comes before the function's name.
    pub text: Line,
    pub symbol: Option<SymbolId>,
    /// Set if it stands for a line of source.
    pub source: Option<SourceLine>,
    pub calls: Option<u64>,
    pub inlined: bool,
    pub tail_call: bool,
    pub recursive: bool,
    pub cycle: Option<usize>,
}

impl ListRow {
    pub fn heading(text: Span) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// In the column of names, without costs.
    pub fn remark(text: Span) -> Self {
        Self { costs: Some([0, 0]), ..Self::heading(text) }
    }

    pub fn heated(&self, text: String) -> Span {
        match self.heat {
            0.1.. => text.red().bold(),
            0.02.. => text.dark_yellow(),
            _ => text.stylize(),
        }
    }

    /// A call of, or from, a function that costs `parent` in all.
    pub fn link(link: &Link, parent: u64) -> Self {
        Self {
            costs: Some([0, link.costs[0].weight]),
            parent: Some(parent),
            symbol: Some(link.symbol),
            calls: link.calls,
            inlined: link.inlined,
            tail_call: link.tail_call,
            ..Self::default()
        }
    }
}

/// The optional columns of a list.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras {
    pub no_self: bool,
    pub bar: bool,
    pub calls: bool,
    pub library: bool,
}

/// Paints rows, which are about the first event of a tree.
#[derive(Clone, Copy)]
pub struct Painter<'a> {
    pub code: &'a Code<'a>,
    pub notation: Notation,
    pub extras: Extras,
    pub width: usize,
    total: u64,
    unit: Unit,
}

impl<'a> Painter<'a> {
    pub fn new(stacks: &StackTree<'a>, notation: Notation, width: usize) -> Self {
        let code = stacks.code();
        let unit =
            stacks.events().first().map_or(Unit::Count, |&id| code.profile().events[id].unit);
        let total = stacks.total().first().map_or(0, |cost| cost.weight);
        Self { code, notation, extras: Extras::default(), width, total, unit }
    }

    pub fn cost(&self, weight: u64, parent: Option<u64>) -> String {
        let scale = self.notation.scale;
        let whole = parent.filter(|_| scale == Scale::Parent).unwrap_or(self.total);
        if weight == 0 { String::new() } else { scale.cost(weight, whole, self.unit) }
    }

    pub fn cost_width(&self) -> usize {
        self.notation.scale.width(self.total, self.unit)
    }

    pub fn name(&self, symbol: SymbolId) -> &'a str {
        self.notation.name(self.code, symbol)
    }

    pub fn heading(&self, title: &str) -> Line {
        let cells = ["Self", "Total", "", "Calls", "Library"].map(|text| text.to_owned().bold());
        let mut line = self.columns(cells);
        line.push(title.to_owned().bold());
        line
    }

    pub fn row(&self, row: &ListRow, indent: usize) -> Line {
        let Some([own, total]) = row.costs else { return row.text.clone() };
        let library = row.symbol.map_or("", |symbol| self.code.library_name(symbol));
        let mut line = self.columns([
            row.heated(self.cost(own, row.parent)),
            self.cost(total, row.parent).stylize(),
            bar(share(total, self.total)).dark_cyan(),
            row.calls.map(grouped).unwrap_or_default().stylize(),
            shorten::elide(&plain(library), LIBRARY, LIBRARY - 1).into_owned().dim(),
        ]);
        line.push(" ".repeat(indent).stylize());
        line.append(row.text.clone());
        if let Some(symbol) = row.symbol {
            let cycle = format!("cycle {}", row.cycle.unwrap_or(0));
            let calls = row.calls.filter(|_| !self.extras.calls);
            let count = rprof_text::numbers::counted(calls.unwrap_or(0), "call");
            let notes = [
                (row.inlined, "inlined"),
                (row.tail_call, "tail call"),
                (row.recursive, "recursive"),
                (row.cycle.is_some(), &cycle),
                (calls.is_some(), &count),
            ];
            let room = self.width.saturating_sub(line.width()).max(2);
            let (name, notes) = self.notation.parts(self.name(symbol), &notes, room);
            line.push(name.stylize());
            line.push(notes.dim());
        }
        line
    }

    fn columns(&self, [own, total, bar, calls, library]: [Span; 5]) -> Line {
        let cost = self.cost_width();
        let right = |span: Span, width: usize| (format!("{:>width$}", span.content()), span);
        let left = |span: Span, width: usize| (format!("{:<width$}", span.content()), span);
        let cells = [
            (!self.extras.no_self).then(|| right(own, cost)),
            Some(right(total, cost)),
            self.extras.bar.then(|| left(bar, BAR)),
            self.extras.calls.then(|| right(calls, CALLS)),
            self.extras.library.then(|| left(library, LIBRARY)),
        ];
        let mut line = Line::from(" ".to_owned().stylize());
        for (padded, span) in cells.into_iter().flatten() {
            line.push(span.style().apply(padded + GAP));
        }
        line
    }
}

fn bar(share: f64) -> String {
    let eighths = (share.min(1.0) * (8 * BAR) as f64).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
