//! What changed between two sets of runs. `docs/diff.md` explains the statistics.

mod align;
mod change;
mod elapsed;
mod gate;
mod paths;
mod run;
mod signatures;
#[cfg(test)]
mod tests;
mod work;

use std::collections::BTreeMap;

pub use align::align;
pub use change::{Change, RISK, Verdict};
pub use elapsed::{Elapsed, Evidence};
pub use gate::Subject;
pub use paths::Path;
pub use run::Run;
use run::{Amount, PreparedRun};
pub use work::CountedWork;

use crate::analysis::{Code, FlatProfile, SortKey, SymbolId};
use crate::{Event, LibraryKind};

/// A function with a smaller share of the cost says little of what all functions have in common.
const HOT: f64 = 0.02;

/// The most that the machine's speed is taken to differ between two runs.
const GREATEST_DRIFT: f64 = 0.1;

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scale {
    Absolute,
    /// Each run is scaled to the mean total of the old ones.
    Shares,
    /// Each run is divided by its [`Run::calls`].
    PerCall,
}

/// What a function is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name<'a> {
    pub function: &'a str,
    /// Empty for a pseudo-frame.
    pub library: &'a str,
}

impl<'a> Name<'a> {
    fn of(code: &'a Code, symbol: SymbolId) -> Self {
        Self { function: code.name(symbol), library: code.library_name(symbol) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FunctionChange<'a> {
    pub name: Name<'a>,
    pub own: Change,
    pub inclusive: Change,
    /// What the gate looks at. Unsampled cost says more of the recorder than of the program.
    gated: Option<Change>,
}

/// Old and new runs, whose profiles have been through [`align`].
pub struct Comparison<'a> {
    /// `None` if the runs do not say how long the compared code took.
    pub elapsed: Option<Elapsed>,
    pub total: Change,
    /// By the change in self cost, the largest first.
    pub rows: Vec<FunctionChange<'a>>,
    /// How many runs are old, and how many new.
    pub runs: [usize; 2],
    /// What most hot functions changed by, when a single run on each side cannot tell that from a
    /// change in the machine's speed. The margins include it.
    pub drift: f64,
    /// What most hot functions grew by, when the total cannot grow: the runs are scaled, or are as
    /// long and as busy. If one function gets faster, the others then get more work done.
    pub more_work: f64,
    /// The greatest growth among these bounds that.
    pub counted_work: Vec<CountedWork<'a>>,
    pub scale: Scale,
    gated_total: Change,
    prepared: Vec<PreparedRun<'a>>,
}

/// A function's costs in each run.
struct CostsByRun {
    own: Vec<Amount>,
    inclusive: Vec<Amount>,
    is_unsampled: bool,
}

impl<'a> Comparison<'a> {
    /// # Panics
    /// If a side has no run.
    pub fn new(old: &[Run<'a>], new: &[Run<'a>], scale: Scale) -> Self {
        assert!(!old.is_empty() && !new.is_empty());
        let mut prepared = Vec::from_iter(old.iter().chain(new).copied().map(PreparedRun::new));
        if scale == Scale::Shares {
            let totals = prepared[..old.len()].iter().map(|prepared| prepared.total.weight);
            let usual = totals.sum::<f64>() / old.len() as f64;
            prepared.iter_mut().for_each(|it| it.factor = usual / it.total.weight.max(1.0));
        }
        if scale == Scale::PerCall {
            prepared.iter_mut().for_each(|it| it.factor = 1.0 / it.run.calls.max(1) as f64);
        }
        let mut comparison = Self {
            elapsed: None,
            total: Change::default(),
            rows: Vec::new(),
            runs: [old.len(), new.len()],
            drift: 0.0,
            more_work: 0.0,
            counted_work: Vec::new(),
            scale,
            gated_total: Change::default(),
            prepared,
        };
        comparison.compare();
        comparison
    }

    /// The event that is compared, as the last run has it.
    pub fn event(&self) -> &'a Event {
        self.prepared.last().expect("there are runs").run.event()
    }

    /// Whether the costs come from real runs, and are not exact.
    pub fn is_sampled(&self) -> bool {
        self.prepared.iter().any(|prepared| !prepared.run.is_simulated())
    }

