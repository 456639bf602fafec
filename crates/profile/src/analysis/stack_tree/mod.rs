//! Selected stacks as a tree of frames, with the cost of each subtree.

mod builder;
mod inlining;
mod origins;
mod plumbing;
mod recursion;

use std::cell::OnceCell;
use std::num::NonZeroU32;
use std::ops::Range;

pub(super) use self::builder::Builder;
pub use self::origins::{Fold, Origin};
use super::cost::{self, CostTable};
use super::counted_call::CountedCall;
use super::{Branches, Code, Cost, Costs, Cycles, ExactCosts, Site, SymbolId};
use crate::EventId;

/// The row above all stacks. It has no sites.
pub(super) const TOP: u32 = 0;

#[derive(Clone, Debug, Default)]
pub(super) struct StackRow {
    pub sites: Range<u32>,
    /// Always an earlier row.
    pub parent: u32,
    /// The stack that it was made from, or in a folded tree the row of the unfolded one.
    origin: u32,
    /// Whether some sample ends here.
    pub sampled: bool,
    /// Whether it was moved up to stand beside an outer call of its function.
    pub is_folded: bool,
    first_child: Option<NonZeroU32>,
    next_sibling: Option<NonZeroU32>,
}

/// A step of a depth-first walk, with its row.
pub(super) enum Visit {
    Enter(u32),
    Leave(u32),
}

/// Stacks by address. Tables, call trees and call graphs are ways to read it by function.
#[derive(Debug)]
pub struct StackTree<'a> {
    code: &'a Code<'a>,
    events: Vec<EventId>,
    rows: Vec<StackRow>,
    /// In a folded tree: each sampled row of the unfolded one, and the row that has its cost.
    ends: Vec<(u32, u32)>,
    own: CostTable,
    inclusive: CostTable,
    counted_calls: Vec<CountedCall>,
    branches: Branches,
    exact: Option<(Cycles, OnceCell<ExactCosts>)>,
}

impl<'a> StackTree<'a> {
    pub fn code(&self) -> &'a Code<'a> {
        self.code
    }

    /// The event of each column of costs.
    pub fn events(&self) -> &[EventId] {
        &self.events
    }

    pub fn total(&self) -> &[Cost] {
        self.inclusive(TOP)
    }

    /// The branch records of the same threads and times.
    pub fn branches(&self) -> &Branches {
        &self.branches
    }

    pub(super) fn with_branches(self, branches: Branches) -> Self {
        Self { branches, ..self }
    }

    /// What the calls of a call graph say, unless a filter needed its stacks.
    pub fn exact(&self) -> Option<&ExactCosts> {
        let ((cycles, costs), graph) = (self.exact.as_ref()?, self.code.profile().graph.as_ref()?);
        Some(costs.get_or_init(|| ExactCosts::new(self, graph.recursion, *cycles)))
    }

    /// The functions from a root to `symbol`, on the stack that gives it the most cost.
    pub fn hottest_path_to(&self, symbol: SymbolId) -> Vec<SymbolId> {
        let symbols = |row| self.row(row).sites.clone().map(|site| self.code.site(site).symbol);
        let rows = (0..self.rows.len() as u32).filter(|&row| symbols(row).any(|it| it == symbol));
        let hottest = rows.rev().max_by_key(|&row| self.inclusive(row));
        let rows =
            std::iter::successors(hottest, |&row| (row != TOP).then(|| self.row(row).parent));
        let inward = rows.flat_map(|row| symbols(row).rev()).skip_while(|&it| it != symbol);
        inward.collect::<Vec<_>>().into_iter().rev().collect()
    }

    /// The cost that a call graph gives a call. A recording gives none.
    pub(super) fn costs_within(&self, call: &CountedCall) -> Costs {
        let graph = self.code.profile().graph.as_ref();
        let weights = graph.zip(call.costs).map_or(&[][..], |(graph, id)| &graph.call_costs[id]);
        let weight = |event: &EventId| weights.get(event.index()).copied().unwrap_or(0);
        self.events.iter().map(|event| Cost { weight: weight(event), samples: 0 }).collect()
    }

    /// The same, or nothing if a stack can hold the call twice and so count its cost twice.
    pub(super) fn costs_once(&self, call: &CountedCall) -> Costs {
        let repeats = |exact: &ExactCosts| exact.repeats(call.caller.symbol, call.callee.symbol);
        if self.exact().is_some_and(repeats) {
            cost::zero(self.events.len())
        } else {
            self.costs_within(call)
        }
    }

