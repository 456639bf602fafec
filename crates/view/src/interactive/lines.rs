//! The page of the hottest lines.

use crossterm::style::Stylize;
use rprof_profile::analysis::{HotLine, share};

use super::draw::scroll;
use super::pages::View;
use super::state::Page;
use crate::hot_lines;
use crate::rows::ListRow;
use crate::styled::Line;

impl View<'_> {
    pub fn list_lines(&mut self) {
        let total = self.stacks.total().first().map_or(0, |cost| cost.weight);
        let row = |line: &HotLine| ListRow {
            costs: Some([line.costs[0].weight; 2]),
            heat: share(line.costs[0].weight, total),
            symbol: Some(line.symbol),
            source: Some(line.source),
            ..ListRow::default()
        };
        self.rows = self.lines().iter().map(row).collect();
        let place = &self.state.place;
        let is_selected = |row: &ListRow| row.symbol == place.function;
        let kept = place.cursor.filter(|&row| self.rows.get(row).is_some_and(is_selected));
        let function = place.function;
        match kept.or_else(|| self.rows.iter().position(is_selected)) {
            Some(row) => self.move_to(row),
            None if function.is_none() => self.state.place.cursor = None,
            None => self.move_to(0),
        }
    }

    /// Shows the line under the cursor in its source, or else the calls of its function, or what is
    /// under a pseudo-frame.
    pub fn open_line(&mut self) -> Option<usize> {
        let &ListRow { symbol, source, .. } = self.rows.get(self.cursor())?;
        let page = match self.stacks.code().library(symbol?) {
            None => Page::TopDown,
            Some(_) if source?.file.is_some() => Page::Source,
            Some(_) => Page::Calls,
        };
        self.state.go(page, symbol);
        self.refresh();
        self.rows.iter().position(|row| row.source == source)
    }

    pub fn draw_lines(&mut self, height: usize) -> Vec<Line> {
        let advice = self.overview.and_then(rprof_text::hot_lines::how_to_get_lines);
        let height = height.saturating_sub(1 + usize::from(advice.is_some()));
        let (cursor, lines) = (self.cursor(), self.lines());
        if lines.is_empty() {
            let notice = " Next to no cost is in your code. Key 1 lists the functions.";
            return vec![notice.to_owned().dim().into()];
        }
        let entries = (height / hot_lines::HEIGHT).max(1);
        let count = lines.len();
        let first = scroll(&mut self.state.place.top, cursor, count, entries).start;
        let painter = self.painter();
        let width = painter.cost_width();
        let indent = " ".repeat(width + 3);
        let entry = |index: usize| {
            let (line, room) = (&self.lines()[index], self.width.saturating_sub(indent.len()));
            let texts =
                hot_lines::lay_out(painter.code, &self.describer, line, painter.notation, room);
            let cost = format!(" {:>width$}  ", painter.cost(line.costs[0].weight, None));
            let starts = [self.rows[index].heated(cost)].into_iter();
            let starts = starts.chain(std::iter::repeat(indent.clone().stylize()));
            starts.zip(texts).enumerate().map(move |(number, (start, text))| {
                let mut line = Line::from(start);
                line.append(text);
                if (index, number) == (cursor, 0) {
                    line.fit(painter.width).reversed()
                } else {
                    line
                }
            })
        };
        let title = if self.overview.is_some() {
            hot_lines::TITLE
        } else {
            "The hottest lines of all code"
        };
        let heading = Line::from(format!(" {:>width$}  {title}", "Cost").bold());
        let advice = advice.map(|advice| Line::from(format!(" {advice}").dark_yellow()));
        advice
            .into_iter()
            .chain([heading])
            .chain((first..count).flat_map(entry).take(height))
            .collect()
    }
}
