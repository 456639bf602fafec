//! Stacks as the project sees them: its own functions, and the libraries that those call.

use std::ops::Range;

use super::{StackRow, StackTree, TOP};
use crate::analysis::{Code, PseudoFrame, SymbolId};
use crate::{IndexVec, LibraryId, LibraryKind};

/// Libraries that call each other in turn would otherwise add a row for each round.
const MOST_ENTRIES: u8 = 4;

/// What is known of a stack after some of its frames. The numbers are [`Folder::rows`].
#[derive(Clone, Copy, Default)]
struct Place {
    /// The last function of the project, or else a pseudo-frame.
    caller: u32,
    /// The last of the system functions that were kept after it, or else the same.
    end: u32,
    entries: u8,
    /// That of `end`, if it is a system function.
    library: Option<LibraryId>,
    has_project: bool,
    /// Without a project, the library that stands in for it: the first that is entered.
    home: Option<LibraryId>,
    in_python: bool,
    /// Whether `end` is, or is under, a function of one of Python's libraries.
    in_python_library: bool,
}

/// It lays out more rows than are needed, since the project may turn up under any of them.
struct Folder<'t> {
    stacks: &'t StackTree<'t>,
    code: &'t Code<'t>,
    /// The parent, the sites and the origin of each.
    rows: Vec<(u32, Range<u32>, u32)>,
    /// The row of `stacks` that is being folded.
    origin: u32,
    dispatches: IndexVec<SymbolId, Option<bool>>,
}

impl<'a> StackTree<'a> {
    /// Keeps every function of the project, with its exact total, and drops the system functions
    /// that lead to one. After the last, it keeps the function that was called, the first of each
    /// further library, and the one that was running. No system function has the project under it.
    ///
    /// Stacks without the project go under `[outside the project]`.
    pub fn fold_plumbing(&self) -> Self {
        let mut folder = Folder {
            stacks: self,
            code: self.code,
            rows: Vec::with_capacity(self.rows.len()),
            origin: TOP,
            dispatches: IndexVec::from_vec(vec![None; self.code.symbol_count()]),
        };
        folder.add(TOP, 0..0);
        let outside = folder.add(TOP, PseudoFrame::Outside.sites());
        let mut places = Vec::with_capacity(self.rows.len());
        places.push(Place { caller: outside, end: outside, ..Place::default() });
        let mut ends = Vec::new();
        for (at, row) in (0..).zip(&self.rows).skip(1) {
            folder.origin = at;
            let place = folder.enter(places[row.parent as usize], row);
            if row.sampled {
                ends.push((at, folder.end(place, row)));
            }
            places.push(place);
        }
        drop(places);
        self.with_rows(&folder.rows, &ends)
    }

    /// A tree of those `rows` that lead to one of `ends`, which each have the cost of an old row.
    fn with_rows(&self, rows: &[(u32, Range<u32>, u32)], ends: &[(u32, u32)]) -> Self {
        let mut is_used = vec![false; rows.len()];
        ends.iter().for_each(|&(_, end)| is_used[end as usize] = true);
        for (row, &(parent, ..)) in rows.iter().enumerate().rev() {
            is_used[parent as usize] |= is_used[row];
        }
        let mut tree = Self::empty(self.code, &self.events, rows.len());
        let mut places = vec![TOP; rows.len()];
        for (row, (parent, sites, origin)) in
            rows.iter().enumerate().skip(1).filter(|it| is_used[it.0])
        {
            places[row] = tree.add_row(places[*parent as usize], sites.clone(), *origin);
        }
        ends.iter().for_each(|&(old, end)| tree.move_cost(places[end as usize], self, old));
        tree.add_up();
        tree
    }
}

impl Folder<'_> {
    fn enter(&mut self, mut place: Place, row: &StackRow) -> Place {
        let (code, stacks) = (self.code, self.stacks);
        let holder = code.site(row.sites.start).symbol;
        place.in_python |= code.is_python(holder);
        let mut after_project = None;
        for sites in super::runs(&row.sites, |site| stacks.is_project(site)) {
            after_project = Some(sites.end);
            let caller = self.add(self.parent_of_project(place), sites);
            place = Place { has_project: true, ..place.back_at(caller) };
        }
        if let Some(site) = after_project {
            let inlined = (site..row.sites.end).find(|&site| !self.dispatches(site));
            return inlined.map_or(place, |site| self.add_entry(place, site));
        }
        let is_code = |id: &LibraryId| code.profile().libraries[*id].kind != LibraryKind::Unsampled;
        match code.library(holder).filter(is_code) {
            None if row.parent == TOP => {
                let root = self.add(TOP, row.sites.clone());
                place.back_at(root)
            }
            _ => self.enter_system(place, row.sites.start),
        }
    }

    /// A function of the project may be under `[truncated]`, but not `[outside the project]`.
    fn parent_of_project(&self, place: Place) -> u32 {
        let is_outside = self.rows[place.caller as usize].1 == PseudoFrame::Outside.sites();
        if is_outside { TOP } else { place.caller }
    }

    /// A function is kept if it enters another library. One of the home library, or the first of
    /// Python's libraries, says more than those before it, and takes their place.
    fn enter_system(&mut self, mut place: Place, site: u32) -> Place {
        let symbol = self.code.site(site).symbol;
        let (library, is_python) = (self.code.library(symbol), self.code.is_python(symbol));
        let is_home =
            !place.has_project && (is_python || place.home.is_none_or(|it| Some(it) == library));
        let is_new = if is_home {
            true
        } else if place.in_python_library {
            !is_python && !self.code.is_interpreter(symbol) && library != place.library
        } else {
            is_python || library != place.library
        };
        if !is_new || self.dispatches(site) {
            return place;
        }
        if is_home || is_python {
            let home = if is_home { library } else { place.home };
            place = Place { home, in_python_library: is_python, ..place.back_at(place.caller) };
        }
        if place.entries < MOST_ENTRIES { self.add_entry(place, site) } else { place }
    }

    /// The row for the samples that end in `row`.
    fn end(&mut self, place: Place, row: &StackRow) -> u32 {
        let symbol = |site| self.code.site(site).symbol;
        let holder = row.sites.start;
        let is_shown = row.sites.clone().any(|site| self.stacks.is_project(site))
            || symbol(self.rows[place.end as usize].1.start) == symbol(holder)
            || (place.in_python && self.code.is_interpreter(symbol(holder)));
        if is_shown { place.end } else { self.add(place.end, holder..holder + 1) }
    }

    fn add_entry(&mut self, place: Place, site: u32) -> Place {
        let library = self.code.library(self.code.site(site).symbol);
        Place {
            end: self.add(place.end, site..site + 1),
            entries: place.entries + 1,
            library,
            ..place
        }
    }

    fn add(&mut self, parent: u32, sites: Range<u32>) -> u32 {
        self.rows.push((parent, sites, self.origin));
        self.rows.len() as u32 - 1
    }

    fn dispatches(&mut self, site: u32) -> bool {
        let symbol = self.code.site(site).symbol;
        *self.dispatches[symbol].get_or_insert_with(|| self.code.is_dispatch(symbol))
    }
}

impl Place {
    fn back_at(self, caller: u32) -> Self {
        Self { caller, end: caller, entries: 0, library: None, in_python_library: false, ..self }
    }
}
