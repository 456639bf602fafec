//! How far a recording can be trusted: what it truncated, could not name, or missed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::Cost;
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

impl Quality {
    pub fn of(profile: &Profile) -> Self {
        let mut events = IndexVec::from_vec(vec![EventQuality::default(); profile.events.len()]);
        let mut unnamed: BTreeMap<(EventId, LibraryId), Cost> = BTreeMap::new();
        let named: IndexVec<FrameId, bool> =
            profile.frames.indices().map(|frame| has_name(profile, frame)).collect();
        // It is far smaller than the stacks, so it stays in the cache.
        let frames = profile.stacks.iter().map(|(_, stack)| named[stack.frame]);
        let named: IndexVec<StackId, bool> =
            [true; Stacks::ROOTS].into_iter().chain(frames).collect();
        for sample in &profile.samples {
            events[sample.event].sampled += Cost::from(&sample);
            if sample.count == 0
                && let Some(cause) = profile.unsampled(sample.stack)
            {
                let sum = &mut events[sample.event].unsampled[cause as usize];
                *sum = sum.saturating_add(sample.weight);
            }
            if !named[sample.stack]
                && let Some(stack) = profile.stacks.get(sample.stack)
            {
                let library = profile.frames[stack.frame].library;
                *unnamed.entry((sample.event, library)).or_default() += Cost::from(&sample);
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
        let mut samples_by_stack = vec![0.0; profile.stacks.id_count()];
        let means: IndexVec<EventId, _> = events.iter().map(EventQuality::mean_weight).collect();
        for sample in profile.samples.iter().filter(|sample| sample.count > 0) {
            let share =
                means[sample.event].map_or(sample.count.into(), |mean| sample.weight as f64 / mean);
            samples_by_stack[sample.stack.index()] += share;
        }
        let mut quality = Self { samples, whole: 0, unchecked: 0, truncated: Vec::new(), events };
        quality.count_roots(profile, samples_by_stack);
        quality
    }

    pub fn truncated_samples(&self) -> u64 {
        self.samples - self.whole - self.unchecked
    }

    fn count_roots(&mut self, profile: &Profile, mut samples_by_stack: Vec<f64>) {
        let mut truncated: BTreeMap<(Truncation, Option<LibraryId>), f64> = BTreeMap::new();
        let (mut whole, mut unchecked) = (0.0, 0.0);
        let mut count = |root, library, samples: f64| match root {
            Root::Whole => whole += samples,
            Root::Unchecked => unchecked += samples,
            Root::Truncated(_) if samples == 0.0 => {}
            Root::Truncated(cause) => *truncated.entry((cause, library)).or_default() += samples,
        };
        for (id, stack) in profile.stacks.iter().rev() {
            let samples = samples_by_stack[id.index()];
            if stack.parent.index() < Stacks::ROOTS {
                count(profile.stacks.root(id), Some(profile.frames[stack.frame].library), samples);
            } else {
                samples_by_stack[stack.parent.index()] += samples;
            }
        }
        for (id, &samples) in samples_by_stack[..Stacks::ROOTS].iter().enumerate() {
            count(profile.stacks.root(StackId::new(id)), None, samples);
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

fn has_name(profile: &Profile, frame: FrameId) -> bool {
    let innermost = profile.locations_of(frame).next();
    innermost.is_some_and(|location| profile.functions[location.function].symbol.is_some())
}
