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
        let profile = selection.code().profile();
        // Most stacks are seen in one thread only, so the first needs no hashing. Rows count from 1.
        let mut first_rows = vec![0_u32; profile.stacks.id_count()];
        let mut other_rows = FxHashMap::default();
        let likely = profile.samples.len().min(profile.stacks.id_count());
        let mut keys = Vec::with_capacity(likely);
        let mut costs = CostTable::with_room(selection.events().len(), likely);
        for (column, sample) in selection.samples() {
            let (key, first) =
                ((sample.thread, sample.stack), &mut first_rows[sample.stack.index()]);
            let is_first = *first > 0 && keys[*first as usize - 1] == key;
            let mut add_row = || {
                keys.push(key);
                costs.push_zero();
                keys.len() as u32
            };
            let row = match *first {
                0 => {
                    *first = add_row();
                    *first
                }
                row if is_first => row,
                _ => *other_rows.entry(key).or_insert_with(add_row),
            };
            costs.row_mut(row as usize - 1)[column] += Cost::from(&sample);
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
