//! What the user has chosen.

use rprof_profile::analysis::{Cycles, Filter, Inlining, SymbolId};
use rprof_profile::{EventId, Profile};

use super::Settings;
use super::times::Measure;
use super::tree::Folds;
use crate::Notation;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Page {
    Lines,
    #[default]
    Functions,
    Calls,
    TopDown,
    BottomUp,
    Flame,
    Source,
    Instructions,
}

impl Page {
    /// In the order of their keys, each with a long and a short title.
    pub const ALL: [(Page, &str, &str); 8] = [
        (Page::Lines, "Lines", "Lines"),
        (Page::Functions, "Functions", "Fns"),
        (Page::Calls, "Calls", "Calls"),
        (Page::TopDown, "Top-down", "Down"),
        (Page::BottomUp, "Bottom-up", "Up"),
        (Page::Flame, "Flame", "Flame"),
        (Page::Source, "Source", "Src"),
        (Page::Instructions, "Instructions", "Asm"),
    ];

    /// Whether it is about one function. On the others, the function is the one under the cursor.
    pub fn has_subject(self) -> bool {
        matches!(self, Page::Calls | Page::Source | Page::Instructions)
    }
}

/// The choices that change the numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switches {
    pub event: EventId,
    pub measure: Measure,
    pub thread: Option<u32>,
    pub part: Option<u32>,
    pub project: bool,
    /// Whether nothing is folded, and names are exact.
    pub everything: bool,
    pub inlining: Inlining,
    pub cycles: Cycles,
}

impl Switches {
    pub fn narrow(&self, filter: &Filter, profile: &Profile) -> Filter {
        let event = profile.events.get(self.event).or(profile.events.first());
        Filter {
            events: Vec::from_iter(event.map(|it| it.name.as_str().into())),
            tids: self.thread.map_or(filter.tids.clone(), |tid| vec![tid]),
            cycles: self.cycles,
            ..self.measure.narrow(filter)
        }
    }
}

/// What Back returns to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HistoryEntry {
    pub page: Page,
    /// `None` is the first of the table, whichever that comes to be.
    pub function: Option<SymbolId>,
    /// `None` until the page has chosen where to start.
    pub cursor: Option<usize>,
    /// In a tree or the flame graph, the way to the cursor.
    pub path: Vec<SymbolId>,
    /// How much of that the flame graph is zoomed to.
    pub zoom: usize,
    /// The first line that is shown.
    pub top: usize,
    pub query: String,
}

/// A list that covers the page.
pub struct Menu {
    pub title: &'static str,
    /// Each with the switches that choosing it gives.
    pub items: Vec<(String, Switches)>,
    pub cursor: usize,
    pub top: usize,
}

pub struct State {
    pub switches: Switches,
    pub notation: Notation,
    pub by_total: bool,
    pub place: HistoryEntry,
    pub back: Vec<HistoryEntry>,
    pub forward: Vec<HistoryEntry>,
    /// Those of the top-down and the bottom-up tree.
    pub folds: [Folds; 2],
    pub is_typing: bool,
    pub is_live: bool,
    /// Whether a live view takes no updates.
    pub is_frozen: bool,
    pub menu: Option<Menu>,
    /// Those that the recording allows.
    pub measures: Vec<Measure>,
}

impl State {
    pub fn new(profile: &Profile, settings: &Settings, is_live: bool) -> Self {
        let Settings { filter, inlining, project, notation, by_total, .. } = settings;
        let switches = Switches {
            event: filter.leading_event(profile).unwrap_or(EventId::new(0)),
            measure: settings
                .weighting
                .map_or_else(|| Measure::first(profile, filter, is_live), Measure::Weighed),
            thread: None,
            part: None,
            project: project.is_some(),
            everything: false,
            inlining: *inlining,
            cycles: filter.cycles,
        };
        // A live view has no samples yet, by which to tell whether there is a project.
        let page = if is_live || *by_total { Page::Functions } else { Page::Lines };
        Self {
            switches,
            notation: *notation,
            by_total: *by_total,
            place: HistoryEntry { page, ..HistoryEntry::default() },
            back: Vec::new(),
            forward: Vec::new(),
            folds: Default::default(),
            is_typing: false,
            is_live,
            is_frozen: false,
            menu: None,
            measures: Measure::all(profile, is_live),
        }
    }

    pub fn go(&mut self, page: Page, function: Option<SymbolId>) {
        let place = HistoryEntry { page, function, ..HistoryEntry::default() };
        self.back.push(std::mem::replace(&mut self.place, place));
        self.forward.clear();
    }

    pub fn retrace(&mut self, backwards: bool) {
        let Self { back, forward, place, .. } = self;
        let (from, to) = if backwards { (back, forward) } else { (forward, back) };
        to.extend(from.pop().map(|next| std::mem::replace(place, next)));
    }

    pub fn forget_functions(&mut self) {
        self.place = HistoryEntry { page: self.place.page, ..HistoryEntry::default() };
        (self.back, self.forward, self.folds) = Default::default();
    }

    pub fn rename(&mut self, new: impl Fn(SymbolId) -> SymbolId) {
        for place in self.back.iter_mut().chain(&mut self.forward).chain([&mut self.place]) {
            place.function.iter_mut().chain(&mut place.path).for_each(|it| *it = new(*it));
        }
        self.folds.iter_mut().for_each(|folds| folds.rename(&new));
    }
}
