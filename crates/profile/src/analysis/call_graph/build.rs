//! Finds the nodes and calls of a graph in one walk over the stacks.

use rustc_hash::{FxHashMap, FxHashSet};

use super::exact::{CallKey, ExactCounts};
use super::node_builder::{NodeBuilder, NodeKey};
use super::{Call, Node, NodeId, NodeJump, Position, Separation};
use crate::analysis::branches::innermost;
use crate::analysis::cost;
use crate::analysis::labels::Unique;
use crate::analysis::stack_tree::Visit;
use crate::analysis::{
    Code, Cost, EstimatedCalls, ExactCosts, Site, SourceLine, StackTree, SymbolId,
};
use crate::{Basis, BranchKind, FrameId, IndexVec};

/// `proven` has the number of calls for each row, in place of its samples.
pub fn nodes(
    stacks: &StackTree,
    proven: Option<&[u64]>,
    with_jumps: bool,
    separation: &Separation,
    mut address: impl FnMut(FrameId) -> u64,
) -> IndexVec<NodeId, Node> {
    let code = stacks.code();
    let mut addresses = IndexVec::from_vec(vec![None; code.profile().frames.len()]);
    let mut position = |site: &Site| {
        let address =
            site.frame.map(|it: FrameId| *addresses[it].get_or_insert_with(|| address(it)));
        Position { source: site.source, address: address.unwrap_or(0) }
    };
    let mut builder = Builder {
        code,
        separation,
        columns: stacks.events().len(),
        counts_samples: proven.is_none(),
        symbols: IndexVec::from_vec(vec![None; code.symbol_count()]),
        ids: FxHashMap::default(),
        nodes: IndexVec::new(),
        inlined_at: FxHashMap::default(),
        path: Vec::new(),
        callers: Vec::new(),
    };
    if let Some(exact) = stacks.exact() {
        builder.copy_graph(stacks, exact, position);
        return builder.finish();
    }
    let mut costs = Vec::new();
    for visit in stacks.walk() {
        match visit {
            Visit::Enter(row) => {
                costs.clear();
                costs.extend(stacks.inclusive(row));
                for (level, site) in stacks.sites(row).map(|it| code.site(it)).enumerate() {
                    let count = match proven {
                        None => Count::Calls(samples(&costs)),
                        Some(_) if level > 0 => Count::Inlined,
                        Some(proven) => {
                            Count::Calls(proven.get(row as usize).copied().unwrap_or(0))
                        }
                    };
                    builder.enter(site.symbol, position(site), &costs, count);
                }
                if stacks.is_sampled(row) {
                    builder.spend(stacks.own(row));
                }
            }
            Visit::Leave(row) => stacks.sites(row).for_each(|_| builder.leave()),
        }
    }
    let mut exact = ExactCounts::default();
    for call in stacks.counted_calls() {
        let place = (call.caller.symbol, position(&call.caller), call.callee.symbol);
        exact.add(place, position(&call.callee), call.count);
    }
    if proven.is_some() {
        // A call that was seen was made, even if only a cut stack has it.
        builder.calls().for_each(|(_, call)| call.count = call.count.max(1));
        builder.estimate_calls(stacks, &mut position);
    }
    if !stacks.counted_calls().is_empty() {
        builder.add_missing(&exact);
        exact.share_out(builder.calls());
    }
    if with_jumps {
        builder.add_jumps(stacks, position);
    }
    builder.finish()
}

/// What entering a node adds to the count of its call.
#[derive(Clone, Copy)]
enum Count {
    Calls(u64),
    /// Each of its instructions would otherwise pass for a call.
    Inlined,
}

#[derive(Clone)]
struct SymbolState {
    levels: u32,
    callers: usize,
    on_stack: u32,
    /// Its node at the first level, if that is the same under every caller.
    outermost: Option<NodeId>,
}

struct Builder<'a> {
    code: &'a Code<'a>,
    separation: &'a Separation,
    columns: usize,
    counts_samples: bool,
    symbols: IndexVec<SymbolId, Option<SymbolState>>,
    ids: FxHashMap<NodeKey, NodeId>,
    nodes: IndexVec<NodeId, NodeBuilder>,
    /// The one address for each call of [`Count::Inlined`], by caller, line and callee.
    inlined_at: FxHashMap<(NodeId, SourceLine, NodeId), u64>,
    /// The stack that is being visited.
    path: Vec<(NodeId, Position)>,
    /// Its functions. As in Callgrind, a function that calls itself is not its own caller.
    callers: Vec<SymbolId>,
}

