//! What branch records tell: how often each jump was taken, the trips of loops, and the calls of
//! every function.

mod calls;
mod jumps;
mod loops;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::AddAssign;

use rustc_hash::FxHashMap;

pub use self::calls::EstimatedCalls;
pub use self::jumps::{Coverage, Jump};
pub use self::loops::Loop;
use super::{Code, Filter, Site, SymbolId};
use crate::{Basis, BranchId, BranchStack, EventId, FrameId, TakenBranch, ThreadId};

/// What rests on fewer records could be wrong by a large factor.
const FEWEST_RECORDS: u64 = 10;

/// How often something happened, by the branch records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BranchCount {
    /// In units of [`BranchStack::ONCE`], or 0 if unknown.
    weight: u64,
    /// How many records have it.
    pub seen: u64,
}

impl BranchCount {
    /// How often it happened in all.
    pub fn estimate(self) -> Option<u64> {
        let rounded = self.weight.saturating_add(BranchStack::ONCE / 2) / BranchStack::ONCE;
        (self.weight > 0).then_some(rounded.max(1))
    }

    /// The same, if enough records are behind it to show it by itself.
    pub fn firm_estimate(self) -> Option<u64> {
        self.estimate().filter(|_| self.seen >= FEWEST_RECORDS)
    }

    /// By the estimates if both have one, and else by the records.
    fn divided_by(self, other: Self) -> Option<f64> {
        let has_weights = self.weight > 0 && other.weight > 0;
        let [a, b] = [self, other].map(|it| if has_weights { it.weight } else { it.seen });
        (b > 0).then(|| a as f64 / b as f64)
    }

    fn without(self, part: Self) -> Self {
        let weight = self.weight.saturating_sub(part.weight);
        Self { weight, seen: self.seen.saturating_sub(part.seen) }
    }
}

impl AddAssign for BranchCount {
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.seen = self.seen.saturating_add(other.seen);
    }
}

/// The branch records of some threads, added up.
#[derive(Clone, Debug, Default)]
pub struct Branches {
    counts: BTreeMap<BranchId, BranchCount>,
    basis: Basis,
    /// No filter has left out some functions, or some of their cost.
    pub(super) has_all_calls: bool,
}

impl Branches {
    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// What the estimates rest on.
    pub fn basis(&self) -> Basis {
        self.basis
    }

    fn iter(&self, code: &Code) -> impl Iterator<Item = (TakenBranch, BranchCount)> {
        self.counts.iter().map(|(&id, &count)| (code.profile().branches[id], count))
    }
}

/// The branch records that a filter keeps. They are those of one event, since each event's samples
/// tell of the same branches.
#[derive(Debug, Default)]
pub(super) struct SelectedBranches {
    by_thread: FxHashMap<ThreadId, FxHashMap<BranchId, BranchCount>>,
    basis: Basis,
    has_all_calls: bool,
}

impl SelectedBranches {
    pub fn new(code: &Code, filter: &Filter, has_all_calls: bool) -> Self {
        let profile = code.profile();
        let Some((basis, event)) = best_event(code, filter) else { return Self::default() };
        // The samples of a multiplexed event are scaled to the whole time too.
        let tally = profile.status.tallies.get(event.index());
        let thousandths = u64::from(tally.and_then(|it| it.multiplexed).unwrap_or(1000).max(1));
        let mut by_thread = FxHashMap::<_, FxHashMap<_, BranchCount>>::default();
        for stack in filter.branch_stacks(profile).filter(|stack| stack.event == event) {
            let weight = stack.weight.saturating_mul(1000) / thousandths;
            let counts = by_thread.entry(stack.thread).or_default();
            for &branch in &stack.branches {
                *counts.entry(branch).or_default() += BranchCount { weight, seen: stack.count };
            }
        }
        Self { by_thread, basis, has_all_calls }
    }

    pub fn of(&self, threads: impl IntoIterator<Item = ThreadId>) -> Branches {
        let mut counts = BTreeMap::<_, BranchCount>::new();
        for (&id, &count) in threads.into_iter().filter_map(|it| self.by_thread.get(&it)).flatten()
        {
            *counts.entry(id).or_default() += count;
        }
        Branches { counts, basis: self.basis, has_all_calls: self.has_all_calls }
    }
}

/// The event with the best basis. Of equals, the first that the filter selects.
fn best_event(code: &Code, filter: &Filter) -> Option<(Basis, EventId)> {
    let stacks = &code.profile().branch_stacks;
    let selected = stacks.first().map(|_| filter.selected_events(code.profile()))?;
    let rank =
        |it: &&BranchStack| (it.basis, selected.contains(&it.event), std::cmp::Reverse(it.event));
    stacks.iter().max_by_key(rank).map(|stack| (stack.basis, stack.event))
}

/// The function at a frame that is not inlined.
fn real_function(code: &Code, frame: FrameId) -> SymbolId {
    code.sites_at(frame)[0].symbol
}

pub(super) fn innermost(code: &Code, frame: FrameId) -> Site {
    *code.site(code.sites_of(frame).end - 1)
}

/// Whether a branch is a jump into another function. One to or from a `.cold` piece is none.
fn is_tail_call(code: &Code, branch: &TakenBranch) -> bool {
    let [from, to] = [branch.from, branch.to].map(|frame| real_function(code, frame));
    let is_cold = |symbol| spelling(code, symbol).contains(".cold");
    branch.kind.is_jump() && from != to && !is_cold(from) && !is_cold(to)
}

/// As the binary has it, or empty.
fn spelling<'c>(code: &Code<'c>, symbol: SymbolId) -> &'c str {
    code.function(symbol).and_then(|function| function.symbol.as_deref()).unwrap_or_default()
}