    fn compare(&mut self) {
        let costs = self.costs_by_function();
        let hot = self.changes_of_hot_functions(&costs);
        if self.runs == [1, 1] && self.is_sampled() && self.scale != Scale::Shares {
            self.drift = common_change(&hot, 0.0).clamp(-GREATEST_DRIFT, GREATEST_DRIFT);
        }
        let totals = Vec::from_iter(self.prepared.iter().map(|prepared| prepared.total));
        (self.total, self.gated_total) = (self.change(&totals), self.gated_change(&totals));
        if self.scale != Scale::PerCall {
            self.counted_work = self.count_work();
        }
        let (old, new) = self.prepared.split_at(self.runs[0]);
        match self.scale {
            Scale::Absolute => {
                self.elapsed = Elapsed::between([old, new], &self.total, self.drift);
                // As with `--duration`, on a program that is never idle.
                if self.has_one_length() && self.gated_total.verdict() == Verdict::Noise {
                    let counted =
                        self.counted_work.iter().map(CountedWork::growth).reduce(f64::max);
                    self.more_work =
                        common_change(&hot, 0.0).min(counted.unwrap_or(f64::MAX)).max(0.0);
                }
            }
            Scale::PerCall => {}
            Scale::Shares => {
                let mean = new.iter().map(|it| it.total.weight).sum::<f64>() / new.len() as f64;
                let of_same_cost = self.total.old / mean.max(1.0) - 1.0;
                self.more_work = common_change(&hot, of_same_cost).max(0.0);
            }
        }
        let row = |(name, costs): (_, CostsByRun)| FunctionChange {
            name,
            own: self.change(&costs.own),
            inclusive: self.change(&costs.inclusive),
            gated: (!costs.is_unsampled).then(|| self.gated_change(&costs.own)),
        };
        self.rows = costs.into_iter().map(row).collect();
        self.rows.sort_by(|a, b| b.own.difference().abs().total_cmp(&a.own.difference().abs()));
    }

    fn costs_by_function(&self) -> BTreeMap<Name<'a>, CostsByRun> {
        let none = || vec![Amount::default(); self.prepared.len()];
        let mut all = BTreeMap::new();
        for (index, prepared) in self.prepared.iter().enumerate() {
            let code = prepared.stacks.code();
            for row in FlatProfile::of_tree(&prepared.stacks, &[SortKey::Symbol]).rows {
                let (symbol, inclusive) =
                    (row.key.symbol.expect("it is the key"), prepared.amount(&row.inclusive));
                if inclusive.weight > 0.0 {
                    let kind = code.library(symbol).map(|id| code.profile().libraries[id].kind);
                    let is_unsampled = kind == Some(LibraryKind::Unsampled);
                    let new = || CostsByRun { own: none(), inclusive: none(), is_unsampled };
                    let costs = all.entry(Name::of(code, symbol)).or_insert_with(new);
                    costs.own[index] += prepared.amount(&row.own);
                    costs.inclusive[index] += inclusive;
                }
            }
        }
        all
    }

    /// The relative changes in self cost, in order.
    fn changes_of_hot_functions(&self, costs: &BTreeMap<Name, CostsByRun>) -> Vec<f64> {
        let is_hot = |costs: &&CostsByRun| {
            let shares = self.shares(&costs.own);
            !costs.is_unsampled
                && shares.clone().all(|it| it > 0.0)
                && shares.fold(0.0, f64::max) >= HOT
        };
        let hot = costs.values().filter(is_hot);
        let mut changes = Vec::from_iter(hot.filter_map(|it| self.change(&it.own).relative()));
        changes.sort_by(f64::total_cmp);
        changes
    }

    fn shares(&self, costs: &[Amount]) -> impl Iterator<Item = f64> + Clone {
        self.prepared.iter().zip(costs).map(|(it, cost)| cost.weight / it.total.weight.max(1.0))
    }

    /// Of something with these costs in the runs.
    fn change(&self, costs: &[Amount]) -> Change {
        let runs = self.prepared.iter().zip(costs);
        let measurements: Vec<_> = runs.map(|(prepared, &cost)| prepared.measure(cost)).collect();
        let risk = RISK * (self.shares(costs).sum::<f64>() / costs.len() as f64).min(1.0);
        let mut change = Change::between(measurements.split_at(self.runs[0]).into(), risk);
        change.widen(self.drift.abs() * change.old);
        change
    }

    fn gated_change(&self, costs: &[Amount]) -> Change {
        let mut costs = costs.to_vec();
        if self.gates_running_time() {
            costs.iter_mut().for_each(|cost| cost.weight = cost.running);
        }
        self.change(&costs)
    }
}

/// The median of sorted `changes`, or between the two in the middle the value nearest to `usual`.
/// One function has no others to be like.
fn common_change(changes: &[f64], usual: f64) -> f64 {
    match changes.len() {
        ..2 => 0.0,
        count => usual.clamp(changes[(count - 1) / 2], changes[count / 2]),
    }
}
