//! What changed between two sets of runs. `docs/diff.md` explains the statistics.

mod align;
mod change;
mod paths;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use align::align;
use change::Measurement;
pub use change::{Change, RISK, Verdict};
pub use paths::Path;

use crate::analysis::{Code, Cost, FlatProfile, Selection, SortKey, StackTree, SymbolId, share};
use crate::{Event, EventId, Recursion};

/// A function with a smaller share of the cost says little of the machine's speed.
const HOT: f64 = 0.02;

/// The most that the machine's speed is taken to differ between two runs.
const GREATEST_DRIFT: f64 = 0.1;

/// A function that grew by a smaller share of the old total is no regression.
const LEAST_REGRESSION: f64 = 0.01;

/// The samples of one run, and which of their events is compared.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub selection: &'a Selection<'a>,
    pub column: usize,
}

impl Run<'_> {
    /// A Callgrind file that rprof wrote has its numbers of samples as an event of their own.
    fn samples_column(&self) -> Option<usize> {
        let profile = self.selection.code().profile();
        let is_samples = |&id: &EventId| profile.events[id].name == "Samples";
        self.selection.events().iter().position(is_samples).filter(|_| profile.graph.is_some())
    }

    fn cost(&self, costs: &[Cost]) -> Cost {
        let cost = costs[self.column];
        Cost { samples: self.samples_column().map_or(cost.samples, |it| costs[it].weight), ..cost }
    }

    /// False if it was sampled but does not say how often, so that its noise is unknown.
    pub fn can_be_judged(&self) -> bool {
        let graph = self.selection.code().profile().graph.as_ref();
        graph.is_none_or(|it| it.recursion != Recursion::CountedOnce)
            || self.samples_column().is_some()
    }
}

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    Absolute,
    /// Each run is scaled to the mean total of the old ones.
    Shares,
}

/// What a function is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name<'a> {
    pub function: &'a str,
    /// Empty for a made-up frame.
    pub library: &'a str,
}

impl<'a> Name<'a> {
    fn of(code: &'a Code, symbol: SymbolId) -> Self {
        Self { function: code.name(symbol), library: code.library_name(symbol) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row<'a> {
    pub name: Name<'a>,
    pub own: Change,
    pub inclusive: Change,
}

/// Old and new runs, whose profiles have been through [`align`].
pub struct Comparison<'a> {
    pub total: Change,
    /// By the change in self cost, the largest first.
    pub rows: Vec<Row<'a>>,
    /// How many runs are old, and how many new.
    pub runs: [usize; 2],
    /// What most hot functions changed by, when a single run on each side cannot tell that from a
    /// change in the machine's speed. The margins include it.
    pub drift: f64,
    pub scale: Scale,
    sources: Vec<Source<'a>>,
}

/// A run, ready to be read.
struct Source<'a> {
    run: Run<'a>,
    stacks: StackTree<'a>,
    total: Cost,
    factor: f64,
}

