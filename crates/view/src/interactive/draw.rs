//! Lays out the screen.

use std::ops::Range;

use crossterm::style::Stylize;
use rprof_profile::analysis::{Cycles, Inlining, Link, Neighbours};
use rprof_text::numbers::{amount, counted};
use rprof_text::{plain, shorten};

use super::flame::{self, Bar};
use super::pages::View;
use super::state::Page;
use crate::Scale;
use crate::rows::{Extras, ListRow, Painter};
use crate::styled::Line;

/// From these numbers of columns on, there is room for more.
const ROOMY: usize = 80;
const WIDE: usize = 100;

impl View<'_> {
    /// Exactly fills the screen.
    pub fn draw(&mut self) -> Vec<Line> {
        let mut lines = vec![self.title(), self.tabs()];
        lines.extend(self.warnings.first().map(|text| {
            let (more, room) = (" (? shows all)", self.width.saturating_sub(16).max(1));
            format!(" {}{more}", shorten::elide(text, room, room - 1)).dark_yellow().into()
        }));
        lines.extend(self.ratios.as_ref().map(|it| it.line(self.function()).stylize().into()));
        let above_keys = self.height.saturating_sub(1);
        let height = above_keys.saturating_sub(lines.len());
        lines.extend(match self.state.place.page {
            _ if self.state.menu.is_some() => self.draw_menu(height),
            _ if self.flat.rows.is_empty() => {
                vec![" There are no samples.".to_owned().dim().into()]
            }
            Page::Lines => self.draw_lines(height),
            Page::Flame => self.draw_flame(height),
            Page::Functions if height >= 18 => {
                let below = (height / 3).min(12);
                let mut lines = self.draw_list(height - below);
                lines.resize(height - below, Line::default());
                lines.extend(self.draw_neighbours(below));
                lines
            }
            _ => self.draw_list(height),
        });
        lines.resize(above_keys, Line::default());
        lines.push(self.key_line());
        lines.into_iter().map(|line| line.fit(self.width)).collect()
    }

    pub fn painter(&self) -> Painter<'_> {
        Painter::new(self.stacks, self.state.notation, self.width)
    }

    fn title(&self) -> Line {
        let (profile, state) = (self.stacks.code().profile(), &*self.state);
        let switches = state.switches;
        let mut facts = Vec::new();
        for (&event, total) in self.selection.events().iter().zip(self.selection.total()).take(1) {
            facts.push(amount(total.weight, &profile.events[event]));
            facts.extend((total.samples > 0).then(|| counted(total.samples, "sample")));
        }
        facts.extend(switches.measure.note());
        facts.extend(switches.thread.map(|tid| format!("thread {tid}")));
        facts.extend(switches.part.map(|part| format!("part {part}")));
        let is_tree =
            matches!(state.place.page, Page::Lines | Page::TopDown | Page::BottomUp | Page::Flame);
        let is_graph = profile.graph.is_some();
        let notes = [
            (switches.everything, "all frames"),
            (switches.project, "project only"),
            (switches.inlining == Inlining::Hidden, "no inlining"),
            (state.notation.scale == Scale::Parent, "% of parent"),
            (is_graph && switches.cycles == Cycles::Ignored, "cycles ignored"),
            (self.selection.is_estimated() || (is_graph && is_tree), "estimated"),
            (state.is_live && !profile.status.finished && !state.is_frozen, "live"),
            (state.is_frozen, "frozen"),
            (state.is_live && profile.status.finished, "ended"),
        ];
        facts.extend(notes.iter().filter(|(holds, _)| *holds).map(|(_, note)| note.to_string()));
        let facts = format!("  {} ", facts.join(" · "));
        let room = self.width.saturating_sub(shorten::width(&facts) + 1);
        let command = profile.run.command.join(" ");
        let command = plain(&command);
        let command = format!(" {}", shorten::elide(&command, room.max(1), room.saturating_sub(1)));
        let mut line = Line::from(command.bold()).fit(room + 1);
        line.push(facts.stylize());
        line
    }

    fn tabs(&self) -> Line {
        let mut line = Line::default();
        for ((page, long, short), key) in Page::ALL.into_iter().zip(0..) {
            let is_shown = page == self.state.place.page;
            let tab = match self.width {
                WIDE.. => format!(" {key} {long} "),
                ROOMY.. if page != Page::Instructions => format!(" {key} {long}"),
                _ if self.width >= 64 || is_shown => format!(" {key} {short} "),
                _ => format!(" {key} "),
            };
            line.push(if is_shown { tab.dark_cyan().reverse().bold() } else { tab.dark_cyan() });
        }
        line
    }

    fn key_line(&self) -> Line {
        let state = &*self.state;
        if state.is_typing {
            return format!(" /{}▏", plain(&state.place.query)).bold().into();
        }
        let keys = match state.place.page {
            _ if state.menu.is_some() => "Enter choose|Esc close",
            Page::Lines => "Enter source|/ search",
            Page::Functions => "Enter calls|s sort|/ search",
            Page::Calls => "Enter go|[ back|] forward",
            Page::TopDown | Page::BottomUp => "→ open|← close|* hottest|/ search",
            Page::Flame => "Enter zoom|Esc out|/ search",
            Page::Source | Page::Instructions => "n next cost|Enter go|[ back|/ search",
        };
        let live = if state.is_live { "Space freeze|z zero|" } else { "" };
        let more = format!(
            "? help|q quit|{keys}|{live}a all|e event|t thread|p part|% costs|o project|w weigh|< short"
        );
        let mut line = Line::default();
        if !state.place.query.is_empty() {
            line.push(format!(" /{} ", plain(&state.place.query)).magenta().bold());
        }
        let hints = if state.menu.is_some() { keys } else { &more };
        for (key, action) in hints.split('|').filter_map(|hint| hint.split_once(' ')) {
            if line.width() + shorten::width(key) + action.len() + 2 > self.width {
                break;
            }
            line.push(format!(" {key}").dark_cyan().bold());
            line.push(format!(" {action} ").dim());
        }
        line
    }

    fn draw_list(&mut self, height: usize) -> Vec<Line> {
        let (page, cursor) = (self.state.place.page, self.cursor());
        let count = self.rows.len();
        let shown = scroll(&mut self.state.place.top, cursor, count, height.saturating_sub(1));
        let is_table = matches!(page, Page::Functions | Page::Calls);
        let mut painter = self.painter();
        painter.extras = Extras {
            no_self: false,
            bar: self.width >= WIDE && !matches!(page, Page::Source | Page::Instructions),
            calls: is_table && self.width >= ROOMY && self.stacks.exact().is_some(),
            library: is_table && self.width >= ROOMY,
        };
        let title = match (page, self.function()) {
            (Page::Source | Page::Instructions, Some(function)) => {
                let room = self.width.saturating_sub(painter.heading("").width()).max(2);
                painter.notation.function(painter.name(function), &[], room)
            }
            (Page::Functions, _) => {
                let order = if self.state.by_total { "total" } else { "self" };
                format!("{}, by {order} cost", counted(count as u64, "function"))
            }
            _ => "Function".to_owned(),
        };
        // A deep tree slides to the left, so that the names around the cursor stay in sight.
        let shallowest = self.rows[shown.clone()].iter().map(|row| row.depth).min().unwrap_or(0);
        let deepest = self.width / 8;
        let margin = self.rows.get(cursor).map_or(0, |row| row.depth.saturating_sub(deepest));
        let rows = shown.map(|index| {
            let row = &self.rows[index];
            let line = painter.row(row, 2 * row.depth.saturating_sub(margin.max(shallowest)));
            if index == cursor { line.fit(self.width).reversed() } else { line }
        });
        [painter.heading(&title)].into_iter().chain(rows).collect()
    }

    /// The callers and callees of the function under the cursor, side by side.
    fn draw_neighbours(&self, height: usize) -> Vec<Line> {
        let Some(&ListRow { symbol: Some(symbol), costs: Some([_, total]), .. }) =
            self.rows.get(self.cursor())
        else {
            return Vec::new();
        };
        let Neighbours { callers, callees } = Neighbours::of(self.stacks_with(symbol), symbol);
        let (mut painter, half) = (self.painter(), self.width / 2);
        (painter.width, painter.extras.no_self) = (half.saturating_sub(1), true);
        let pane = |title: &str, links: &[Link], index: usize| match index.checked_sub(1) {
            None => format!("─ {title} {}", "─".repeat(half)).dim().into(),
            Some(index) if index + 2 == height && links.len() > index + 1 => painter
                .row(&ListRow::remark(format!("… and {} more", links.len() - index).dim()), 0),
            Some(index) => links
                .get(index)
                .map_or_else(Line::default, |it| painter.row(&ListRow::link(it, total), 0)),
        };
        let line = |index| {
            let mut line = pane("Callers", &callers, index).fit(half);
            line.append(pane("Callees", &callees, index));
            line
        };
        (0..height).map(line).collect()
    }

    fn draw_flame(&mut self, height: usize) -> Vec<Line> {
        let cursor = self.cursor();
        let Some(selected) = self.rows.get(cursor) else { return Vec::new() };
        let levels = self.rows.iter().map(|row| row.depth + 1).max().unwrap_or(0);
        let shown =
            scroll(&mut self.state.place.top, selected.depth, levels, height.saturating_sub(2));
        let (code, mut painter) = (self.stacks.code(), self.painter());
        painter.extras.library = self.width >= ROOMY;
        let level = |depth| {
            let bars = self.rows.iter().zip(&self.columns).enumerate();
            let bars = bars.filter(|(_, (row, _))| row.depth == depth);
            let bars = bars.filter_map(|(index, (row, columns))| {
                let (symbol, is_selected) = (row.symbol?, index == cursor);
                let is_found = self.is_sought(symbol);
                Some(Bar { symbol, columns: columns.clone(), is_selected, is_found })
            });
            flame::paint(code, self.state.notation, bars)
        };
        let selected = [painter.heading("Function"), painter.row(selected, 0)];
        selected.into_iter().chain(shown.map(level)).collect()
    }

    fn draw_menu(&mut self, height: usize) -> Vec<Line> {
        let Some(menu) = &mut self.state.menu else { return Vec::new() };
        let shown = scroll(&mut menu.top, menu.cursor, menu.items.len(), height.saturating_sub(1));
        let items = shown.map(|index| {
            let line = Line::from(format!(" {}", menu.items[index].0).stylize());
            if index == menu.cursor { line.fit(self.width).reversed() } else { line }
        });
        [format!(" {}", menu.title).bold().into()].into_iter().chain(items).collect()
    }
}

/// The rows to show. A step keeps a few beyond the cursor in sight, and a jump centres it.
pub fn scroll(top: &mut usize, cursor: usize, count: usize, height: usize) -> Range<usize> {
    let margin = (height / 4).min(3);
    if cursor + 1 < *top || cursor > *top + height {
        *top = cursor.saturating_sub(height / 2);
    }
    *top =
        (*top).max((cursor + margin + 1).saturating_sub(height)).min(cursor.saturating_sub(margin));
    *top = (*top).min(count.saturating_sub(height));
    *top..count.min(*top + height)
}
