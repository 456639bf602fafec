//! The call trees of all runs as one, for a differential flame graph.

use std::collections::BTreeMap;

use super::run::Amount;
use super::{Change, Comparison, Name};
use crate::analysis::{Branch, CallTree, Direction};

/// A function, reached by one path in any of the runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Path<'a> {
    pub name: &'a str,
    pub depth: usize,
    /// Where it begins when the widths of each level are laid side by side.
    pub start: f64,
    /// Its share of the old and new cost together, so that what is gone has a width too.
    pub width: f64,
    /// Of its inclusive cost.
    pub change: Change,
}

/// A path's branch in each run that has it.
type Branches = Vec<(usize, Branch)>;

impl<'a> Comparison<'a> {
    /// How many distinct stacks the runs have between them, with those of callers.
    pub fn stack_count(&self) -> usize {
        self.prepared.iter().map(|it| it.run.profile().stacks.id_count()).sum()
    }

    /// The paths that are at least `threshold` percent wide.
    pub fn paths(&self, threshold: f64) -> Vec<Path<'a>> {
        let mut paths = Vec::new();
        let mut pending =
            vec![(self.branches((0..self.prepared.len()).map(|run| (run, None))), 0, 0.0)];
        while let Some((level, depth, mut start)) = pending.pop() {
            let mut level = Vec::from_iter(level.into_iter().map(|it| (self.width(&it.1), it)));
            level.retain(|&(width, _)| width > 0.0 && 100.0 * width >= threshold);
            level.sort_by(|a, b| b.0.total_cmp(&a.0));
            for (width, (name, branches)) in level {
                let mut costs = vec![Amount::default(); self.prepared.len()];
                for (run, branch) in &branches {
                    costs[*run] += self.prepared[*run].amount(&branch.total);
                }
                let change = self.change(&costs);
                paths.push(Path { name: name.function, depth, start, width, change });
                let parents = branches.iter().map(|(run, branch)| (*run, Some(branch)));
                pending.push((self.branches(parents), depth + 1, start));
                start += width;
            }
        }
        paths
    }

    fn branches<'b>(
        &self,
        parents: impl Iterator<Item = (usize, Option<&'b Branch>)>,
    ) -> BTreeMap<Name<'a>, Branches> {
        let mut level: BTreeMap<Name, Branches> = BTreeMap::new();
        for (run, parent) in parents {
            let stacks = &self.prepared[run].stacks;
            let tree = CallTree { stacks, direction: Direction::TopDown, fold_recursion: true };
            for branch in tree.branches(parent) {
                level
                    .entry(Name::of(stacks.code(), branch.symbol))
                    .or_default()
                    .push((run, branch));
            }
        }
        level
    }

    fn width(&self, branches: &Branches) -> f64 {
        let means = branches.iter().map(|(run, branch)| {
            let prepared = &self.prepared[*run];
            let runs = self.runs[usize::from(*run >= self.runs[0])];
            prepared.factor * prepared.amount(&branch.total).weight / runs as f64
        });
        means.sum::<f64>() / (self.total.old + self.total.new)
    }
}
