//! The costs at the start of each line of a table or tree.

use std::io::{self, Write};

use rprof_profile::analysis::{Cost, Costs, Selection, share};

use super::Options;
use crate::numbers::grouped;
use crate::{plain, shorten};

/// For each measure (self, total) and each event: a share, then its samples and weight if asked for.
pub struct Columns {
    pub total: Costs,
    events: Vec<String>,
    cells: Vec<Cell>,
}

struct Cell {
    event: usize,
    content: Content,
    width: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Share,
    Samples,
    Weight,
}

const GAP: usize = 2;

impl Columns {
    pub fn new(selection: &Selection, options: &Options) -> Self {
        let names =
            selection.events().iter().map(|&id| &selection.code().profile().events[id].name);
        let events: Vec<String> = names.map(|name| plain(name).into_owned()).collect();
        let mut cells = Vec::new();
        for (event, total) in selection.total().iter().enumerate() {
            let name_width = if events.len() > 1 { shorten::width(&events[event]) } else { 0 };
            let mut add = |content, width: usize| cells.push(Cell { event, content, width });
            add(Content::Share, name_width.max("100.0%".len()));
            if options.show_samples {
                add(Content::Samples, grouped(total.samples).len().max("Samples".len()));
            }
            if options.show_weights {
                add(Content::Weight, grouped(total.weight).len().max("Period".len()));
            }
        }
        Self { total: selection.total().into(), events, cells }
    }

    /// The largest percentage that `costs` have of any event.
    pub fn percent(&self, costs: &[Cost]) -> f64 {
        largest_percent(costs, &self.total)
    }

    /// The characters that `measures` take, with the gap after them.
    pub fn width(&self, measures: usize) -> usize {
        measures * self.cells.iter().map(|cell| GAP + cell.width).sum::<usize>() + GAP
    }

    /// The names of the measures and then `rest`, under a line of events if there are several.
    pub fn write_heading(
        &self,
        out: &mut impl Write,
        measures: &[&str],
        rest: &str,
    ) -> io::Result<()> {
        if self.events.len() > 1 {
            let events = self.line(measures, |_, cell| match cell.content {
                Content::Share => self.events[cell.event].clone(),
                _ => String::new(),
            });
            writeln!(out, "{}", events.trim_end())?;
        }
        let names = self.line(measures, |&measure, cell| match cell.content {
            Content::Share => measure.to_owned(),
            Content::Samples => "Samples".to_owned(),
            Content::Weight => "Period".to_owned(),
        });
        writeln!(out, "{names}{}", rest.trim_end())
    }

    /// The costs of one line, as shares of `whole`.
    pub fn costs(&self, measures: &[&Costs], whole: &[Cost]) -> String {
        self.line(measures, |costs, cell| {
            let cost = costs[cell.event];
            match (cell.content, 100.0 * share(cost.weight, whole[cell.event].weight)) {
                _ if cost == Cost::default() => "-".to_owned(),
                (Content::Share, ..0.05) => "<0.1%".to_owned(),
                (Content::Share, percent) => format!("{percent:.1}%"),
                (Content::Samples, _) => grouped(cost.samples),
                (Content::Weight, _) => grouped(cost.weight),
            }
        })
    }

    fn line<M>(&self, measures: &[M], text: impl Fn(&M, &Cell) -> String) -> String {
        let cells = measures.iter().flat_map(|m| self.cells.iter().map(move |cell| (m, cell)));
        let padded = cells.map(|(m, cell)| format!("{:>1$}", text(m, cell), GAP + cell.width));
        padded.chain([" ".repeat(GAP)]).collect()
    }
}

pub fn largest_percent(costs: &[Cost], whole: &[Cost]) -> f64 {
    // Multiplying first keeps a share that is exactly at a limit from falling just below it.
    let percent =
        |(cost, whole): (&Cost, &Cost)| 100.0 * cost.weight as f64 / whole.weight.max(1) as f64;
    costs.iter().zip(whole).map(percent).fold(0.0, f64::max)
}
