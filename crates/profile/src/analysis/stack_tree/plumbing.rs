//! Stacks as the project sees them: its own functions, and the libraries that those call.

use std::ops::Range;

use super::builder::range_id;
use super::draft::{Draft, Sorted};
use super::{StackTree, TOP, Visit};
use crate::analysis::{Code, PseudoFrame, SymbolId};
use crate::parallel::join;
use crate::{IndexVec, LibraryId, LibraryKind};

/// Libraries that call each other in turn would otherwise add a row for each round.
const MOST_ENTRIES: u8 = 4;

/// What is known of a stack after some of its frames. The numbers are rows of the draft.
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
    draft: Draft,
    /// The row of `stacks` that is being folded.
    origin: u32,
    dispatches: IndexVec<SymbolId, Option<bool>>,
}

impl StackTree<'_> {
    /// Keeps every function of the project, with its exact total, and drops the system functions
    /// that lead to one. After the last, it keeps the function that was called, the first of each
    /// further library, and the one that was running. No system function has the project under it.
    ///
    /// Stacks without the project go under `[outside the project]`.
    ///
    /// `meanwhile` reads the unfolded tree, at the same time.
    pub fn fold_plumbing<T: Send>(self, meanwhile: impl Fn(&Self) -> T + Sync) -> (Self, T) {
        let fold = || self.without_plumbing(Draft::like(&self.shape));
        let (draft, outcome) = join(self.shape.len() as usize, fold, || meanwhile(&self));
        drop(self.shape);
        let Sorted { shape, ends, .. } = draft.sort();
        let sums = self.sums.moved(shape.len(), &ends);
        (Self::new(self.code, self.events, shape, sums), outcome)
    }

    pub(super) fn without_plumbing(&self, mut draft: Draft) -> Draft {
        let outside = draft.add(TOP, range_id(PseudoFrame::Outside), TOP);
        let dispatches = IndexVec::from_vec(vec![None; self.code.symbol_count()]);
        let mut folder = Folder { stacks: self, code: self.code, draft, origin: TOP, dispatches };
        let mut path = vec![Place { caller: outside, end: outside, ..Place::default() }];
        for visit in self.walk().skip(1) {
            let Visit::Enter(at) = visit else {
                path.pop();
                continue;
            };
            folder.origin = at;
            let place = folder.enter(path[path.len() - 1], self.sites(at), path.len() == 1);
            if self.is_sampled(at) {
                let end = folder.end(place, self.sites(at));
                folder.draft.ends.push(end);
            }
            path.push(place);
        }
        folder.draft
    }
}

impl Folder<'_> {
    fn enter(&mut self, mut place: Place, sites: Range<u32>, is_outermost: bool) -> Place {
        let (code, stacks) = (self.code, self.stacks);
        let holder = code.site(sites.start).symbol;
        place.in_python |= code.is_python(holder);
        let mut after_project = None;
        for kept in super::runs(&sites, |site| stacks.is_project(site)) {
            after_project = Some(kept.end);
            let caller = self.add(self.parent_of_project(place), kept);
            place = Place { has_project: true, ..place.back_at(caller) };
        }
        if let Some(site) = after_project {
            let inlined = (site..sites.end).find(|&site| !self.dispatches(site));
            return inlined.map_or(place, |site| self.add_entry(place, site));
        }
        let is_code = |id: &LibraryId| code.profile().libraries[*id].kind != LibraryKind::Unsampled;
        match code.library(holder).filter(is_code) {
            None if is_outermost => {
                let root = self.add(TOP, sites);
                place.back_at(root)
            }
            _ => self.enter_system(place, sites.start),
        }
    }

    /// A function of the project may be under `[truncated]`, but not `[outside the project]`.
    fn parent_of_project(&self, place: Place) -> u32 {
        let is_outside = self.draft.sites(place.caller) == PseudoFrame::Outside.sites();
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

    /// The row for the samples that end in `sites`.
    fn end(&mut self, place: Place, mut sites: Range<u32>) -> u32 {
        let symbol = |site| self.code.site(site).symbol;
        let holder = sites.start;
        let is_shown = sites.any(|site| self.stacks.is_project(site))
            || symbol(self.draft.sites(place.end).start) == symbol(holder)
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
        self.draft.add_part(parent, sites, &self.stacks.shape, self.origin)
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
