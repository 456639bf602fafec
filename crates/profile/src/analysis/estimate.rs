//! Stacks for a call graph, which has none.
//!
//! Each function's self cost flows up to the roots, and is divided among its callers as their calls
//! are. No call carries more than it cost. So without cycles, the stacks add up to the very costs
//! of the graph, and only *which* caller led to which callee is a guess.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use crate::{FrameId, FunctionId, Root, StackId, StackInterner};

/// Beyond this, a stack goes on by the heaviest calls alone.
const DEEPEST: usize = 256;

/// How many callers are tried in vain before a stack does the same.
const MOST_SKIPPED: usize = 16;

/// The cost of one event at one place in a function: its own, or that of a call.
#[derive(Clone, Copy, Debug)]
pub struct PlacedCost {
    pub function: FunctionId,
    pub frame: FrameId,
    pub callee: Option<FunctionId>,
    pub weight: u64,
}

/// Stacks with their weights. A weight below `grain` is not divided further than it must be, which
/// keeps their number in step with that of the costs.
pub fn estimate_stacks(
    costs: &[PlacedCost],
    grain: u64,
    stacks: &mut StackInterner,
) -> Vec<(StackId, u64)> {
    let mut nodes = nodes(costs);
    find_homes(&mut nodes, stacks);
    let mut order: Vec<usize> = (0..nodes.len()).collect();
    order.sort_by_key(|&node| Reverse(nodes[node].own));
    let mut flow = Flow { nodes, grain: grain.max(1), stacks, path: Vec::new(), ends: Vec::new() };
    let mut weighted = Vec::new();
    for node in order {
        flow.rise(node, flow.nodes[node].own);
        for (frame, mut weight) in std::mem::take(&mut flow.nodes[node].places) {
            while let Some((callers, left)) = flow.ends.last_mut().filter(|_| weight > 0) {
                let taken = weight.min(*left);
                weighted.push((flow.stacks.intern(*callers, frame), taken));
                (weight, *left) = (weight - taken, *left - taken);
                flow.ends.pop_if(|(_, left)| *left == 0);
            }
        }
    }
    weighted
}

#[derive(Default)]
struct Node {
    places: Vec<(FrameId, u64)>,
    own: u64,
    inflow: u64,
    outflow: u64,
    /// The heaviest first. Those near the end are dropped once they are full.
    entries: Vec<Entry>,
    /// Its callers by the heaviest calls.
    home: Option<StackId>,
    on_path: bool,
}

/// A node and its place. `None` is for the part of a cost for which the callee is a root.
type Caller = Option<(usize, FrameId)>;

/// A call into a node.
struct Entry {
    caller: Caller,
    weight: u64,
    room: u64,
}

fn nodes(costs: &[PlacedCost]) -> Vec<Node> {
    let (mut nodes, mut indices) = (Vec::<Node>::new(), FxHashMap::default());
    for &PlacedCost { function, frame, callee, weight } in costs {
        if callee == Some(function) {
            continue;
        }
        let mut index = |function| {
            let next = indices.len();
            *indices.entry(function).or_insert(next)
        };
        let (node, callee) = (index(function), callee.map(index));
        nodes.resize_with(indices.len(), Node::default);
        nodes[node].outflow = nodes[node].outflow.saturating_add(weight);
        if let Some(callee) = callee.map(|callee| &mut nodes[callee]) {
            callee.entries.push(Entry { caller: Some((node, frame)), weight, room: weight });
            callee.inflow = callee.inflow.saturating_add(weight);
        } else {
            nodes[node].places.push((frame, weight));
            nodes[node].own = nodes[node].own.saturating_add(weight);
        }
    }
    for node in &mut nodes {
        if let weight @ 1.. = node.outflow.saturating_sub(node.inflow) {
            node.entries.push(Entry { caller: None, weight, room: weight });
            node.inflow = node.outflow;
        }
        node.entries.sort_by_key(|entry| Reverse(entry.weight));
    }
    nodes
}

