//! Exact numbers of calls, for the functions whose calls were counted, and what one call costs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::counted_call::CountedCall;
use super::stack_tree::Visit;
use super::{Costs, StackTree, SymbolId, cost};

/// A number of calls, and the sampled cost within them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calls {
    pub symbol: SymbolId,
    pub count: u64,
    /// Recursion counts once, for the outermost call. Inlined copies are not called, so they are
    /// left out.
    pub inclusive: Costs,
}

/// The calls of one function, in all and by caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallCounts {
    pub total: Calls,
    /// The most frequent first.
    pub callers: Vec<Calls>,
}

impl CallCounts {
    /// For each counted function, the most frequent first. A call graph counts all, and has
    /// [`StackTree::exact`] for that.
    pub fn all(stacks: &StackTree) -> Vec<Self> {
        if stacks.exact().is_some() {
            return Vec::new();
        }
        let none =
            |symbol| Calls { symbol, count: 0, inclusive: cost::zero(stacks.events().len()) };
        let mut functions: BTreeMap<SymbolId, BTreeMap<SymbolId, Calls>> = BTreeMap::new();
        for CountedCall { caller, callee, count, .. } in stacks.counted_calls() {
            let callers = functions.entry(callee.symbol).or_default();
            let calls = callers.entry(caller.symbol).or_insert_with(|| none(caller.symbol));
            calls.count = calls.count.saturating_add(*count);
        }
        if !functions.is_empty() {
            add_costs(stacks, &mut functions);
        }
        let summarise = |(symbol, callers): (SymbolId, BTreeMap<SymbolId, Calls>)| {
            let (mut total, mut callers) = (none(symbol), Vec::from_iter(callers.into_values()));
            callers.sort_by_key(|calls| Reverse(calls.count));
            for calls in &callers {
                total.count = total.count.saturating_add(calls.count);
                cost::add(&mut total.inclusive, &calls.inclusive);
            }
            Self { total, callers }
        };
        let mut all: Vec<Self> = functions.into_iter().map(summarise).collect();
        all.sort_by_key(|function| Reverse(function.total.count));
        all
    }
}

fn add_costs(stacks: &StackTree, functions: &mut BTreeMap<SymbolId, BTreeMap<SymbolId, Calls>>) {
    let code = stacks.code();
    // The row of the outermost call of each counted function that is on the stack.
    let mut outermost = BTreeMap::new();
    for visit in stacks.walk() {
        let (Visit::Enter(at) | Visit::Leave(at)) = visit;
        let Some(callee) = stacks.sites(at).next().map(|site| code.site(site).symbol) else {
            continue;
        };
        let Some(callers) = functions.get_mut(&callee) else { continue };
        if *outermost.entry(callee).or_insert(at) != at {
            continue;
        }
        if let Visit::Leave(_) = visit {
            outermost.remove(&callee);
        } else if let Some(site) = stacks.sites(stacks.parent(at)).next_back()
            && let Some(calls) = callers.get_mut(&code.site(site).symbol)
        {
            cost::add(&mut calls.inclusive, stacks.inclusive(at));
        }
    }
}
