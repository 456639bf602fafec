//! The costs at the start of each line of a table or tree.

use std::io::{self, Write};

use rprof_profile::Unit;
use rprof_profile::analysis::{Cost, Costs, Ratio, Selection};
use rprof_text::numbers::{grouped, ratio};
use rprof_text::{plain, shorten};

use super::Options;
use crate::Scale;

/// For each measure (self, total): each event's share, with its samples and weight if asked for,
/// and then the ratios between events.
pub struct Columns {
    pub total: Costs,
    cells: Vec<Cell>,
}

struct Cell {
    content: Content,
    /// What stands above its heading. Only several events need that.
    caption: String,
    width: usize,
}

/// The numbers are columns of costs.
enum Content {
    Cost(usize, Scale, Unit),
    Samples(usize),
    Weight(usize),
    Ratio(Ratio),
}

const GAP: usize = 2;

impl Columns {
    pub fn new(selection: &Selection, options: &Options) -> Self {
        let mut cells = Vec::new();
        let mut add = |content, caption: &str, widest: &[&str]| {
            let caption = plain(caption).into_owned();
            let width =
                widest.iter().map(|text| text.len()).fold(shorten::width(&caption), usize::max);
            cells.push(Cell { content, caption, width });
        };
        let (profile, events) = (selection.code().profile(), selection.events());
        let ratios = Ratio::all(selection);
        let is_detailed = options.show_samples || options.show_weights;
        for (column, (&event, total)) in events.iter().zip(selection.total()).enumerate() {
            // The rows are in the order of the first column.
            if column > 0 && !is_detailed && ratios.iter().any(|ratio| ratio.replaces(column)) {
                continue;
            }
            let name = rprof_text::events::marked_name(profile, event);
            let caption = if events.len() > 1 { &name } else { "" };
            let (scale, unit) = (options.notation.scale, profile.events[event].unit);
            let widest = " ".repeat(scale.width(total.weight, unit));
            add(Content::Cost(column, scale, unit), caption, &[&widest]);
            if options.show_samples && profile.graph.is_none() {
                add(Content::Samples(column), "", &["Samples", &grouped(total.samples)]);
            }
            if options.show_weights {
                add(Content::Weight(column), "", &["Period", &grouped(total.weight)]);
            }
        }
        for ratio in ratios {
            add(Content::Ratio(ratio.clone()), &ratio.name, &["100.0%"]);
        }
        Self { total: selection.total().into(), cells }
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
        let captions = self.line(measures, |_, cell| cell.caption.clone());
        if !captions.trim_end().is_empty() {
            writeln!(out, "{}", captions.trim_end())?;
        }
        let names = self.line(measures, |&measure, cell| match cell.content {
            Content::Cost(..) | Content::Ratio(_) => measure.to_owned(),
            Content::Samples(_) => "Samples".to_owned(),
            Content::Weight(_) => "Period".to_owned(),
        });
        writeln!(out, "{names}{}", rest.trim_end())
    }

    /// The costs of one line, as shares of `whole`.
    pub fn costs(&self, measures: &[&Costs], whole: &[Cost]) -> String {
        self.line(measures, |costs, cell| cell.content.text(costs, whole).unwrap_or("-".to_owned()))
    }

    fn line<M>(&self, measures: &[M], text: impl Fn(&M, &Cell) -> String) -> String {
        let cells = measures.iter().flat_map(|m| self.cells.iter().map(move |cell| (m, cell)));
        let padded = cells.map(|(m, cell)| format!("{:>1$}", text(m, cell), GAP + cell.width));
        padded.chain([" ".repeat(GAP)]).collect()
    }
}

impl Content {
    fn text(&self, costs: &[Cost], whole: &[Cost]) -> Option<String> {
        let cost = |column: usize| Some(costs[column]).filter(|&cost| cost != Cost::default());
        Some(match *self {
            Content::Cost(column, scale, unit) => {
                scale.cost(cost(column)?.weight, whole[column].weight, unit)
            }
            Content::Samples(column) => grouped(cost(column)?.samples),
            Content::Weight(column) => grouped(cost(column)?.weight),
            Content::Ratio(ref of_events) => ratio(of_events, costs)?,
        })
    }
}

pub fn largest_percent(costs: &[Cost], whole: &[Cost]) -> f64 {
    // Multiplying first keeps a share that is exactly at a limit from falling just below it.
    let percent =
        |(cost, whole): (&Cost, &Cost)| 100.0 * cost.weight as f64 / whole.weight.max(1) as f64;
    costs.iter().zip(whole).map(percent).fold(0.0, f64::max)
}
