//! The flame graph, with its roots at the top.

use std::ops::Range;

use crossterm::style::{Color, Stylize};
use rprof_profile::analysis::{Branch, CallTree, Code, SymbolId};
use rprof_text::shorten;
use rustc_hash::FxBuildHasher;

use crate::Notation;
use crate::rows::ListRow;
use crate::styled::Line;

/// Of the 256 colours: oranges for the program, and blues for the system's libraries.
const PROGRAM: [u8; 6] = [209, 214, 215, 216, 221, 222];
const SYSTEM: [u8; 4] = [110, 116, 117, 152];
const SELECTED: u8 = 27;
const FOUND: u8 = 213;

/// The bars that are a column wide or more, in the order of a tree's rows.
pub fn layout(
    tree: CallTree,
    zoom: &[SymbolId],
    width: usize,
) -> (Vec<ListRow>, Vec<Range<usize>>) {
    let (mut rows, mut columns) = (Vec::new(), Vec::new());
    let whole = tree.stacks.total().first().map_or(0, |cost| cost.weight);
    let under = |parent: Option<&Branch>, span: Range<f64>, depth: usize| {
        let total = parent.map_or(whole, |parent| parent.total[0].weight);
        let mut branches = tree.branches(parent);
        let zoomed = branches.iter().position(|it| Some(&it.symbol) == zoom.get(depth));
        if let Some(zoomed) = zoomed {
            return vec![(branches.swap_remove(zoomed), span, depth, total)];
        }
        let mut start = span.start;
        let place = |branch: Branch| {
            let length = (span.end - span.start) * branch.total[0].weight as f64 / total as f64;
            start += length;
            (length >= 0.5).then_some((branch, start - length..start, depth, total))
        };
        branches.into_iter().map_while(place).collect::<Vec<_>>().into_iter().rev().collect()
    };
    let mut pending = under(None, 0.0..width as f64, 0);
    while let Some((branch, span, depth, parent)) = pending.pop() {
        let cells = span.start.round() as usize..span.end.round() as usize;
        if cells.is_empty() {
            continue;
        }
        columns.push(cells);
        rows.push(ListRow {
            costs: Some([branch.own[0].weight, branch.total[0].weight]),
            parent: Some(parent),
            depth,
            symbol: Some(branch.symbol),
            inlined: branch.inlined,
            tail_call: branch.tail_call,
            recursive: branch.recursive,
            ..ListRow::default()
        });
        pending.extend(under(Some(&branch), span, depth + 1));
    }
    (rows, columns)
}

pub struct Bar {
    pub symbol: SymbolId,
    pub columns: Range<usize>,
    pub is_selected: bool,
    pub is_found: bool,
}

/// The bars of one depth, from left to right.
pub fn paint(code: &Code, notation: Notation, bars: impl Iterator<Item = Bar>) -> Line {
    let (mut line, mut column) = (Line::default(), 0);
    for Bar { symbol, columns, is_selected, is_found } in bars {
        line.push(" ".repeat(columns.start.saturating_sub(column)).stylize());
        column = columns.end;
        let label = shorten::for_box(notation.bare_name(code, symbol), columns.len() - 1);
        let text = Line::from(format!("▏{label}").stylize()).fit(columns.len()).text();
        let shades: &[u8] = if code.is_system(symbol) { &SYSTEM } else { &PROGRAM };
        let hash = std::hash::BuildHasher::hash_one(&FxBuildHasher, code.bare_name(symbol));
        let shade = if is_found { FOUND } else { shades[hash as usize % shades.len()] };
        let bar = text.clone().with(Color::AnsiValue(16)).on(Color::AnsiValue(shade));
        line.push(match (is_selected, is_found) {
            (true, _) => {
                text.with(Color::AnsiValue(SELECTED)).on(Color::AnsiValue(231)).reverse().bold()
            }
            (_, true) => bar.underlined(),
            _ => bar,
        });
    }
    line
}
