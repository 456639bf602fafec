//! Adds up inclusive costs during a walk, counting a key once however often a stack has it.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::counted_call::CountedCall;
use super::stack_tree::Visit;
use super::{Costs, StackTree, cost};

pub struct Sum {
    pub own: Costs,
    pub total: Costs,
    pub calls: Option<u64>,
    pub inlined: bool,
    pub tail_call: bool,
    on_stack: bool,
}

pub struct InclusiveSums<'a, K> {
    stacks: &'a StackTree<'a>,
    sums: FxHashMap<K, Sum>,
    /// The keys on the stack, each with the row that put it there.
    entered: Vec<(u32, K)>,
}

impl<'a, K: Copy + Eq + Hash> InclusiveSums<'a, K> {
    pub fn new(stacks: &'a StackTree<'a>) -> Self {
        Self { stacks, sums: FxHashMap::default(), entered: Vec::new() }
    }

    pub fn sum(&mut self, key: K) -> &mut Sum {
        let zero = || cost::zero(self.stacks.events().len());
        let new = || Sum {
            own: zero(),
            total: zero(),
            calls: None,
            inlined: true,
            tail_call: false,
            on_stack: false,
        };
        self.sums.entry(key).or_insert_with(new)
    }

    pub fn enter(&mut self, row: u32, key: K) -> &mut Sum {
        let stacks = self.stacks;
        let sum = self.sum(key);
        if !std::mem::replace(&mut sum.on_stack, true) {
            cost::add(&mut sum.total, stacks.inclusive(row));
            self.entered.push((row, key));
        }
        self.sum(key)
    }

    pub fn leave(&mut self, visit: &Visit) {
        let &Visit::Leave(row) = visit else { return };
        while let Some((_, key)) = self.entered.pop_if(|(since, _)| *since == row) {
            self.sum(key).on_stack = false;
        }
    }

    /// Adds the number of calls, and their cost if it is that of a call graph.
    pub fn count(&mut self, key: K, call: &CountedCall) {
        let costs = self.stacks.costs_once(call);
        let sum = self.sum(key);
        cost::add(&mut sum.total, &costs);
        sum.calls = Some(sum.calls.unwrap_or(0).saturating_add(call.count));
        sum.inlined = false;
    }

    pub fn into_sums(self) -> impl Iterator<Item = (K, Sum)> {
        self.sums.into_iter()
    }
}
