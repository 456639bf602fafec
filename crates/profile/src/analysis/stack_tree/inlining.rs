//! Frames that count as a part of the function that holds them.

use std::cell::OnceCell;

use super::{StackTree, TOP};

impl<'a> StackTree<'a> {
    /// Gives the cost of inlined system code to the function that holds it, and that of CPython to
    /// the Python function that it runs. The totals of all other functions stay as they are.
    pub fn fold_system_inlining(&self) -> Self {
        let code = self.code;
        let mut tree = Self::empty(code, &self.events, self.rows.len());
        tree.counted_calls.clone_from(&self.counted_calls);
        tree.exact = self.exact.as_ref().map(|(cycles, _)| (*cycles, OnceCell::new()));
        // For each row, its place in the new tree and whether a Python function is on its stack.
        let mut places = Vec::with_capacity(self.rows.len());
        places.push((TOP, false));
        for (at, row) in (0..).zip(&self.rows).skip(1) {
            let (mut place, in_python) = places[row.parent as usize];
            let holder = code.site(row.sites.start).symbol;
            if !(in_python && code.is_interpreter(holder)) {
                let is_kept = |site| site == row.sites.start || self.is_project(site);
                for sites in super::runs(&row.sites, is_kept) {
                    place = tree.add_row(place, sites, at);
                }
            }
            if row.sampled {
                tree.move_cost(place, self, at);
            }
            places.push((place, in_python || code.is_python(holder)));
        }
        tree.add_up();
        tree
    }
}
