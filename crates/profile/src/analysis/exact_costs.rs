//! The inclusive costs of a call graph, from its calls and not from its estimated stacks.

use std::cmp::Reverse;

use super::components::strongly_connected;
use super::{Costs, StackTree, SymbolId, cost};
use crate::{IndexVec, Recursion};

/// Whether to look for the functions whose cost a call graph counts more than once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cycles {
    #[default]
    Detected,
    /// Inclusive costs are plain sums of calls, and can pass 100%.
    Ignored,
}

#[derive(Clone, Debug)]
pub struct FunctionCosts {
    /// In a cycle, its own cost and that of its calls out of the cycle, which is a lower bound.
    pub inclusive: Costs,
    pub calls: u64,
    /// The number of its cycle, from 1, if that hides its inclusive cost.
    pub cycle: Option<usize>,
}

/// Functions that call each other.
#[derive(Clone, Debug)]
pub struct Cycle {
    pub own: Costs,
    pub inclusive: Costs,
    /// The most costly first.
    pub members: Vec<SymbolId>,
}

#[derive(Clone, Debug)]
pub struct ExactCosts {
    pub functions: IndexVec<SymbolId, FunctionCosts>,
    /// The most costly first.
    pub cycles: Vec<Cycle>,
    /// Whether the sums of calls are taken as they are.
    trusts_calls: bool,
}

/// What goes into and out of a function. Its calls to itself are left out.
#[derive(Clone)]
struct Flows {
    own: Costs,
    /// `None` if nothing calls it.
    incoming: Option<Costs>,
    /// With its own cost.
    out_of_cycle: Costs,
    calls: u64,
}

impl ExactCosts {
    /// Whether the cost of a call may count something twice.
    pub(super) fn repeats(&self, caller: SymbolId, callee: SymbolId) -> bool {
        let [from, to] = [caller, callee].map(|symbol| self.functions[symbol].cycle);
        !self.trusts_calls && (caller == callee || (from.is_some() && from == to))
    }

    pub(super) fn new(stacks: &StackTree, recursion: Recursion, cycles: Cycles) -> Self {
        let code = stacks.code();
        let zero = cost::zero(stacks.events().len());
        let calls = stacks.counted_calls().iter().map(|it| (it.caller.symbol, it.callee.symbol));
        let groups = strongly_connected(code.symbol_count(), calls);
        let mut group_of = IndexVec::<SymbolId, _>::from_vec(vec![0; code.symbol_count()]);
        for (group, members) in groups.iter().enumerate() {
            members.iter().for_each(|&member| group_of[member] = group);
        }

        let none =
            Flows { own: zero.clone(), incoming: None, out_of_cycle: zero.clone(), calls: 0 };
        let mut flows = IndexVec::<SymbolId, _>::from_vec(vec![none; code.symbol_count()]);
        for (site, costs) in stacks.own_costs() {
            cost::add(&mut flows[site.symbol].own, &costs);
            cost::add(&mut flows[site.symbol].out_of_cycle, &costs);
        }
        for call in stacks.counted_calls() {
            let (caller, callee) = (call.caller.symbol, call.callee.symbol);
            let costs = stacks.costs_within(call);
            flows[callee].calls = flows[callee].calls.saturating_add(call.count);
            if caller != callee {
                cost::add(flows[callee].incoming.get_or_insert_with(|| zero.clone()), &costs);
            }
            if group_of[caller] != group_of[callee] {
                cost::add(&mut flows[caller].out_of_cycle, &costs);
            }
        }

        let by_calls = |flows: &Flows| {
            // A function may be a root for some of its cost.
            let incoming = flows.incoming.as_ref().unwrap_or(&zero);
            let inclusive = incoming.iter().zip(&flows.out_of_cycle).map(|(a, b)| *a.max(b));
            FunctionCosts { inclusive: inclusive.collect(), calls: flows.calls, cycle: None }
        };
        let trusts_calls = cycles == Cycles::Ignored || recursion == Recursion::CountedOnce;
        let functions = flows.iter().map(by_calls).collect();
        let mut exact = Self { functions, cycles: Vec::new(), trusts_calls };
        if trusts_calls {
            return exact;
        }
        let cycle = |mut members: Vec<SymbolId>| {
            members.sort_by_key(|&member| Reverse(&flows[member].out_of_cycle));
            let (mut own, mut inclusive) = (zero.clone(), zero.clone());
            for &member in &members {
                cost::add(&mut own, &flows[member].own);
                cost::add(&mut inclusive, &flows[member].out_of_cycle);
            }
            Cycle { own, inclusive, members }
        };
        let mut found: Vec<_> = groups.into_iter().filter(|it| it.len() > 1).map(cycle).collect();
        found.sort_by(|a, b| b.inclusive.cmp(&a.inclusive));
        for cycle in found {
            let number = Some(exact.cycles.len() + 1);
            for &member in &cycle.members {
                let function = &mut exact.functions[member];
                let is_outermost =
                    recursion == Recursion::Levelled && outer_name(code.name(member)).is_none();
                let fits = function.inclusive.iter().zip(&cycle.inclusive).all(|(a, b)| a <= b);
                if !(is_outermost && fits) {
                    function.inclusive.clone_from(&flows[member].out_of_cycle);
                    function.cycle = number;
                }
            }
            if cycle.members.iter().any(|&member| exact.functions[member].cycle.is_some()) {
                exact.cycles.push(cycle);
            }
        }
        // A file's calls need not agree with its self costs, as when some of those are negative.
        let functions = exact.functions.iter_mut().map(|function| &mut function.inclusive);
        for inclusive in functions.chain(exact.cycles.iter_mut().map(|it| &mut it.inclusive)) {
            for (cost, total) in inclusive.iter_mut().zip(stacks.total()) {
                cost.weight = cost.weight.min(total.weight);
            }
        }
        exact
    }
}

/// `f`, if Callgrind gives `name` to a call of `f` within another: `f'2` or `f'2'caller`.
pub fn outer_name(name: &str) -> Option<&str> {
    let mut parts = name.split('\'');
    let first = parts.next()?;
    parts.any(|part| part.parse::<u32>().is_ok()).then_some(first)
}