impl Builder<'_> {
    fn enter(&mut self, symbol: SymbolId, position: Position, costs: &[Cost], count: Count) {
        let zero = || cost::zero(costs.len());
        let callee = self.node(symbol);
        let node = &mut self.nodes[callee];
        let is_first = node.on_stack == 0;
        node.on_stack += 1;
        if is_first {
            cost::add(&mut node.inclusive, costs);
        }
        if let Some(&(caller, mut position)) = self.path.last() {
            node.is_called = true;
            if let Count::Inlined = count {
                let place = self.inlined_at.entry((caller, position.source, callee));
                position.address = *place.or_insert(position.address);
            }
            let new = || Call { position, callee, count: 0, costs: zero(), repeats: false };
            let call = self.nodes[caller].calls.entry((position, callee)).or_insert_with(new);
            if let Count::Calls(count) = count {
                call.count = call.count.saturating_add(count);
            }
            if is_first {
                cost::add(&mut call.costs, costs);
            }
        } else {
            cost::add(node.as_root.get_or_insert_with(zero), costs);
        }
        self.path.push((callee, position));
    }

    fn spend(&mut self, costs: impl Iterator<Item = Cost>) {
        let &(node, position) = self.path.last().expect("a sampled row has a site");
        let own = self.nodes[node].positions.entry(position);
        cost::add(own.or_insert_with(|| cost::zero(self.columns)), costs);
    }

    fn leave(&mut self) {
        let (node, _) = self.path.pop().expect("it was entered");
        self.nodes[node].on_stack -= 1;
        let symbol = self.nodes[node].identity.symbol;
        self.symbols[symbol].as_mut().expect("it was entered").on_stack -= 1;
        if self.path.last().is_none_or(|&(node, _)| self.nodes[node].identity.symbol != symbol) {
            self.callers.pop();
        }
    }

    /// The node for a call of `symbol` from the end of the path.
    fn node(&mut self, symbol: SymbolId) -> NodeId {
        let state = self.symbols[symbol].get_or_insert_with(|| SymbolState {
            levels: self.separation.recursion.of(self.code, symbol).max(1),
            callers: self.separation.callers.of(self.code, symbol) as usize,
            on_stack: 0,
            outermost: None,
        });
        state.on_stack += 1;
        if self.callers.last() != Some(&symbol) {
            self.callers.push(symbol);
        }
        let level = state.on_stack.min(state.levels);
        if let (1, Some(node)) = (level, state.outermost) {
            return node;
        }
        let callers = &self.callers[..self.callers.len() - 1];
        let identity = NodeKey {
            symbol,
            level,
            callers: callers[callers.len().saturating_sub(state.callers)..].to_vec(),
        };
        let node = *self.ids.entry(identity).or_insert_with_key(|identity| {
            self.nodes.push(NodeBuilder {
                identity: identity.clone(),
                on_stack: 0,
                inclusive: cost::zero(self.columns),
                as_root: None,
                is_called: false,
                positions: FxHashMap::default(),
                calls: FxHashMap::default(),
                jumps: Vec::new(),
            })
        });
        if (level, state.callers) == (1, 0) {
            state.outermost = Some(node);
        }
        node
    }

    /// The functions of a call graph are separated as its file has them.
    fn copy_graph(
        &mut self,
        stacks: &StackTree,
        exact: &ExactCosts,
        mut position: impl FnMut(&Site) -> Position,
    ) {
        let zero = cost::zero(self.columns);
        let node = |builder: &mut Self, site: &Site, position| {
            builder.enter(site.symbol, position, &zero, Count::Calls(0));
            let (node, _) = builder.path[0];
            builder.leave();
            builder.nodes[node].inclusive.clone_from(&exact.functions[site.symbol].inclusive);
            node
        };
        for (site, costs) in stacks.own_costs() {
            let position = position(site);
            let node = node(self, site, position);
            let own = self.nodes[node].positions.entry(position);
            cost::add(own.or_insert_with(|| zero.clone()), costs);
        }
        for counted in stacks.counted_calls() {
            let position = position(&counted.caller);
            let [caller, callee] =
                [counted.caller, counted.callee].map(|it| node(self, &it, position));
            let repeats = exact.repeats(counted.caller.symbol, counted.callee.symbol);
            let new = || Call { position, callee, count: 0, costs: zero.clone(), repeats };
            let call = self.nodes[caller].calls.entry((position, callee)).or_insert_with(new);
            call.count = call.count.saturating_add(counted.count);
            cost::add(&mut call.costs, stacks.costs_within(counted));
        }
    }

    fn estimate_calls(&mut self, stacks: &StackTree, mut position: impl FnMut(&Site) -> Position) {
        let functions = EstimatedCalls::all(stacks).into_iter();
        let firm = functions.filter(|it| it.calls.firm_estimate().is_some());
        let mut callees: FxHashSet<_> = firm.map(|it| it.symbol).collect();
        stacks.counted_calls().iter().for_each(|exact| _ = callees.remove(&exact.callee.symbol));
        let mut estimates = ExactCounts::default();
        for (caller, callee, count) in stacks.branches().calls(self.code) {
            if let Some(calls) = count.estimate().filter(|_| callees.contains(&callee.symbol)) {
                let place = (caller.symbol, position(&caller), callee.symbol);
                estimates.add(place, position(&callee), calls);
            }
        }
        if !estimates.is_empty() {
            self.add_missing(&estimates);
            estimates.raise(self.calls());
        }
    }

    fn add_jumps(&mut self, stacks: &StackTree, mut position: impl FnMut(&Site) -> Position) {
        let (code, zero) = (self.code, cost::zero(self.columns));
        let nodes = self.nodes.iter_enumerated().rev();
        let mut first: FxHashMap<_, _> = nodes.map(|(id, it)| (it.identity.symbol, id)).collect();
        let is_estimated = stacks.branches().basis() != Basis::None;
        for jump in stacks.branches().jumps(code) {
            let taken = if is_estimated { jump.taken.estimate() } else { Some(jump.taken.seen) };
            let Some(taken) = taken.filter(|_| !jump.is_tail_call) else { continue };
            let site = innermost(code, jump.from);
            if !stacks.branches().has_all_calls && !first.contains_key(&site.symbol) {
                continue;
            }
            let (position, target) = (position(&site), position(&innermost(code, jump.to)));
            let node = *first.entry(site.symbol).or_insert_with(|| {
                self.enter(site.symbol, position, &zero, Count::Calls(0));
                let (node, _) = self.path[0];
                self.leave();
                node
            });
            let share = jump.share.filter(|_| jump.kind == BranchKind::Conditional);
            let executed = share.map(|share| (taken as f64 / share).round() as u64);
            self.nodes[node].jumps.push(NodeJump { position, target, taken, executed });
        }
    }

    /// Adds the calls that no sample saw.
    fn add_missing(&mut self, exact: &ExactCounts) {
        let zero = cost::zero(self.columns);
        let seen = self.calls().map(|(place, _)| place).collect();
        for ((caller, position, callee), entry) in exact.missing_from(&seen) {
            self.enter(caller, position, &zero, Count::Calls(0));
            self.enter(callee, entry, &zero, Count::Calls(0));
            self.spend(std::iter::empty());
            self.leave();
            self.leave();
        }
    }

    fn calls(&mut self) -> impl Iterator<Item = (CallKey, &mut Call)> {
        let symbols: IndexVec<NodeId, _> = self.nodes.iter().map(|it| it.identity.symbol).collect();
        let calls = self.nodes.iter_mut().flat_map(|node| {
            let caller = node.identity.symbol;
            node.calls.values_mut().map(move |call| (caller, call))
        });
        calls.map(move |(caller, call)| ((caller, call.position, symbols[call.callee]), call))
    }

    fn finish(self) -> IndexVec<NodeId, Node> {
        let mut unique = Unique::default();
        let root = self.common_root(&mut unique);
        let finish = |node: NodeBuilder| {
            let name = unique.claim(node.identity.name(self.code));
            node.finish(name, self.code)
        };
        self.nodes.into_iter().map(finish).chain(root).collect()
    }

    /// A caller for the nodes that begin some stacks and are called in others. Without it, the
    /// calls into them would fall short of their inclusive cost.
    fn common_root(&self, unique: &mut Unique) -> Option<Node> {
        let position = Position::default();
        let mut inclusive = cost::zero(self.columns);
        let mut calls = Vec::new();
        for (callee, node) in self.nodes.iter_enumerated().filter(|(_, node)| node.is_called) {
            if let Some(costs) = node.as_root.clone().filter(|costs| samples(costs) > 0) {
                cost::add(&mut inclusive, &costs);
                calls.push(Call {
                    position,
                    callee,
                    count: if self.counts_samples { samples(&costs) } else { 1 },
                    costs,
                    repeats: false,
                });
            }
        }
        (!calls.is_empty()).then(|| Node {
            name: unique.claim("[root]".to_owned()),
            symbol: None,
            library: None,
            file: None,
            line: 0,
            inclusive,
            positions: vec![(position, cost::zero(self.columns))],
            calls,
            jumps: Vec::new(),
        })
    }
}

fn samples(costs: &[Cost]) -> u64 {
    costs.iter().fold(0, |sum, cost| sum.saturating_add(cost.samples))
}
