//! Samples, added up by thread and stack.

use rustc_hash::FxHashMap;

use super::cost::CostTable;
use super::{Cost, Selection};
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
        let cells = selection.samples().map(|(column, sample)| {
            let mut add_row = || {
                keys.push((sample.thread, sample.stack));
                keys.len() as u32
            };
            let row = match &mut firsts[selection.rank(sample.stack)] {
                first @ (_, 0) => {
                    *first = (sample.thread.raw(), add_row());
                    first.1
                }
                &mut (thread, row) if thread == sample.thread.raw() => row,
                _ => *others.entry((sample.thread, sample.stack)).or_insert_with(add_row),
            };
            (row as usize - 1, column, Cost::from(&sample))
        });
        let mut costs = CostTable::zero(selection.events().len(), selection.stacks().len());
        costs.add_all(cells);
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