    /// The innermost site of each stack, with its cost.
    pub(super) fn own_costs(&self) -> impl Iterator<Item = (&Site, &[Cost])> {
        self.sampled_rows().map(|row| (self.code.site(self.row(row).sites.end - 1), self.own(row)))
    }

    pub(super) fn counted_calls(&self) -> &[CountedCall] {
        &self.counted_calls
    }

    pub(super) fn row(&self, row: u32) -> &StackRow {
        &self.rows[row as usize]
    }

    pub(super) fn own(&self, row: u32) -> &[Cost] {
        &self.own[row as usize]
    }

    pub(super) fn inclusive(&self, row: u32) -> &[Cost] {
        &self.inclusive[row as usize]
    }

    pub(super) fn sampled_rows(&self) -> impl Iterator<Item = u32> {
        (0..self.rows.len() as u32).filter(|&row| self.row(row).sampled)
    }

    pub(super) fn children(&self, row: u32) -> impl Iterator<Item = u32> {
        let first = self.row(row).first_child;
        std::iter::successors(first, |child| self.row(child.get()).next_sibling).map(u32::from)
    }

    pub(super) fn has_siblings(&self, row: u32) -> bool {
        let first = self.row(self.row(row).parent).first_child;
        first.is_some_and(|first| self.row(first.get()).next_sibling.is_some())
    }

    /// Enters and leaves every row, [`TOP`] included.
    pub(super) fn walk(&self) -> impl Iterator<Item = Visit> {
        std::iter::successors(Some(Visit::Enter(TOP)), |visit| {
            let enter = |row: NonZeroU32| Visit::Enter(row.get());
            match *visit {
                Visit::Enter(row) => {
                    Some(self.row(row).first_child.map_or(Visit::Leave(row), enter))
                }
                Visit::Leave(TOP) => None,
                Visit::Leave(row) => {
                    let StackRow { next_sibling, parent, .. } = *self.row(row);
                    Some(next_sibling.map_or(Visit::Leave(parent), enter))
                }
            }
        })
    }

    pub(super) fn row_count(&self) -> u32 {
        self.rows.len() as u32
    }

    pub(super) fn is_project(&self, site: u32) -> bool {
        !self.code.is_system(self.code.site(site).symbol)
    }

    /// It starts with `room` for so many rows, since growing would copy them.
    fn empty(code: &'a Code<'a>, events: &[EventId], room: usize) -> Self {
        let mut tree = Self {
            code,
            events: events.to_vec(),
            rows: Vec::with_capacity(room),
            ends: Vec::new(),
            own: CostTable::with_room(events.len(), room),
            inclusive: CostTable::with_room(events.len(), 0),
            counted_calls: Vec::new(),
            branches: Branches::default(),
            exact: None,
        };
        tree.rows.push(StackRow::default());
        tree.own.push_zero();
        tree
    }

    fn add_cost(&mut self, row: u32, costs: &[Cost]) {
        self.rows[row as usize].sampled = true;
        cost::add(self.own.row_mut(row as usize), costs);
    }

    /// Gives `row` the cost of the samples that end in the row `old` of `unfolded`.
    fn move_cost(&mut self, row: u32, unfolded: &Self, old: u32) {
        self.add_cost(row, unfolded.own(old));
        self.ends.push((old, row));
    }

    fn add_row(&mut self, parent: u32, sites: Range<u32>, origin: u32) -> u32 {
        let row = self.rows.len() as u32;
        let first_child = &mut self.rows[parent as usize].first_child;
        let next_sibling = std::mem::replace(first_child, NonZeroU32::new(row));
        self.rows.push(StackRow { sites, parent, origin, next_sibling, ..StackRow::default() });
        self.own.push_zero();
        row
    }

    fn add_up(&mut self) {
        self.inclusive.copy_from(&self.own);
        for (row, StackRow { parent, .. }) in self.rows.iter().enumerate().skip(1).rev() {
            self.inclusive.add_to_earlier(*parent as usize, row);
        }
    }
}

/// The unbroken runs of those `sites` that are kept.
fn runs(sites: &Range<u32>, is_kept: impl Fn(u32) -> bool) -> impl Iterator<Item = Range<u32>> {
    let mut rest = sites.clone();
    std::iter::from_fn(move || {
        let start = rest.find(|&site| is_kept(site))?;
        Some(start..rest.find(|&site| !is_kept(site)).unwrap_or(rest.end))
    })
}
