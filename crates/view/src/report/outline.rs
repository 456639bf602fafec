//! Chooses the branches of a call tree that get a line.

use rprof_profile::analysis::{Branch, CallTree, Cost};

use super::columns::largest_percent;
use super::{Calls, Layout};

/// A branch that passed the threshold.
pub struct Entry {
    pub branch: Branch,
    pub parent: Option<usize>,
    /// Its position among those of its parent, the most costly first.
    rank: usize,
    /// Whether the limit on depth hides branches under it.
    pub goes_on: bool,
}

/// A part of a call tree, in the order in which it is printed.
pub struct Outline<'a> {
    pub entries: Vec<Entry>,
    total: &'a [Cost],
}

pub struct Line {
    pub entry: usize,
    pub fork: Fork,
    /// How many forks lie above it.
    pub level: usize,
    /// How many entries were left out just before it.
    pub skipped: usize,
}

/// A line's place among those that share its parent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fork {
    Only,
    Early,
    Last,
}

impl<'a> Outline<'a> {
    pub fn grow(tree: CallTree<'a>, calls: Calls) -> Self {
        Self::grow_where(tree, calls, |_, _| true)
    }

    /// `is_shown` is given a parent and a branch under it.
    pub fn grow_where(
        tree: CallTree<'a>,
        calls: Calls,
        is_shown: impl Fn(&Branch, &Branch) -> bool,
    ) -> Self {
        let total = tree.stacks.total();
        let mut entries: Vec<Entry> = Vec::new();
        let mut pending = Vec::new();
        let (mut parent, mut depth) = (None::<usize>, 0);
        loop {
            let above = parent.map(|parent| &mut entries[parent].branch);
            let whole = above.as_ref().filter(|_| calls.layout == Layout::Fractal);
            let whole = whole.map_or(total.into(), |branch| branch.total.clone());
            let mut branches = tree.branches(above.as_deref());
            if let Some(above) = above {
                branches.retain(|branch| is_shown(above, branch));
                above.close();
            }
            branches.retain(|branch| largest_percent(&branch.total, &whole) >= calls.threshold);
            if let Some(parent) = parent.filter(|_| depth >= calls.depth) {
                entries[parent].goes_on = !branches.is_empty();
            } else {
                let ranked = branches.into_iter().take(calls.breadth).enumerate().rev();
                let entry = |rank, branch| Entry { branch, parent, rank, goes_on: false };
                pending.extend(ranked.map(|(rank, branch)| (entry(rank, branch), depth + 1)));
            }
            let Some((entry, entry_depth)) = pending.pop() else { return Self { entries, total } };
            (parent, depth) = (Some(entries.len()), entry_depth);
            entries.push(entry);
        }
    }

    /// A line for each entry with `least` percent or more.
    pub fn lines(&self, least: f64) -> Vec<Line> {
        let kept =
            || self.entries.iter().enumerate().filter(|&(index, _)| self.percent(index) >= least);
        // The lowest and highest rank under each parent. The roots' parent comes first.
        let mut ranks = vec![None; self.entries.len() + 1];
        let slot = |entry: &Entry| entry.parent.map_or(0, |parent| parent + 1);
        for (_, entry) in kept() {
            ranks[slot(entry)].get_or_insert((entry.rank, 0)).1 = entry.rank;
        }
        let mut levels = vec![0; self.entries.len() + 1];
        let line = |(index, entry): (usize, &Entry)| {
            let fork = match ranks[slot(entry)] {
                Some((first, last)) if first == last => Fork::Only,
                Some((_, last)) if entry.rank == last => Fork::Last,
                _ => Fork::Early,
            };
            let level = levels[slot(entry)];
            levels[index + 1] = level + usize::from(fork != Fork::Only);
            Line { entry: index, fork, level, skipped: 0 }
        };
        kept().map(line).collect()
    }

    /// The same without the runs of calls that only pass cost on, unless they are landmarks.
    pub fn main_lines(&self, least: f64, is_landmark: impl Fn(&Branch) -> bool) -> Vec<Line> {
        let mut lines = self.lines(least).into_iter().peekable();
        let mut shown: Vec<Line> = Vec::new();
        let mut passing = Vec::new();
        while let Some(mut line) = lines.next() {
            let branch = &self.entries[line.entry].branch;
            let is_link =
                line.fork == Fork::Only && lines.peek().is_some_and(|next| next.fork == Fork::Only);
            let keeps_cost =
                |above: &Line| self.percent(above.entry) - self.percent(line.entry) < least;
            if is_link
                && shown.last().is_some_and(keeps_cost)
                && largest_percent(&branch.own, self.total) < least
                && !is_landmark(branch)
            {
                passing.push(line);
                continue;
            }
            // Leaving out one line would save nothing.
            if passing.len() > 1 {
                line.skipped = passing.drain(..).len();
            }
            shown.extend(passing.drain(..).chain([line]));
        }
        shown
    }

    fn percent(&self, entry: usize) -> f64 {
        largest_percent(&self.entries[entry].branch.total, self.total)
    }
}
