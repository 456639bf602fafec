//! A function's source and instructions, with their costs.

mod files;
mod instructions;
mod jumps;
mod source;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};

use crossterm::style::Stylize;
use rprof_profile::analysis::{
    Annotation, FlatProfile, Link, SortKey, Spot, StackTree, SymbolId, share,
};

pub use self::files::Files;
pub use self::instructions::Syntax;
use self::jumps::Jumps;
use crate::rows::{ListRow, Painter};
use crate::styled::Styling;
use crate::{Notation, Scale};
use rprof_text::plain;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub source: bool,
    pub instructions: bool,
    /// How many lines or instructions are shown around each one that has a cost.
    pub context: usize,
    pub notation: Notation,
    pub width: usize,
}

/// The functions in whose own lines most time is spent: the first, and up to two more that matter.
pub fn hottest(stacks: &StackTree) -> Vec<SymbolId> {
    let mut costs = BTreeMap::<SymbolId, u64>::new();
    for row in FlatProfile::of_tree(stacks, &[SortKey::Symbol, SortKey::SourceLine]).rows {
        let sum = costs.entry(row.key.symbol.expect("it is a key")).or_default();
        *sum = sum.saturating_add(row.own[0].weight);
    }
    let mut costs = Vec::from_iter(costs);
    costs.sort_by_key(|&(_, weight)| Reverse(weight));
    let matters = |rank, weight| rank == 0 || share(weight, stacks.total()[0].weight) >= 0.1;
    let ranked = costs.into_iter().take(3).enumerate();
    ranked.filter(|&(rank, (_, weight))| matters(rank, weight)).map(|(_, (it, _))| it).collect()
}

pub fn write(
    out: &mut impl Write,
    stacks: &StackTree,
    functions: &[SymbolId],
    files: &Files,
    options: Options,
) -> io::Result<()> {
    let styling = if io::stdout().is_terminal() { Styling::of_terminal() } else { Styling::None };
    let (code, painter) = (stacks.code(), Painter::new(stacks, options.notation, options.width));
    let flat = FlatProfile::of_tree(stacks, &[SortKey::Symbol]);
    for (index, &symbol) in functions.iter().enumerate() {
        let Some(costs) = flat.rows.iter().find(|row| row.key.symbol == Some(symbol)) else {
            continue;
        };
        let total = costs.inclusive[0].weight;
        let listing = Listing::new(stacks, symbol, total, files, options.context);
        let library = code.library_name(symbol);
        let whole = match options.notation.scale {
            Scale::Parent => ", shown as 100%",
            _ => "",
        };
        let event = plain(&code.profile().events[stacks.events()[0]].name);
        let facts = format!("{}: {} of {event}{whole}", plain(library), painter.cost(total, None));
        let name = options.notation.function(code.name(symbol), &[], options.width);
        let mut lines = vec![name.bold().into(), facts.stylize().into()];
        let mut add = |title, rows: Vec<ListRow>| {
            lines.extend([Default::default(), painter.heading(title)]);
            lines.extend(rows.iter().map(|row| painter.row(row, 0)));
        };
        if options.source {
            add("Source", listing.source());
        }
        if options.instructions {
            add("Instructions", listing.instructions());
        }
        if index > 0 {
            writeln!(out)?;
        }
        for line in lines {
            line.write(out, styling)?;
            writeln!(out)?;
        }
    }
    Ok(())
}

pub(crate) struct Listing<'a> {
    stacks: &'a StackTree<'a>,
    symbol: SymbolId,
    annotation: Annotation,
    jumps: Jumps<'a>,
    /// The function's inclusive weight.
    total: u64,
    files: &'a Files,
    context: usize,
}

impl<'a> Listing<'a> {
    pub fn new(
        stacks: &'a StackTree<'a>,
        symbol: SymbolId,
        total: u64,
        files: &'a Files,
        context: usize,
    ) -> Self {
        let (annotation, jumps) = (Annotation::of(stacks, symbol), Jumps::of(stacks, symbol));
        Self { stacks, symbol, annotation, jumps, total, files, context }
    }

    fn call(&self, link: &Link, indent: usize) -> ListRow {
        ListRow {
            text: format!("{:indent$}↳ ", "").dark_cyan().into(),
            ..ListRow::link(link, self.total)
        }
    }

    fn row(&self, spot: Option<&Spot>, place: String, text: String) -> ListRow {
        let [own, total] = spot.map_or([0; 2], |it| [it.own[0].weight, it.total[0].weight]);
        let mut row = ListRow::heading(place.dim());
        row.text.push(if spot.is_some() { text.bold() } else { text.stylize() });
        ListRow {
            costs: Some([own, total]),
            parent: Some(self.total),
            heat: share(own, self.total),
            ..row
        }
    }
}

fn warning(text: String) -> ListRow {
    ListRow::heading(format!(" {}", plain(&text)).dark_yellow())
}

/// The indices below `count` that are within `context` of one of the ascending `marks`. `None`
/// stands for a gap between them.
fn around(marks: impl Iterator<Item = usize>, context: usize, count: usize) -> Vec<Option<usize>> {
    let (mut shown, mut next) = (Vec::new(), 0);
    for mark in marks.filter(|&mark| mark < count) {
        let start = mark.saturating_sub(context);
        // A gap's own line might as well show the one line that it hides.
        if shown.is_empty() || start > next + 1 {
            shown.extend((!shown.is_empty()).then_some(None));
            next = start;
        }
        let end = mark.saturating_add(context).min(count - 1) + 1;
        shown.extend((next..end).map(Some));
        next = next.max(end);
    }
    shown
}

fn gap() -> ListRow {
    ListRow::remark("     ⋮".to_owned().dim())
}