impl<'a> Comparison<'a> {
    /// # Panics
    /// If a side has no run.
    pub fn new(old: &[Run<'a>], new: &[Run<'a>], scale: Scale) -> Self {
        assert!(!old.is_empty() && !new.is_empty());
        let total = |run: &Run| run.cost(run.selection.total());
        let usual = old.iter().map(|run| total(run).weight as f64).sum::<f64>() / old.len() as f64;
        let source = |run: &Run<'a>| Source {
            stacks: run.selection.tree(),
            run: *run,
            total: total(run),
            factor: match scale {
                Scale::Absolute => 1.0,
                Scale::Shares => usual / total(run).weight.max(1) as f64,
            },
        };
        let mut comparison = Self {
            total: Change { old: 0.0, new: 0.0, margin: 0.0 },
            rows: Vec::new(),
            runs: [old.len(), new.len()],
            drift: 0.0,
            scale,
            sources: old.iter().chain(new).map(source).collect(),
        };
        comparison.compare();
        comparison
    }

    /// The event that is compared, as the last run has it.
    pub fn event(&self) -> &'a Event {
        let Source { stacks, run, .. } = self.sources.last().expect("there are runs");
        &stacks.code().profile().events[stacks.events()[run.column]]
    }

    /// Whether the costs come from samples, and are not exact.
    pub fn is_sampled(&self) -> bool {
        self.sources.iter().any(|source| source.total.samples > 0)
    }

    /// The total, which has no name, and the self costs of functions, if they grew by more than
    /// `percent`. A new function may only have been renamed, so it counts through the total alone.
    pub fn regressions(&self, percent: f64) -> Vec<(Option<Name<'a>>, Change)> {
        let matters = |Row { own, .. }: &&Row| {
            own.old > 0.0 && own.difference() >= LEAST_REGRESSION * self.total.old
        };
        let functions = self.rows.iter().filter(matters).map(|row| (Some(row.name), row.own));
        let all = [(None, self.total)].into_iter().chain(functions);
        all.filter(|(_, change)| change.exceeds(percent)).collect()
    }

    fn compare(&mut self) {
        let totals: Vec<Cost> = self.sources.iter().map(|source| source.total).collect();
        self.total = self.change(&totals);
        let costs = self.costs_by_function();
        if self.runs == [1, 1] && self.is_sampled() && self.scale == Scale::Absolute {
            let hot = costs.values().map(|[own, _]| own).filter(|own| {
                own.iter().zip(&totals).all(|(own, all)| share(own.weight, all.weight) >= HOT)
            });
            self.drift = common_change(hot.filter_map(|own| self.change(own).relative()).collect());
            self.total = self.change(&totals);
        }
        let row = |(name, [own, inclusive]): (_, [Vec<Cost>; 2])| Row {
            name,
            own: self.change(&own),
            inclusive: self.change(&inclusive),
        };
        self.rows = costs.into_iter().map(row).collect();
        self.rows.sort_by(|a, b| b.own.difference().abs().total_cmp(&a.own.difference().abs()));
    }

    /// The self and inclusive costs in each run.
    fn costs_by_function(&self) -> BTreeMap<Name<'a>, [Vec<Cost>; 2]> {
        let none = || [(); 2].map(|()| vec![Cost::default(); self.sources.len()]);
        let mut costs = BTreeMap::new();
        for (index, Source { stacks, run, .. }) in self.sources.iter().enumerate() {
            let rows = FlatProfile::of_tree(stacks, &[SortKey::Symbol]).rows;
            for row in rows.into_iter().filter(|row| row.inclusive[run.column].weight > 0) {
                let name = Name::of(stacks.code(), row.key.symbol.expect("it is the key"));
                let [own, inclusive] = costs.entry(name).or_insert_with(none);
                own[index] += run.cost(&row.own);
                inclusive[index] += run.cost(&row.inclusive);
            }
        }
        costs
    }

    /// Of something with these costs in the runs.
    fn change(&self, costs: &[Cost]) -> Change {
        let runs = || self.sources.iter().zip(costs);
        let measurements: Vec<_> = runs().map(|(source, &cost)| source.measure(cost)).collect();
        let shares = runs().map(|(source, cost)| share(cost.weight, source.total.weight));
        let risk = RISK * (shares.sum::<f64>() / costs.len() as f64).min(1.0);
        let mut change = Change::between(measurements.split_at(self.runs[0]).into(), risk);
        change.margin += self.drift.abs() * change.old;
        change
    }
}

impl Source<'_> {
    /// Each sample lands in something or does not, so their number is binomial. One more sample
    /// stands for what falls between the first or last sample and the edge of the run.
    fn measure(&self, cost: Cost) -> Measurement {
        let period = |cost: Cost| (cost.samples > 0).then(|| share(cost.weight, cost.samples));
        let period = self.factor * period(cost).or(period(self.total)).unwrap_or(0.0);
        let elsewhere = (1.0 - share(cost.weight, self.total.weight)).max(0.0);
        Measurement {
            weight: self.factor * cost.weight as f64,
            variance: period.powi(2) * (cost.samples as f64 * elsewhere + 1.0),
        }
    }
}

/// The median, or of the two in the middle the one nearer to zero. One function has no others to
/// be like.
fn common_change(mut changes: Vec<f64>) -> f64 {
    if changes.len() < 2 {
        return 0.0;
    }
    changes.sort_by(f64::total_cmp);
    let nearest = 0_f64.clamp(changes[(changes.len() - 1) / 2], changes[changes.len() / 2]);
    nearest.clamp(-GREATEST_DRIFT, GREATEST_DRIFT)
}
