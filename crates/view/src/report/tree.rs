//! Call trees and whole stacks as text.

use std::io::{self, Write};

use rprof_profile::analysis::{Branch, CallTree, Cost, Direction, Overview, StackTree};
use rprof_text::numbers::counted;
use rprof_text::shorten;

use super::columns::largest_percent;
use super::outline::{Fork, Line, Outline};
use super::{Calls, Layout, Report};
use crate::Scale;

/// The hot paths take the lowest of these percentages that keeps them within their lines.
const HOT_THRESHOLDS: [f64; 14] = [1., 1.5, 2., 3., 4., 5., 6., 8., 10., 12., 15., 20., 30., 50.];
const HOT_LINES: usize = 40;

/// Deeper forks get a number in place of more indentation.
const MOST_INDENTS: usize = 24;

/// A top-down tree that fits a screen, unless the project's own calls are deeper than that.
pub fn write_hot_paths(
    out: &mut impl Write,
    report: &Report,
    overview: Overview,
) -> io::Result<()> {
    let Overview { lines, paths } = overview;
    let (has_project, code, mut least) = (!lines.is_empty(), paths.code(), HOT_THRESHOLDS[0]);
    let stacks = &paths.cut_at_rare_functions(least / 100.0).fold_rounds();
    let (layout, direction) = (Layout::Graph, Direction::TopDown);
    let calls =
        Calls { layout, direction, threshold: least, depth: usize::MAX, breadth: usize::MAX };
    // Lines are scarce, so within a library only the main path gets them.
    let is_shown = |parent: &Branch, branch: &Branch| {
        let in_library = code.is_system(parent.symbol) && code.library(parent.symbol).is_some();
        !(has_project && in_library) || largest_percent(&branch.total, &parent.total) > 50.0
    };
    let tree = CallTree { stacks, direction, fold_recursion: true };
    let outline = Outline::grow_where(tree, calls, is_shown);
    let is_landmark =
        |it: &Branch| !code.is_system(it.symbol) || code.matches(it.symbol, &"main".into());
    let height = |lines: &[Line]| lines.len() + lines.iter().filter(|it| it.skipped > 0).count();
    let trunk = outline.main_lines(HOT_THRESHOLDS[HOT_THRESHOLDS.len() - 1], is_landmark);
    let room = HOT_LINES.max(height(&trunk) + HOT_LINES / 2);
    let mut lines = outline.lines(least);
    for threshold in HOT_THRESHOLDS {
        if height(&lines) <= room {
            break;
        }
        (lines, least) = (outline.main_lines(threshold, is_landmark), threshold);
    }
    writeln!(out, "\nHot paths{} ({least}% or more; -g shows the whole tree)", report.caveat())?;
    write_lines(out, report, &outline, &lines, layout)
}

pub fn write(
    out: &mut impl Write,
    report: &Report,
    stacks: &StackTree,
    calls: Calls,
) -> io::Result<()> {
    let Calls { layout, direction, threshold, .. } = calls;
    match layout {
        Layout::None => Ok(()),
        Layout::Flat | Layout::Folded => write_stacks(out, report, stacks, calls),
        Layout::Graph | Layout::Fractal => {
            let title = match direction {
                Direction::TopDown => "Callees, from the outermost function",
                Direction::BottomUp => "Callers, from the running function",
            };
            let whole = if layout == Layout::Fractal { " of the parent" } else { "" };
            writeln!(out, "\n{title}{} ({threshold}% or more{whole})", report.caveat())?;
            let outline =
                Outline::grow(CallTree { stacks, direction, fold_recursion: true }, calls);
            write_lines(out, report, &outline, &outline.lines(0.0), layout)
        }
    }
}

/// A function with one branch has it on the next line, not indented.
fn write_lines(
    out: &mut impl Write,
    report: &Report,
    outline: &Outline,
    lines: &[Line],
    layout: Layout,
) -> io::Result<()> {
    let columns = &report.columns;
    columns.write_heading(out, &["Self", "Total"], "Function")?;
    let blank = " ".repeat(columns.width(2));
    let of_parent = layout == Layout::Fractal || report.options.notation.scale == Scale::Parent;
    let mut guides: Vec<&str> = Vec::new();
    for line in lines {
        let entry = &outline.entries[line.entry];
        guides.truncate(line.level);
        let indent = indentation(&guides);
        if line.skipped > 0 {
            writeln!(out, "{blank}{indent}⋮ {}", counted(line.skipped as u64, "call"))?;
        }
        let (joint, guide) = match line.fork {
            Fork::Only => ("", None),
            Fork::Early => ("├ ", Some("│ ")),
            Fork::Last => ("└ ", Some("  ")),
        };
        guides.extend(guide);
        let parent = entry.parent.filter(|_| of_parent);
        let whole = parent.map_or(&columns.total, |parent| &outline.entries[parent].branch.total);
        let costs = columns.costs(&[&entry.branch.own, &entry.branch.total], whole);
        let start = format!("{costs}{indent}{joint}");
        let room = report.room(shorten::width(&start));
        writeln!(out, "{start}{}", name(report, &entry.branch, room))?;
        if entry.goes_on {
            writeln!(out, "{blank}{}⋮ (--max-stack shows more)", indentation(&guides))?;
        }
    }
    Ok(())
}

fn indentation(guides: &[&str]) -> String {
    match guides.len() {
        ..=MOST_INDENTS => guides.concat(),
        level => format!("{}[{level}] ", guides[..MOST_INDENTS].concat()),
    }
}

fn write_stacks(
    out: &mut impl Write,
    report: &Report,
    stacks: &StackTree,
    calls: Calls,
) -> io::Result<()> {
    let columns = &report.columns;
    let tree = CallTree { stacks, direction: Direction::TopDown, fold_recursion: true };
    let entries =
        Outline::grow(tree, Calls { depth: usize::MAX, breadth: usize::MAX, ..calls }).entries;
    let mut ends: Vec<_> = entries.iter().collect();
    ends.retain(|end| end.branch.own.iter().any(|&cost| cost != Cost::default()));
    ends.retain(|end| columns.percent(&end.branch.own) >= calls.threshold);
    ends.sort_by(|a, b| b.branch.own.cmp(&a.branch.own));

    writeln!(out, "\nStacks{} ({}% or more)", report.caveat(), calls.threshold)?;
    columns.write_heading(out, &["Self"], "Stack")?;
    let (separator, room) = match calls.layout {
        Layout::Folded => (";".to_owned(), usize::MAX),
        _ => (format!("\n{}", " ".repeat(columns.width(1))), report.room(columns.width(1))),
    };
    for end in ends.into_iter().take(calls.breadth) {
        let path = std::iter::successors(Some(end), |entry| Some(&entries[entry.parent?]));
        let mut names: Vec<_> =
            path.take(calls.depth).map(|entry| name(report, &entry.branch, room)).collect();
        if calls.direction == Direction::TopDown {
            names.reverse();
        }
        let costs = columns.costs(&[&end.branch.own], &columns.total);
        writeln!(out, "{costs}{}", names.join(&separator))?;
    }
    Ok(())
}

fn name(report: &Report, branch: &Branch, room: usize) -> String {
    let notes = [
        (branch.inlined, "inlined"),
        (branch.tail_call, "tail call"),
        (branch.recursive, "recursive"),
    ];
    let name = report.options.notation.name(report.selection.code(), branch.symbol);
    report.function(name, &notes, room)
}
