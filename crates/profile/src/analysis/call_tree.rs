//! Call trees, which grow only where they are looked at: a whole bottom-up tree would have as
//! many branches as all distinct stacks have frames.

use std::collections::BTreeMap;

use super::cost;
use super::stack_tree::TOP;
use super::{Costs, StackTree, SymbolId};

/// Which way a tree is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    /// From the outermost functions to their callees.
    #[default]
    TopDown,
    /// From the functions that were running to their callers.
    BottomUp,
}

/// One function of one frame in a [`StackTree`]. Callers sort before their callees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct RowSite {
    row: u32,
    site: u32,
}

/// Places, each with the cost of the samples that reach it by the path so far.
type Flow = Vec<(RowSite, Costs)>;

/// A function, reached by one path.
#[derive(Clone, Debug)]
pub struct Branch {
    pub symbol: SymbolId,
    /// Of the samples that take this path.
    pub total: Costs,
    /// Of those in which this very call was running.
    pub own: Costs,
    /// Whether it is inlined wherever this path leads.
    pub inlined: bool,
    /// Whether some of its frames were restored after a tail call.
    pub tail_call: bool,
    /// Whether calls to itself were folded into it.
    pub recursive: bool,
    onward: Flow,
}

impl Branch {
    /// Whether there are no branches under it.
    pub fn is_end(&self) -> bool {
        self.onward.is_empty()
    }

    /// Frees what it takes to find the branches under this one. It has none afterwards.
    pub fn close(&mut self) {
        self.onward = Vec::new();
    }
}

/// A [`StackTree`] by function.
#[derive(Clone, Copy, Debug)]
pub struct CallTree<'a> {
    pub stacks: &'a StackTree<'a>,
    pub direction: Direction,
    /// Makes one branch of a function and its direct calls to itself.
    pub fold_recursion: bool,
}

impl StackTree<'_> {
    /// Gives `visit` every branch of the top-down tree, depth first and in the order of `key`: its
    /// depth, its function and its own weight in the first event. Functions with equal keys make one
    /// branch. Unlike a [`CallTree`], it allocates nothing for each.
    pub fn try_for_each_branch<K: Ord, E>(
        &self,
        key: impl Fn(SymbolId) -> K,
        mut visit: impl FnMut(usize, SymbolId, u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let symbol = |place: &RowSite| self.code().site(place.site).symbol;
        let callees_of_row =
            |row| self.children(row).map(|row| RowSite { row, site: self.sites(row).start });
        // The places that are yet to be visited, with their depths. The next is last.
        let mut pending: Vec<(usize, RowSite)> = Vec::new();
        let (mut depth, mut callees) = (0, Vec::from_iter(callees_of_row(TOP)));
        loop {
            callees.sort_unstable_by_key(|place| key(symbol(place)));
            pending.extend(callees.drain(..).rev().map(|place| (depth, place)));
            let Some(&(level, first)) = pending.last() else { return Ok(()) };
            let (function, mut own) = (symbol(&first), 0_u64);
            let is_alike = |(depth, place): &mut (usize, RowSite)| {
                *depth == level
                    && (symbol(place) == function || key(symbol(place)) == key(function))
            };
            while let Some((_, RowSite { row, site })) = pending.pop_if(is_alike) {
                if site + 1 < self.sites(row).end {
                    callees.push(RowSite { row, site: site + 1 });
                    continue;
                }
                callees.extend(callees_of_row(row));
                if self.is_sampled(row) {
                    own = own.saturating_add(self.own(row).next().map_or(0, |cost| cost.weight));
                }
            }
            visit(level, function, own)?;
            depth = level + 1;
        }
    }
}