/// Grows a spanning tree from the roots, always by the heaviest call.
fn find_homes(nodes: &mut [Node], stacks: &mut StackInterner) {
    let root = Root::Unchecked.stack();
    let mut calls = vec![Vec::new(); nodes.len()];
    // A cycle that nothing calls gets a root too, once all else is placed.
    let mut pending: BinaryHeap<_> = (0..nodes.len()).map(|node| (0, node, root, None)).collect();
    for (callee, node) in nodes.iter().enumerate() {
        for entry in &node.entries {
            match entry.caller {
                Some((caller, frame)) => calls[caller].push((entry.weight, callee, frame)),
                None => pending.push((entry.weight, callee, root, None)),
            }
        }
    }
    while let Some((_, node, callers, frame)) = pending.pop() {
        if nodes[node].home.is_none() {
            let home = frame.map_or(callers, |frame| stacks.intern(callers, frame));
            nodes[node].home = Some(home);
            let onward = calls[node].iter();
            pending.extend(onward.map(|&(weight, to, frame)| (weight, to, home, Some(frame))));
        }
    }
}

struct Flow<'s> {
    nodes: Vec<Node>,
    grain: u64,
    stacks: &'s mut StackInterner,
    /// The calls that have been followed, innermost first.
    path: Vec<FrameId>,
    /// The callers that were found for a function, each with its part of the self cost.
    ends: Vec<(StackId, u64)>,
}

impl Flow<'_> {
    fn rise(&mut self, node: usize, weight: u64) {
        self.nodes[node].on_path = true;
        let parts = if self.path.len() < DEEPEST { self.divide(node, weight) } else { Vec::new() };
        let mut rest = weight;
        for (caller, part) in parts {
            rest -= part;
            let Some((caller, frame)) = caller else {
                self.end(Root::Unchecked.stack(), part);
                continue;
            };
            self.path.push(frame);
            self.rise(caller, part);
            self.path.pop();
        }
        if rest > 0 {
            self.end(self.nodes[node].home.expect("every node has one"), rest);
        }
        self.nodes[node].on_path = false;
    }

    /// The callers of `node` that take a part of `weight`. Some of it may be left over.
    fn divide(&mut self, node: usize, weight: u64) -> Vec<(Caller, u64)> {
        let mut entries = std::mem::take(&mut self.nodes[node].entries);
        let nodes = &self.nodes;
        let mut rest = weight;
        let mut take = |entry: &mut Entry, wanted: u64| {
            let is_repeat = entry.caller.is_some_and(|(caller, _)| nodes[caller].on_path);
            let taken = if is_repeat { 0 } else { wanted.min(entry.room).min(rest) };
            (entry.room, rest) = (entry.room - taken, rest - taken);
            (taken, rest)
        };
        let (mut parts, mut left) = (Vec::new(), weight);
        for (index, entry) in entries.iter_mut().enumerate() {
            let share = u128::from(weight) * u128::from(entry.weight);
            let share = (share / u128::from(nodes[node].inflow.max(1))) as u64;
            if share < self.grain {
                break;
            }
            let taken;
            (taken, left) = take(entry, share);
            parts.push((index, taken));
        }
        if left < self.grain {
            for (index, part) in &mut parts {
                let taken;
                (taken, left) = take(&mut entries[*index], left);
                *part += taken;
            }
        }
        // The lightest first, since the heavy ones fill by their shares.
        let (mut skipped, mut first_tried) = (0, entries.len());
        for (index, entry) in entries.iter_mut().enumerate().rev() {
            if left == 0 || skipped == MOST_SKIPPED {
                break;
            }
            let taken;
            (taken, left) = take(entry, left);
            first_tried = index;
            skipped += usize::from(taken == 0 && entry.room > 0);
            match parts.get_mut(index).filter(|(known, _)| *known == index) {
                Some((_, part)) => *part += taken,
                None => parts.push((index, taken)),
            }
        }
        let parts = parts.into_iter().filter(|&(_, part)| part > 0);
        let parts = parts.map(|(index, part)| (entries[index].caller, part)).collect();
        entries.extract_if(first_tried.., |entry| entry.room == 0).for_each(drop);
        self.nodes[node].entries = entries;
        parts
    }

    fn end(&mut self, outer: StackId, weight: u64) {
        let calls = self.path.iter().rev();
        let stack = calls.fold(outer, |stack, &frame| self.stacks.intern(stack, frame));
        self.ends.push((stack, weight));
    }
}
