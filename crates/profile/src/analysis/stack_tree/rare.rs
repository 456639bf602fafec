//! A tree of the main paths needs few of the rows.

use super::draft::Draft;
use super::shape::Shape;
use super::sums::Sums;
use super::{StackTree, TOP};
use crate::analysis::cost::{self, CostTable, share};

impl StackTree<'_> {
    /// Ends each stack at its first function with less than `least` of the cost of every event. No
    /// path through that function can have more, even when rounds are folded.
    pub fn cut_at_rare_functions(self, least: f64) -> Self {
        let function = |site| self.code.site(site).symbol.index();
        // Recursion counts several times, which only keeps more.
        let mut totals = CostTable::zero(self.events.len(), self.code.symbol_count());
        for row in self.subtree(TOP) {
            for site in self.sites(row) {
                cost::add(totals.row_mut(function(site)), self.inclusive(row));
            }
        }
        let is_rare = |row| {
            let mut columns = totals[function(self.sites(row).start)].iter().zip(self.total());
            columns.all(|(cost, total)| share(cost.weight, total.weight) < least)
        };
        let mut draft = Draft::new(&self.shape.ranges, 0);
        // The rows that each of the draft's ends stands for.
        let mut sources = Vec::new();
        let mut pending = Vec::from_iter(self.children(TOP).map(|row| (TOP, row)));
        while let Some((parent, row)) = pending.pop() {
            let place = draft.add(parent, self.shape.range_ids[row as usize], row);
            let is_cut = is_rare(row);
            if is_cut || self.is_sampled(row) {
                draft.ends.push(place);
                sources.push(if is_cut { self.subtree(row) } else { row..row + 1 });
            }
            pending.extend(self.children(row).take_while(|_| !is_cut).map(|row| (place, row)));
        }
        let shape = Shape::of_sorted(draft.ranges, draft.range_ids, draft.parents);
        let costs = |end: usize| self.sums.of_rows(sources[end].clone());
        let sums = Sums::new(shape.len(), self.events.len(), &draft.ends, costs);
        Self::new(self.code, self.events, shape, sums)
    }
}
