//! Samples, added up by thread and stack.

use rustc_hash::FxHashMap;

use super::cost::CostTable;
use super::{Cost, Selection};
use crate::batches::{batches, prefetch};
use crate::{StackId, ThreadId};

/// A row for each distinct thread and stack, in the order of their first samples.
pub struct StackCosts {
    keys: Vec<(ThreadId, StackId)>,
    costs: CostTable,
}

impl StackCosts {
    pub fn of(selection: &Selection) -> Self {
        // Most stacks are seen in one thread only, so the first needs no hashing: by rank, each has
        // that thread and one more than its row.
        let mut firsts = vec![(0_u32, 0_u32); selection.stacks().len()];
        let mut others = FxHashMap::default();
        let mut keys = Vec::with_capacity(firsts.len());
        let mut costs = CostTable::zero(selection.events().len(), firsts.len());
        let samples = selection.samples().map(|(column, it)| {
            (selection.rank(it.stack), (it.thread, it.stack), column, Cost::from(&it))
        });
        for batch in batches(samples) {
            prefetch(batch.iter().map(|&(rank, ..)| firsts[rank]));
            let cells = batch.into_iter().map(|(rank, key @ (thread, _), column, cost)| {
                let mut add_row = || {
                    keys.push(key);
                    keys.len() as u32
                };
                let row = match &mut firsts[rank] {
                    first @ (_, 0) => {
                        *first = (thread.raw(), add_row());
                        first.1
                    }
                    &mut (first, row) if first == thread.raw() => row,
                    _ => *others.entry(key).or_insert_with(add_row),
                };
                (row as usize - 1, column, cost)
            });
            costs.add_batch(&Vec::from_iter(cells));
        }
        Self { keys, costs }
    }

    pub fn iter(&self) -> impl Iterator<Item = (ThreadId, StackId, &[Cost])> {
        (0..self.keys.len()).map(|row| self.get(row))
    }

    pub(super) fn get(&self, row: usize) -> (ThreadId, StackId, &[Cost]) {
        let (thread, stack) = self.keys[row];
        (thread, stack, &self.costs[row])
    }
}
