//! The rows of each page, and the cursor among them.

use std::ops::Range;

use crossterm::style::Stylize;
use rprof_profile::analysis::{
    self, CallTree, Direction, FlatProfile, HotLine, Link, Neighbours, Overview, Quality,
    Selection, SortKey, StackTree, SymbolId, share,
};
use rprof_text::hot_lines::Describer;
use rprof_text::quality;

use super::ratios::Ratios;
use super::state::{HistoryEntry, Page, State};
use super::{Settings, flame, tree};
use crate::annotate::Listing;
use crate::rows::ListRow;

/// Lines or instructions around those with a cost: the whole of most functions.
const CONTEXT: usize = 200;

pub struct View<'a> {
    pub selection: &'a Selection<'a>,
    /// With every frame.
    pub stacks: &'a StackTree<'a>,
    /// `None` if everything is shown.
    pub overview: Option<&'a Overview<'a>>,
    /// With an overview, the stacks for tables, callers and callees.
    functions: Option<StackTree<'a>>,
    /// The hottest lines if there is none.
    all_lines: Vec<HotLine>,
    pub describer: Describer<'a>,
    pub ratios: Option<Ratios>,
    pub settings: &'a Settings,
    pub state: &'a mut State,
    pub width: usize,
    pub height: usize,
    pub warnings: Vec<String>,
    pub flat: FlatProfile<'a>,
    pub rows: Vec<ListRow>,
    /// For the flame graph, those of each row.
    pub columns: Vec<Range<usize>>,
}

impl<'a> View<'a> {
    pub fn new(
        selection: &'a Selection<'a>,
        stacks: &'a StackTree<'a>,
        overview: Option<&'a Overview<'a>>,
        ratios: Option<Ratios>,
        settings: &'a Settings,
        state: &'a mut State,
        (width, height): (usize, usize),
    ) -> Self {
        let profile = selection.code().profile();
        let mut warnings = quality::warnings_of(profile, &Quality::of(profile));
        if state.is_live && !profile.status.finished {
            // The first says that the recording is unfinished.
            warnings.remove(0);
        }
        let functions = overview.map(|_| stacks.fold_system_inlining());
        let flat = FlatProfile::of_tree(functions.as_ref().unwrap_or(stacks), &[SortKey::Symbol]);
        state.notation.readable_names = overview.is_some();
        if state.place.page == Page::Lines && overview.is_some_and(|it| it.lines.is_empty()) {
            state.place = HistoryEntry::default();
        }
        let (rows, columns) = (Vec::new(), Vec::new());
        let mut view = Self {
            selection,
            stacks,
            overview,
            functions,
            all_lines: if overview.is_some() { Vec::new() } else { HotLine::of_all_code(stacks) },
            describer: Describer::new(selection.code(), &settings.files.sources),
            ratios,
            settings,
            state,
            width,
            height,
            warnings,
            flat,
            rows,
            columns,
        };
        view.refresh();
        view
    }

    pub fn resize(&mut self, size: (usize, usize)) {
        (self.width, self.height) = size;
        if self.state.place.page == Page::Flame {
            self.refresh();
        }
    }

    pub fn lines(&self) -> &[HotLine] {
        self.overview.map_or(&self.all_lines, |overview| &overview.lines)
    }

    /// The stacks for the trees and the flame graph.
    pub fn paths(&self) -> &'a StackTree<'a> {
        self.overview.map_or(self.stacks, |overview| &overview.paths)
    }

