//! The callers and callees of one function.

use std::hash::Hash;

use super::inclusive_sums::{InclusiveSums, Sum};
use super::stack_tree::Visit;
use super::{Costs, StackTree, SymbolId};

/// All calls between two functions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    /// The function at the other end.
    pub symbol: SymbolId,
    /// Of the samples that have the call on their stack, each counted once.
    pub costs: Costs,
    /// Known only where calls were counted.
    pub calls: Option<u64>,
    /// Whether the call is always inlined.
    pub inlined: bool,
    /// Whether some frames of that function were restored after a tail call.
    pub tail_call: bool,
}

/// Each list has the most costly first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Neighbours {
    pub callers: Vec<Link>,
    pub callees: Vec<Link>,
}

impl Neighbours {
    pub fn of(stacks: &StackTree, symbol: SymbolId) -> Self {
        let (mut callers, mut callees) = (InclusiveSums::new(stacks), InclusiveSums::new(stacks));
        let code = stacks.code();
        for visit in stacks.walk().take_while(|_| stacks.exact().is_none()) {
            let Visit::Enter(at) = visit else {
                callers.leave(&visit);
                callees.leave(&visit);
                continue;
            };
            let mut caller = stacks.sites(stacks.parent(at)).next_back().map(|it| code.site(it));
            for callee in stacks.sites(at).map(|site| code.site(site)) {
                let Some(caller) = caller.replace(callee) else { continue };
                if callee.symbol == symbol {
                    let sum = callers.enter(at, caller.symbol);
                    sum.inlined &= callee.inlined;
                    sum.tail_call |= caller.tail_call;
                }
                if caller.symbol == symbol {
                    let sum = callees.enter(at, callee.symbol);
                    sum.inlined &= callee.inlined;
                    sum.tail_call |= callee.tail_call;
                }
            }
        }
        for call in stacks.counted_calls() {
            if call.callee.symbol == symbol {
                callers.count(call.caller.symbol, call);
            }
            if call.caller.symbol == symbol {
                callees.count(call.callee.symbol, call);
            }
        }
        let sorted = |tally| links(tally, |symbol| symbol).into_iter().map(|it| it.1).collect();
        Self { callers: sorted(callers), callees: sorted(callees) }
    }
}

/// The most costly first.
pub(super) fn links<K: Copy + Ord + Hash>(
    tally: InclusiveSums<K>,
    symbol: impl Fn(K) -> SymbolId,
) -> Vec<(K, Link)> {
    let sums = tally.into_sums().map(|(key, sum)| {
        let Sum { total: costs, calls, inlined, tail_call, .. } = sum;
        (key, Link { symbol: symbol(key), costs, calls, inlined, tail_call })
    });
    let mut links: Vec<_> = sums.collect();
    links.sort_unstable_by(|a, b| (&b.1.costs, a.0).cmp(&(&a.1.costs, b.0)));
    links
}
