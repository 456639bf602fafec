//! The project's hottest lines, with which the report opens.

use std::io::{self, Write};

use rprof_profile::analysis::{Cost, Costs, Overview};
use rprof_text::hot_lines::{Describer, how_to_get_lines};
use rprof_text::numbers::grouped;

use super::Report;
use crate::hot_lines;

/// So many of the project's lines fit a screen of 24 under the header.
const MOST_LINES: usize = 5;
const LEAST_PERCENT: f64 = 1.0;

pub fn write(out: &mut impl Write, report: &Report, overview: &Overview) -> io::Result<()> {
    if overview.lines.is_empty() {
        return Ok(());
    }
    let Report { selection, options, columns } = report;
    let (code, indent) = (selection.code(), " ".repeat(columns.width(1)));
    let describer = Describer::new(code, &options.sources);
    writeln!(out, "\n{}{}", hot_lines::TITLE, report.caveat())?;
    columns.write_heading(out, &["Cost"], "Function and line")?;
    // Where the cost is spread thinly, smaller shares are worth a line.
    let hottest = overview.lines.iter().find(|line| !code.is_system(line.symbol));
    let least = LEAST_PERCENT.min(hottest.map_or(0.0, |it| columns.percent(&it.costs)) / 4.0);
    let (mut own_lines, mut unlisted) = (0, 0);
    let mut rest: Costs = vec![Cost::default(); columns.total.len()].into();
    for line in &overview.lines {
        if columns.percent(&line.costs) < least || own_lines == MOST_LINES {
            unlisted += 1;
            rest.iter_mut().zip(&line.costs).for_each(|(sum, &cost)| *sum += cost);
            continue;
        }
        own_lines += usize::from(!code.is_system(line.symbol));
        let costs = columns.costs(&[&line.costs], &columns.total);
        let room = report.room(indent.len());
        let texts = hot_lines::lay_out(code, &describer, line, options.notation, room);
        for (index, text) in texts.iter().enumerate() {
            writeln!(out, "{}{}", if index == 0 { &costs } else { &indent }, text.text())?;
        }
    }
    if unlisted > 0 {
        writeln!(
            out,
            "{}… and {} more",
            columns.costs(&[&rest], &columns.total),
            grouped(unlisted)
        )?;
    }
    how_to_get_lines(overview).iter().try_for_each(|advice| writeln!(out, "{advice}"))
}