    /// The stacks for the callers and callees of `symbol`. A tree can lead to an inlined system
    /// function, which the table does not have.
    pub fn stacks_with(&self, symbol: SymbolId) -> &StackTree<'a> {
        let is_listed = self.flat.rows.iter().any(|row| row.key.symbol == Some(symbol));
        self.functions.as_ref().filter(|_| is_listed).unwrap_or(self.stacks)
    }

    pub fn cursor(&self) -> usize {
        self.state.place.cursor.unwrap_or(0)
    }

    /// The function that other pages would show.
    pub fn function(&self) -> Option<SymbolId> {
        let first = || self.table().next()?.key.symbol;
        self.state.place.function.or_else(first)
    }

    pub fn is_found(&self, text: &str) -> bool {
        let query = &self.state.place.query;
        !query.is_empty() && text.to_lowercase().contains(&query.to_lowercase())
    }

    /// Whether the query is in either name of a function.
    pub fn is_sought(&self, symbol: SymbolId) -> bool {
        let code = self.stacks.code();
        !self.state.place.query.is_empty()
            && (self.is_found(code.name(symbol)) || self.is_found(code.readable_name(symbol)))
    }

    /// The functions in the chosen order.
    pub fn table(&self) -> impl Iterator<Item = &analysis::FlatRow<'a>> {
        let mut rows = Vec::from_iter(&self.flat.rows);
        if self.state.by_total {
            rows.sort_by(|a, b| b.inclusive.cmp(&a.inclusive));
        }
        rows.into_iter()
    }

    pub fn move_to(&mut self, row: usize) {
        let place = &mut self.state.place;
        let row = row.min(self.rows.len().saturating_sub(1));
        place.cursor = Some(row);
        if !place.page.has_subject() {
            place.function = self.rows.get(row).and_then(|row| row.symbol).or(place.function);
            place.path = tree::path_to(&self.rows, row);
        }
    }

    /// Makes the rows of the current page, and puts the cursor back where it was.
    pub fn refresh(&mut self) {
        let (page, function) = (self.state.place.page, self.function());
        let subject =
            function.filter(|_| page.has_subject()).and_then(|it| Some((self.subject(it)?, it)));
        let (rows, start) = match (page, subject) {
            (Page::Lines, _) => return self.list_lines(),
            (Page::Functions, _) => return self.list_functions(),
            (Page::TopDown | Page::BottomUp | Page::Flame, _) => return self.list_tree(),
            (_, None) => {
                (vec![ListRow::heading(" This function has no cost here.".to_owned().dim())], 0)
            }
            (Page::Calls, Some((row, symbol))) => (self.calls(row, symbol), 0),
            (_, Some((row, symbol))) => {
                let [_, total] = row.costs.unwrap_or_default();
                let listing =
                    Listing::new(self.stacks, symbol, total, &self.settings.files, CONTEXT);
                let rows =
                    if page == Page::Source { listing.source() } else { listing.instructions() };
                let lines = (0..rows.len()).rev().filter(|&row| rows[row].symbol.is_none());
                let hottest = lines.max_by_key(|&row| rows[row].costs.map(|[_, total]| total));
                (rows, hottest.unwrap_or(0))
            }
        };
        self.rows = rows;
        self.state.place.function = function;
        self.move_to(self.state.place.cursor.unwrap_or(start));
    }

    fn subject(&self, symbol: SymbolId) -> Option<ListRow> {
        let find = |flat: &FlatProfile| {
            flat.rows
                .iter()
                .find(|row| row.key.symbol == Some(symbol))
                .map(|it| self.function_row(it))
        };
        find(&self.flat).or_else(|| find(&FlatProfile::of_tree(self.stacks, &[SortKey::Symbol])))
    }

    pub fn function_row(&self, row: &analysis::FlatRow) -> ListRow {
        ListRow {
            costs: Some([row.own[0].weight, row.inclusive[0].weight]),
            heat: share(row.own[0].weight, self.stacks.total()[0].weight),
            symbol: row.key.symbol,
            calls: row.calls,
            inlined: row.inlined,
            cycle: row.cycle,
            ..ListRow::default()
        }
    }

    fn list_functions(&mut self) {
        let is_listed = |row: &&analysis::FlatRow| {
            self.state.place.query.is_empty() || row.key.symbol.is_some_and(|it| self.is_sought(it))
        };
        self.rows = self.table().filter(is_listed).map(|row| self.function_row(row)).collect();
        let function = self.state.place.function;
        match self.rows.iter().position(|row| row.symbol == function) {
            Some(row) => self.move_to(row),
            None if function.is_none() && self.state.place.query.is_empty() => {
                self.state.place.cursor = None
            }
            None => self.move_to(0),
        }
    }

    fn list_tree(&mut self) {
        let stacks = self.paths();
        let State { place, folds, .. } = &mut *self.state;
        let (page, function) = (place.page, place.function);
        let is_upward = page == Page::BottomUp;
        let folds = &mut folds[usize::from(is_upward)];
        let sought = function.filter(|_| place.cursor.is_none());
        if let Some(function) = sought {
            place.path = if is_upward { vec![function] } else { stacks.hottest_path_to(function) };
            place.path.dedup();
            place.zoom = 0;
            if page != Page::Flame {
                folds.set(&place.path, true);
            }
        }
        let direction = if is_upward { Direction::BottomUp } else { Direction::TopDown };
        let tree = CallTree { stacks, direction, fold_recursion: true };
        if page == Page::Flame {
            let zoom = &place.path[..place.zoom.min(place.path.len())];
            (self.rows, self.columns) = flame::layout(tree, zoom, self.width);
        } else {
            self.rows = folds.rows(tree);
        }
        self.move_to(tree::find(&self.rows, &self.state.place.path));
        // A bar that is too narrow to show leaves the cursor on a caller.
        self.state.place.function = sought.or(self.state.place.function);
    }

    fn calls(&self, mut subject: ListRow, symbol: SymbolId) -> Vec<ListRow> {
        let Neighbours { callers, callees } = Neighbours::of(self.stacks_with(symbol), symbol);
        let [_, total] = subject.costs.unwrap_or_default();
        let section = |title: &str, links: &[Link]| {
            let title = if links.is_empty() { format!("{title}: none") } else { title.to_owned() };
            let row = |link| ListRow { depth: 1, ..ListRow::link(link, total) };
            let mut rows = vec![ListRow::default(), ListRow::remark(title.dark_cyan())];
            rows.extend(links.iter().map(row));
            rows
        };
        subject.parent = Some(total);
        let (callers, callees) = (section("Callers", &callers), section("Callees", &callees));
        [vec![subject], callers, callees, self.full_name(symbol)].concat()
    }

    /// For a name that the other pages have to shorten.
    fn full_name(&self, symbol: SymbolId) -> Vec<ListRow> {
        let name: Vec<char> = self.stacks.code().name(symbol).chars().collect();
        let lines = name.chunks(self.width.max(3) - 2).filter(|_| name.len() > self.width / 2);
        let lines =
            lines.map(|line| ListRow::heading(format!(" {}", String::from_iter(line)).dim()));
        [ListRow::default()].into_iter().chain(lines).collect()
    }
}
