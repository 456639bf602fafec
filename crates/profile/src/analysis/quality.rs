//! How far a recording can be trusted: what it truncated, could not name, or missed.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::Cost;
use crate::bit_set::BitSet;
use crate::{
    EventId, FrameId, IndexVec, LibraryId, LibraryKind, Profile, Rate, Root, StackId, Stacks,
    Tally, Truncation, Unit, Unsampled,
};

/// The gaps in a recording. Stacks are counted in samples, over all events. Each counts by its
/// weight, as a multiple of its event's mean, since short periods give more samples to the same cost.
#[derive(Clone, Debug, PartialEq)]
pub struct Quality {
    pub samples: u64,
    pub whole: u64,
    pub unchecked: u64,
    /// The largest group first.
    pub truncated: Vec<TruncatedStacks>,
    pub events: IndexVec<EventId, EventQuality>,
}

/// The stacks that were cut for one reason in one library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TruncatedStacks {
    pub cause: Truncation,
    /// That of the outermost frame, if there is a frame.
    pub library: Option<LibraryId>,
    pub samples: u64,
}

/// The gaps in the samples of one event.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventQuality {
    pub sampled: Cost,
    pub tally: Tally,
    /// The weight that one sample stands for, on average.
    pub period: u64,
    /// Self weight in code without a name, by library, the largest first.
    pub unnamed: Vec<(LibraryId, u64)>,
    /// The weight that has no sample, by [`Unsampled`]. It is part of `sampled`.
    unsampled: [u64; 3],
    /// Weight that was counted, and that no row, lost sample or chance accounts for.
    pub missing: u64,
}

/// Every thread ends part of the way to its next sample, which misses half a period on average.
/// For this many threads that is chance; for more, it is how short tasks go unseen.
const THREADS_BY_CHANCE: usize = 16;

/// The samples of one event, by the roots of their stacks.
#[derive(Clone, Default)]
struct RootCosts {
    whole: Cost,
    unchecked: Cost,
    truncated: BTreeMap<(Truncation, Option<LibraryId>), Cost>,
}

impl Quality {
    pub fn of(profile: &Profile) -> Self {
        let mut events = IndexVec::from_vec(vec![EventQuality::default(); profile.events.len()]);
        let mut unnamed: BTreeMap<(EventId, LibraryId), Cost> = BTreeMap::new();
        let mut roots = IndexVec::from_vec(vec![RootCosts::default(); profile.events.len()]);
        let (stacks, outermost) = (&profile.stacks, LazyCell::new(|| outermost(profile)));
        let named: IndexVec<FrameId, _> =
            profile.frames.indices().map(|it| has_name(profile, it)).collect();
        let is_named = |id: usize| stacks.get(id.into()).is_none_or(|stack| named[stack.frame]);
        let named = BitSet::of(stacks.id_count(), is_named);
        let [whole, unchecked] = [Root::Whole, Root::Unchecked]
            .map(|root| BitSet::of(stacks.id_count(), |id| stacks.root(id.into()) == root));
        for sample in &profile.samples {
            let (cost, stack) = (Cost::from(&sample), sample.stack.index());
            events[sample.event].sampled += cost;
            let roots = &mut roots[sample.event];
            if sample.count == 0 {
                if let Some(cause) = profile.unsampled(sample.stack) {
                    let sum = &mut events[sample.event].unsampled[cause as usize];
                    *sum = sum.saturating_add(sample.weight);
                }
            } else if whole.contains(stack) {
                roots.whole += cost;
            } else if unchecked.contains(stack) {
                roots.unchecked += cost;
            } else if let Root::Truncated(cause) = stacks.root(sample.stack) {
                let library = profile.frames.get(outermost[sample.stack]).map(|it| it.library);
                *roots.truncated.entry((cause, library)).or_default() += cost;
            }
            if !named.contains(stack)
                && let Some(stack) = profile.stacks.get(sample.stack)
            {
                let library = profile.frames[stack.frame].library;
                *unnamed.entry((sample.event, library)).or_default() += cost;
            }
        }
        for ((event, library), cost) in unnamed {
            events[event].unnamed.push((library, cost.weight));
        }
        let threads: FxHashSet<u32> = profile.threads.iter().map(|thread| thread.tid).collect();
        for (id, event) in events.iter_mut_enumerated() {
            event.unnamed.sort_by_key(|&(_, weight)| Reverse(weight));
            event.compare_with_count(profile, id, threads.len());
        }
        let samples = events.iter().map(|event| event.sampled.samples).sum();
        let mut quality = Self { samples, whole: 0, unchecked: 0, truncated: Vec::new(), events };
        quality.count_roots(&roots.raw);
        quality
    }

