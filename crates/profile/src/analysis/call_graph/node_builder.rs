//! The nodes of a graph that is being built.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::{Call, Node, NodeId, NodeJump, Position};
use crate::analysis::{Code, Costs, SymbolId, cost};

/// What tells one node from another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct NodeKey {
    pub symbol: SymbolId,
    /// 1 for a function's outermost call.
    pub level: u32,
    /// The nearest last.
    pub callers: Vec<SymbolId>,
}

/// A node whose costs are still being added up.
pub struct NodeBuilder {
    pub identity: NodeKey,
    pub on_stack: u32,
    pub inclusive: Costs,
    /// Of the stacks that begin with it.
    pub as_root: Option<Costs>,
    pub is_called: bool,
    pub positions: FxHashMap<Position, Costs>,
    pub calls: FxHashMap<(Position, NodeId), Call>,
    pub jumps: Vec<NodeJump>,
}

impl NodeKey {
    pub fn name(&self, code: &Code) -> String {
        let mut name = code.label(self.symbol).name.clone();
        if self.level > 1 {
            write!(name, "'{}", self.level).expect("a string takes any text");
        }
        name.extend(self.callers.iter().rev().flat_map(|&caller| ["'", &code.label(caller).name]));
        name
    }
}

impl NodeBuilder {
    pub fn finish(mut self, name: String, code: &Code) -> Node {
        let mut calls: Vec<Call> = self.calls.into_values().collect();
        calls.sort_unstable_by_key(|call| (call.position, call.callee));
        for call in &calls {
            self.positions.entry(call.position).or_insert_with(|| cost::zero(call.costs.len()));
        }
        self.jumps.sort_unstable_by_key(|jump| (jump.position, jump.target));
        for jump in &self.jumps {
            self.positions.entry(jump.position).or_insert_with(|| cost::zero(self.inclusive.len()));
        }
        let mut positions: Vec<_> = self.positions.into_iter().collect();
        positions.sort_unstable_by_key(|&(position, _)| position);
        let symbol = self.identity.symbol;
        let (library, file) = (code.library(symbol), code.label(symbol).file);
        Node {
            name,
            symbol: Some(symbol),
            library,
            file,
            line: code.function(symbol).filter(|it| it.file == file).map_or(0, |it| it.line),
            inclusive: self.inclusive,
            positions,
            calls,
            jumps: self.jumps,
        }
    }
}