impl CallTree<'_> {
    /// The branches under `parent`, or the first ones, the most costly first.
    pub fn branches(&self, parent: Option<&Branch>) -> Vec<Branch> {
        let mut flow = parent.map_or_else(|| self.start(), |parent| parent.onward.clone());
        let symbol = |(place, _): &(RowSite, Costs)| self.symbol(*place);
        flow.sort_unstable_by_key(symbol);
        let groups = flow.chunk_by(|a, b| symbol(a) == symbol(b));
        let mut branches = Vec::from_iter(groups.map(|group| self.branch(group, parent.is_none())));
        branches.sort_by(|a, b| b.total.cmp(&a.total));
        branches
    }

    fn start(&self) -> Flow {
        let stacks = self.stacks;
        match self.direction {
            Direction::TopDown => self.callees_of_row(TOP).collect(),
            Direction::BottomUp => stacks
                .sampled_rows()
                .map(|row| (self.last(row), stacks.own(row).collect()))
                .collect(),
        }
    }

    fn branch(&self, flow: &[(RowSite, Costs)], is_first: bool) -> Branch {
        let zero = cost::zero(self.stacks.events().len());
        let mut branch = Branch {
            symbol: self.symbol(flow[0].0),
            total: zero.clone(),
            own: zero,
            inlined: flow.iter().all(|(place, _)| self.stacks.code().site(place.site).inlined),
            tail_call: flow.iter().any(|(place, _)| self.stacks.code().site(place.site).tail_call),
            recursive: flow.iter().any(|&(place, _)| self.is_folded(place)),
            onward: Vec::new(),
        };
        for (_, costs) in flow {
            cost::add(&mut branch.total, costs);
        }
        match self.direction {
            Direction::TopDown => self.descend(&mut branch, flow),
            Direction::BottomUp => self.ascend(&mut branch, flow),
        }
        if is_first && self.direction == Direction::BottomUp {
            branch.own.clone_from(&branch.total);
        }
        branch
    }

    fn descend(&self, branch: &mut Branch, flow: &[(RowSite, Costs)]) {
        let mut repeats = Vec::new();
        let mut places = flow.iter().map(|&(place, _)| place);
        while let Some(RowSite { row, site }) = repeats.pop().or_else(|| places.next()) {
            let mut pass_on = |(callee, costs): (RowSite, Costs)| {
                if self.fold_recursion && self.symbol(callee) == branch.symbol {
                    branch.recursive = true;
                    repeats.push(callee);
                } else {
                    branch.onward.push((callee, costs));
                }
            };
            if site == self.last(row).site {
                self.callees_of_row(row).for_each(pass_on);
                cost::add(&mut branch.own, self.stacks.own(row));
            } else {
                pass_on((RowSite { row, site: site + 1 }, self.stacks.inclusive(row).collect()));
            }
        }
    }

    fn ascend(&self, branch: &mut Branch, flow: &[(RowSite, Costs)]) {
        // Innermost first, so that samples meet in their common caller and go on as one.
        let mut pending: BTreeMap<RowSite, Costs> = BTreeMap::new();
        let merge = |pending: &mut BTreeMap<RowSite, Costs>, place, costs: &Costs| {
            let sum = pending.entry(place).or_insert_with(|| cost::zero(costs.len()));
            cost::add(sum, costs);
        };
        for (place, costs) in flow {
            merge(&mut pending, *place, costs);
        }
        while let Some((place, costs)) = pending.pop_last() {
            let Some(caller) = self.caller(place) else { continue };
            if self.fold_recursion && self.symbol(caller) == branch.symbol {
                branch.recursive = true;
                merge(&mut pending, caller, &costs);
            } else {
                branch.onward.push((caller, costs));
            }
        }
    }

    fn callees_of_row(&self, row: u32) -> impl Iterator<Item = (RowSite, Costs)> {
        self.stacks.children(row).map(|row| {
            let site = self.stacks.sites(row).start;
            (RowSite { row, site }, self.stacks.inclusive(row).collect())
        })
    }

    fn caller(&self, place: RowSite) -> Option<RowSite> {
        if place.site > self.stacks.sites(place.row).start {
            return Some(RowSite { site: place.site - 1, ..place });
        }
        let parent = self.stacks.parent(place.row);
        (parent != TOP).then(|| self.last(parent))
    }

    fn is_folded(&self, place: RowSite) -> bool {
        self.stacks.is_folded_round(place.row) && place.site == self.stacks.sites(place.row).start
    }

    fn last(&self, row: u32) -> RowSite {
        RowSite { row, site: self.stacks.sites(row).end - 1 }
    }

    fn symbol(&self, place: RowSite) -> SymbolId {
        self.stacks.code().site(place.site).symbol
    }
}
