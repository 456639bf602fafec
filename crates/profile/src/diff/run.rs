//! One recording, and what a comparison reads of it.

use rustc_hash::FxHashMap;

use super::change::Measurement;
use crate::analysis::{Cost, Filter, Selection, StackTree};
use crate::{Event, EventId, Profile, Recursion, Sample, WALL_CLOCK};

/// The samples of one run, and which of their events is compared.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub selection: &'a Selection<'a>,
    pub column: usize,
    /// How much work it did, for [`Scale::PerCall`](super::Scale::PerCall).
    pub calls: u64,
}

impl<'a> Run<'a> {
    pub(super) fn profile(&self) -> &'a Profile {
        self.selection.code().profile()
    }

    pub(super) fn event(&self) -> &'a Event {
        &self.profile().events[self.selection.events()[self.column]]
    }

    /// A Callgrind file that rprof wrote has its numbers of samples as an event of their own.
    fn samples_column(&self) -> Option<usize> {
        let profile = self.profile();
        let is_samples = |&id: &EventId| profile.events[id].name == "Samples";
        self.selection.events().iter().position(is_samples).filter(|_| profile.graph.is_some())
    }

    /// False if it was sampled but does not say how often, so that its noise is unknown.
    pub fn can_be_judged(&self) -> bool {
        let graph = self.profile().graph.as_ref();
        graph.is_none_or(|it| it.recursion != Recursion::CountedOnce)
            || self.samples_column().is_some()
    }

    /// Valgrind's costs are the same in every run.
    pub(super) fn is_simulated(&self) -> bool {
        self.profile().graph.is_some() && self.samples_column().is_none()
    }

    pub(super) fn is_unfiltered(&self) -> bool {
        *self.selection.filter() == Filter::default()
    }

    pub(super) fn has_waits(&self) -> bool {
        self.profile().run.off_cpu && self.event().name == WALL_CLOCK
    }

    /// The nanoseconds that the program took, if the costs are times and are of all of that.
    pub(super) fn elapsed(&self) -> Option<u64> {
        let (Profile { run, status, .. }, event) = (self.profile(), self.event());
        let is_time = event.measures_time();
        // The count is forgotten when parts or triggers leave samples out.
        let is_whole = status.finished
            && !status.partial
            && (run.by_perf || status.tallies.first().is_some_and(|it| it.counted.is_some()));
        Some(status.duration).filter(|&it| it > 0 && is_time && is_whole && self.is_unfiltered())
    }
}

/// Something's cost in one run.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Amount {
    pub weight: f64,
    /// The weight without the waits in wall-clock time.
    pub running: f64,
    /// The sum of the squares of the samples' weights.
    squares: f64,
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.running += other.running;
        self.squares += other.squares;
    }
}

/// A run, ready to be read.
pub(super) struct PreparedRun<'a> {
    pub run: Run<'a>,
    /// Its costs are for [`PreparedRun::amount`].
    pub stacks: StackTree<'a>,
    pub total: Amount,
    /// The total over the running cost of the busiest thread: 1 for a serial program.
    pub threads: f64,
    /// What its weights are scaled by.
    pub factor: f64,
    /// Squares are added up in this unit, so that their sum fits an integer.
    square_unit: u128,
}

impl<'a> PreparedRun<'a> {
    pub fn new(run: Run<'a>) -> Self {
        let Run { selection, column, .. } = run;
        let samples = || selection.samples().filter(|it| it.0 == column).map(|(_, sample)| sample);
        // A wait was measured, and has no sampling noise.
        let count = |it: &Sample| if it.is_wait { 0 } else { it.count };
        let period = |it: &Sample| u128::from(it.weight.checked_div(count(it).into()).unwrap_or(0));
        let longest = samples().map(|sample| period(&sample)).max();
        let bound = longest.unwrap_or(0) * u128::from(selection.total()[column].weight);
        let square_unit = (bound >> 62).max(1);

        let (profile, has_waits) = (run.profile(), run.has_waits());
        let running = |it: &Sample| if has_waits && it.is_wait { 0 } else { it.weight };
        // A column of a tree is most of the memory, so the squares take the place of the number of
        // samples, and running time gets a column only where it differs from the weight.
        let figures = |sample: &Sample| {
            let squares = period(sample) * u128::from(sample.weight) / square_unit;
            let running = Cost { weight: running(sample), samples: 0 };
            [Cost { weight: sample.weight, samples: squares as u64 }, running]
        };
        let stacks = match profile.graph {
            // Only its own tree has its exact inclusive costs.
            Some(_) => selection.tree(),
            None => selection.tree_of_figures(column, 1 + usize::from(has_waits), figures),
        };
        let total = Amount::default();
        let mut prepared = Self { run, stacks, total, threads: 1.0, factor: 1.0, square_unit };
        prepared.total = prepared.amount(prepared.stacks.total());
        let mut by_tid: FxHashMap<u32, f64> = FxHashMap::default();
        for sample in samples() {
            *by_tid.entry(profile.threads[sample.thread].tid).or_default() +=
                running(&sample) as f64;
        }
        prepared.threads = prepared.total.running / by_tid.into_values().fold(1.0, f64::max);
        prepared
    }

    pub fn amount(&self, costs: &[Cost]) -> Amount {
        let figure = |column: usize| costs[column].weight as f64;
        if self.run.profile().graph.is_none() {
            let squares = costs[0].samples as f64 * self.square_unit as f64;
            return Amount { weight: figure(0), running: figure(costs.len() - 1), squares };
        }
        let weight = figure(self.run.column);
        let samples = self.run.samples_column().map(figure).filter(|&it| it > 0.0);
        Amount { weight, running: weight, squares: samples.map_or(0.0, |it| weight * weight / it) }
    }

    /// Each sample lands in something or does not. With equal weights this is the binomial
    /// variance. One more sample stands for what falls between the last sample and the end.
    pub fn measure(&self, amount: Amount) -> Measurement {
        let share = (amount.running / self.total.running.max(1.0)).min(1.0);
        let elsewhere = (self.total.squares - amount.squares).max(0.0);
        let sampling = amount.squares * (1.0 - share).powi(2) + elsewhere * share.powi(2);
        let period = |it: Amount| (it.squares > 0.0).then(|| it.squares / it.running);
        let period = period(amount).or(period(self.total)).unwrap_or(0.0);
        Measurement {
            weight: self.factor * amount.weight,
            variance: self.factor.powi(2) * (sampling + period.powi(2)),
            is_simulated: self.run.is_simulated(),
        }
    }
}
