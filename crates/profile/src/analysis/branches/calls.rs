//! The calls of every function, as far as branch records have them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{BranchCount, Branches, innermost, is_tail_call, real_function, spelling};
use crate::analysis::inclusive_sums::InclusiveSums;
use crate::analysis::stack_tree::Visit;
use crate::analysis::{Code, Costs, Site, StackTree, SymbolId, cost};
use crate::{BranchKind, FrameId};

/// The calls of a function, and the sampled cost of its code. Its inlined copies are not called,
/// so they count for the functions that hold them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EstimatedCalls {
    pub symbol: SymbolId,
    pub calls: BranchCount,
    pub own: Costs,
    /// Recursion counts once, for the outermost call.
    pub inclusive: Costs,
}

impl EstimatedCalls {
    /// For each function that was seen to be called, by self cost and then by calls.
    pub fn all(stacks: &StackTree) -> Vec<Self> {
        let (code, mut calls) = (stacks.code(), BTreeMap::<_, BranchCount>::new());
        for (_, callee, count) in stacks.branches().calls(code) {
            *calls.entry(callee.symbol).or_default() += count;
        }
        if calls.is_empty() {
            return Vec::new();
        }
        let mut sums = InclusiveSums::new(stacks);
        for visit in stacks.walk() {
            if let Visit::Enter(row) = visit
                && let Some(site) = stacks.sites(row).next()
            {
                cost::add(&mut sums.enter(row, code.site(site).symbol).own, stacks.own(row));
            }
            sums.leave(&visit);
        }
        let with_costs = |(symbol, calls)| {
            let sum = sums.sum(symbol);
            Self { symbol, calls, own: sum.own.clone(), inclusive: sum.total.clone() }
        };
        let mut all = Vec::from_iter(calls.into_iter().map(with_costs));
        all.sort_by_cached_key(|it| Reverse((it.own.clone(), it.calls)));
        all
    }
}

impl Branches {
    /// The caller, the callee's entry and the count of each call and tail call. As in stacks, a
    /// call through the PLT is one of the function behind it.
    pub(in crate::analysis) fn calls(&self, code: &Code) -> Vec<(Site, Site, BranchCount)> {
        let mut calls = BTreeMap::<(FrameId, FrameId), BranchCount>::new();
        for (branch, count) in self.iter(code).filter(|_| self.has_all_calls) {
            if branch.kind == BranchKind::Call || is_tail_call(code, &branch) {
                *calls.entry((branch.from, branch.to)).or_default() += count;
            }
        }
        let stub = |frame| {
            Some(real_function(code, frame)).filter(|&it| spelling(code, it).ends_with("@plt"))
        };
        // A stub that is bound lazily first leads to the loader.
        let mut usual_targets = FxHashMap::<SymbolId, (BranchCount, FrameId)>::default();
        for (&(from, to), &count) in &calls {
            if let Some(stub) = stub(from) {
                let usual = usual_targets.entry(stub).or_insert((count, to));
                *usual = (count, to).max(*usual);
            }
        }
        let calls = calls.into_iter().filter(|&((from, _), _)| stub(from).is_none());
        let sites = calls.map(|((from, to), count)| {
            let to = stub(to).and_then(|stub| usual_targets.get(&stub)).map_or(to, |it| it.1);
            (innermost(code, from), code.sites_at(to)[0], count)
        });
        sites.filter(|(_, callee, _)| code.function(callee.symbol).is_some()).collect()
    }
}
