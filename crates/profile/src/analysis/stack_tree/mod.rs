//! Selected stacks as a tree of frames, with the cost of each subtree.

mod builder;
mod draft;
mod inlining;
mod origins;
mod plumbing;
mod rare;
mod recursion;
mod shape;
mod sums;

use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::FxHashSet;

pub(super) use self::builder::Builder;
use self::draft::Draft;
pub(super) use self::draft::Sorted;
pub use self::origins::{Fold, Origin, Unfolded};
use self::shape::Shape;
pub(super) use self::shape::{TOP, Visit};
use self::sums::Sums;
use super::counted_call::CountedCall;
use super::{Branches, Code, Cost, Costs, Cycles, ExactCosts, Site, SymbolId, cost};
use crate::EventId;

/// Stacks by address. Tables, call trees and call graphs are ways to read it by function.
///
/// A row is a frame under one caller. Of the rows under one, the first to be sampled comes last.
#[derive(Clone, Debug)]
pub struct StackTree<'a> {
    code: &'a Code<'a>,
    events: Vec<EventId>,
    shape: Shape,
    sums: Sums,
    total: Costs,
    /// The rows that were moved up to stand beside an outer call of their function.
    folded_rounds: FxHashSet<u32>,
    counted_calls: Vec<CountedCall>,
    branches: Branches,
    exact: Option<Exact>,
}

/// What only the tree of a whole call graph has.
#[derive(Clone, Debug)]
struct Exact {
    cycles: Cycles,
    /// In the order of the file, which its exports keep.
    sampled_rows: Vec<u32>,
    costs: OnceLock<ExactCosts>,
}

impl Exact {
    fn new(cycles: Cycles, mut sampled_rows: Vec<u32>) -> Self {
        let mut seen = FxHashSet::default();
        sampled_rows.retain(|&row| seen.insert(row));
        Self { cycles, sampled_rows, costs: OnceLock::new() }
    }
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
        &self.total
    }

    /// The branch records of the same threads and times.
    pub fn branches(&self) -> &Branches {
        &self.branches
    }

    /// `costs_of` gives the cost of each of the ends, by its position.
    pub(super) fn of_rows<'c>(
        code: &'a Code<'a>,
        events: &[EventId],
        Sorted { shape, ends, .. }: Sorted,
        costs_of: impl Fn(usize) -> &'c [Cost],
    ) -> Self {
        let sums = Sums::new(shape.len(), events.len(), &ends, costs_of);
        Self::new(code, events.to_vec(), shape, sums)
    }

    pub(super) fn with_calls(self, counted_calls: Vec<CountedCall>, branches: Branches) -> Self {
        Self { counted_calls, branches, ..self }
    }

    /// For all the calls of a call graph. `draft` is the one that the tree was made from.
    pub(super) fn with_exact_costs(self, cycles: Cycles, draft: Draft) -> Self {
        let mut ends = Vec::from_iter(draft.ends.clone().into_iter().zip(draft.sort().ends));
        ends.sort_unstable();
        Self { exact: Some(Exact::new(cycles, ends.into_iter().map(|it| it.1).collect())), ..self }
    }

    /// What the calls of a call graph say, unless a filter needed its stacks.
    pub fn exact(&self) -> Option<&ExactCosts> {
        let (exact, graph) = (self.exact.as_ref()?, self.code.profile().graph.as_ref()?);
        Some(exact.costs.get_or_init(|| ExactCosts::new(self, graph.recursion, exact.cycles)))
    }

    /// The functions from a root to `symbol`, on the stack that gives it the most cost.
    pub fn hottest_path_to(&self, symbol: SymbolId) -> Vec<SymbolId> {
        let symbols = |row| self.sites(row).map(|site| self.code.site(site).symbol);
        let calls = self.outermost_rows(|row| symbols(row).any(|it| it == symbol));
        let hottest = calls.max_by_key(|&row| Costs::from_iter(self.inclusive(row)));
        let rows = std::iter::successors(hottest, |&row| (row != TOP).then(|| self.parent(row)));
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

    /// The innermost site of each stack of a call graph, with its cost.
    pub(super) fn own_costs(&self) -> impl Iterator<Item = (&Site, Costs)> {
        let rows = self.exact.iter().flat_map(|exact| &exact.sampled_rows);
        rows.map(|&row| (self.code.site(self.sites(row).end - 1), self.own(row).collect()))
    }

    pub(super) fn counted_calls(&self) -> &[CountedCall] {
        &self.counted_calls
    }

    #[inline]
    pub(super) fn sites(&self, row: u32) -> Range<u32> {
        self.shape.sites(row)
    }

    /// Always an earlier row. The first call finds those of all rows.
    #[inline]
    pub(super) fn parent(&self, row: u32) -> u32 {
        self.shape.parent(row)
    }

    /// The row and all that are under it.
    #[inline]
    pub(super) fn subtree(&self, row: u32) -> Range<u32> {
        self.shape.subtree(row)
    }

    /// Whether some sample ends here.
    #[inline]
    pub(super) fn is_sampled(&self, row: u32) -> bool {
        self.sums.is_sampled(row)
    }

    pub(super) fn is_folded_round(&self, row: u32) -> bool {
        self.folded_rounds.contains(&row)
    }

    #[inline]
    pub(super) fn own(&self, row: u32) -> impl Iterator<Item = Cost> {
        self.sums.of_rows(row..row + 1)
    }

    #[inline]
    pub(super) fn inclusive(&self, row: u32) -> impl Iterator<Item = Cost> {
        self.sums.of_rows(self.subtree(row))
    }

    pub(super) fn sampled_rows(&self) -> impl Iterator<Item = u32> {
        self.subtree(TOP).filter(|&row| self.is_sampled(row))
    }

    #[inline]
    pub(super) fn children(&self, row: u32) -> impl Iterator<Item = u32> {
        self.shape.children(row)
    }

    /// The rows that pass `test`, but for those that are under another of them.
    pub(super) fn outermost_rows(&self, test: impl Fn(u32) -> bool) -> impl Iterator<Item = u32> {
        let mut rest = self.subtree(TOP);
        std::iter::from_fn(move || {
            rest.find(|&row| test(row)).inspect(|&row| rest.start = self.subtree(row).end)
        })
    }

    /// Enters and leaves every row, [`TOP`] included.
    #[inline]
    pub(super) fn walk(&self) -> impl Iterator<Item = Visit> {
        self.shape.walk()
    }

    #[inline]
    pub(super) fn is_project(&self, site: u32) -> bool {
        !self.code.is_system(self.code.site(site).symbol)
    }

    fn new(code: &'a Code<'a>, events: Vec<EventId>, shape: Shape, sums: Sums) -> Self {
        Self {
            code,
            events,
            total: sums.of_rows(shape.subtree(TOP)).collect(),
            shape,
            sums,
            folded_rounds: FxHashSet::default(),
            counted_calls: Vec::new(),
            branches: Branches::default(),
            exact: None,
        }
    }
}

/// The unbroken runs of those `sites` that are kept.
#[inline]
fn runs(sites: &Range<u32>, is_kept: impl Fn(u32) -> bool) -> impl Iterator<Item = Range<u32>> {
    let mut rest = sites.clone();
    std::iter::from_fn(move || {
        let start = rest.find(|&site| is_kept(site))?;
        Some(start..rest.find(|&site| !is_kept(site)).unwrap_or(rest.end))
    })
}
