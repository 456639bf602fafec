//! Frames that count as a part of the function that holds them.

use std::ops::Range;

use super::draft::Draft;
use super::shape::Shape;
use super::{Exact, StackTree, TOP, Visit};

impl StackTree<'_> {
    /// Gives the cost of inlined system code to the function that holds it, and that of CPython to
    /// the Python function that it runs. The totals of all other functions stay as they are.
    pub fn fold_system_inlining(&self) -> Self {
        let Draft { ranges, range_ids, parents, ends, .. } =
            self.without_system_inlining(Draft::like(&self.shape));
        let shape = Shape::of_sorted(ranges, range_ids, parents);
        let sums = self.sums.moved(shape.len(), &ends);
        Self {
            counted_calls: self.counted_calls.clone(),
            exact: self.exact.as_ref().map(|exact| Exact::new(exact.cycles, ends)),
            ..Self::new(self.code, self.events.clone(), shape, sums)
        }
    }

    /// Whether one of the `sites` of a row is other than inlined system code.
    #[inline]
    pub(in crate::analysis) fn outlasts_fold(&self, site: u32, sites: &Range<u32>) -> bool {
        site == sites.start || self.is_project(site)
    }

    /// Its rows are in depth-first order.
    pub(super) fn without_system_inlining(&self, mut draft: Draft) -> Draft {
        let code = self.code;
        // For each row of the path, its place in the draft and whether it is in a Python function.
        let mut path = vec![(TOP, false)];
        for visit in self.walk().skip(1) {
            let Visit::Enter(at) = visit else {
                path.pop();
                continue;
            };
            let (sites, (mut place, in_python)) = (self.sites(at), path[path.len() - 1]);
            let holder = code.site(sites.start).symbol;
            if !(in_python && code.is_interpreter(holder)) {
                for kept in super::runs(&sites, |site| self.outlasts_fold(site, &sites)) {
                    place = draft.add_part(place, kept, &self.shape, at);
                }
            }
            if self.is_sampled(at) {
                draft.ends.push(place);
            }
            path.push((place, in_python || code.is_python(holder)));
        }
        draft
    }
}