    pub fn truncated_samples(&self) -> u64 {
        self.samples - self.whole - self.unchecked
    }

    /// `roots` has those of each event.
    fn count_roots(&mut self, roots: &[RootCosts]) {
        let mut truncated: BTreeMap<(Truncation, Option<LibraryId>), f64> = BTreeMap::new();
        let (mut whole, mut unchecked) = (0.0, 0.0);
        for (roots, mean) in roots.iter().zip(self.events.iter().map(EventQuality::mean_weight)) {
            let samples =
                |cost: Cost| mean.map_or(cost.samples as f64, |mean| cost.weight as f64 / mean);
            whole += samples(roots.whole);
            unchecked += samples(roots.unchecked);
            for (&group, &cost) in roots.truncated.iter().filter(|it| samples(*it.1) > 0.0) {
                *truncated.entry(group).or_default() += samples(cost);
            }
        }
        // A stack that is truncated never rounds to none.
        let rounded = |samples: f64| (samples.round() as u64).max((samples > 0.0).into());
        let rest = self.samples.saturating_sub(rounded(truncated.values().sum()));
        self.unchecked = if whole > 0.0 { rounded(unchecked).min(rest) } else { rest };
        self.whole = rest - self.unchecked;
        let group = |((cause, library), samples)| TruncatedStacks {
            cause,
            library,
            samples: rounded(samples),
        };
        self.truncated = truncated.into_iter().map(group).collect();
        self.truncated.sort_by_key(|group| Reverse(group.samples));
    }
}

impl EventQuality {
    pub fn unsampled(&self, cause: Unsampled) -> u64 {
        self.unsampled[cause as usize]
    }

    fn mean_weight(&self) -> Option<f64> {
        let weight =
            self.unsampled.iter().fold(self.sampled.weight, |sum, it| sum.saturating_sub(*it));
        (weight > 0).then(|| weight as f64 / self.sampled.samples as f64)
    }

    fn compare_with_count(&mut self, profile: &Profile, id: EventId, threads: usize) {
        let event = &profile.events[id];
        self.tally = profile.status.tallies.get(id.index()).copied().unwrap_or_default();
        let period = match (event.rate, event.unit) {
            (Rate::Period(period), _) => Some(period),
            (Rate::Frequency(hertz), Unit::Nanoseconds) => 1_000_000_000_u64.checked_div(hertz),
            (Rate::Frequency(_), Unit::Count) => {
                self.sampled.weight.checked_div(self.sampled.samples)
            }
        };
        let (Some(period), counted) = (period, self.tally.counted) else { return };
        self.period = period;
        // One thread alone may miss a whole period.
        let by_chance = threads.min(THREADS_BY_CHANCE) as u64 / 2 + 1;
        let explained = period.saturating_mul(self.tally.lost.saturating_add(by_chance));
        self.missing =
            counted.unwrap_or(0).saturating_sub(self.sampled.weight).saturating_sub(explained);
    }
}

impl Profile {
    /// Why the cost of a stack has no sample, if it is such cost.
    pub fn unsampled(&self, stack: StackId) -> Option<Unsampled> {
        let library = &self.libraries[self.frames[self.stacks.get(stack)?.frame].library];
        let is_it = |cause: &Unsampled| {
            library.kind == LibraryKind::Unsampled && library.path == cause.label()
        };
        Unsampled::ALL.into_iter().find(is_it)
    }
}

/// The outermost frame of each truncated stack. The others get an id that no frame has.
fn outermost(profile: &Profile) -> IndexVec<StackId, FrameId> {
    let stacks = &profile.stacks;
    let mut frames = IndexVec::from_vec(vec![profile.frames.next_idx(); stacks.id_count()]);
    for (id, stack) in stacks.iter().filter(|it| matches!(stacks.root(it.0), Root::Truncated(_))) {
        let is_outermost = stack.parent.index() < Stacks::ROOTS;
        frames[id] = if is_outermost { stack.frame } else { frames[stack.parent] };
    }
    frames
}

fn has_name(profile: &Profile, frame: FrameId) -> bool {
    let innermost = profile.locations_of(frame).next();
    innermost.is_some_and(|location| profile.functions[location.function].symbol.is_some())
}
