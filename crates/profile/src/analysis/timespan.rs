//! Samples that cover a stretch of time, and their parts within windows of it.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::{EventId, IndexVec, Profile, Sample, Thread, TimedCall, Unit};

/// Which samples cover the time before them, for as long as their weight. The others are instants.
pub(super) struct Timespans(IndexVec<EventId, Covering>);

#[derive(Clone, Copy)]
enum Covering {
    None,
    /// Waits, and samples with a count of 0: time that was measured and not sampled.
    Measured,
    All,
}

impl Timespans {
    pub fn of(profile: &Profile) -> Self {
        let covering = profile.events.iter().map(|event| match event.name.as_str() {
            _ if event.unit != Unit::Nanoseconds || profile.graph.is_some() => Covering::None,
            name if name.starts_with("offcpu-time") => Covering::All,
            _ => Covering::Measured,
        });
        Self(covering.collect())
    }

    /// Empty for an instant.
    pub fn span(&self, sample: &Sample) -> Range<u64> {
        let length = match self.0[sample.event] {
            Covering::All => sample.weight,
            Covering::Measured if sample.is_wait || sample.count == 0 => sample.weight,
            _ => 0,
        };
        sample.time.saturating_sub(length)..sample.time
    }

    /// The parts of a sample within `windows`, which are in order and apart.
    pub fn parts<'w>(
        &self,
        sample: Sample,
        windows: &'w [Range<u64>],
    ) -> impl Iterator<Item = Sample> + use<'w> {
        parts(sample, self.span(&sample), windows)
    }
}

/// The same for a sample that covers `span`.
pub(super) fn parts(
    sample: Sample,
    span: Range<u64>,
    windows: &[Range<u64>],
) -> impl Iterator<Item = Sample> {
    let later = &windows[windows.partition_point(|window| window.end <= span.start)..];
    let overlapping = later.iter().take_while(move |window| window.start <= sample.time);
    overlapping.filter_map(move |window| clip(&sample, &span, window))
}

/// What a sample that covers `span` has within `window`. The weights in adjoining windows add up
/// to the sample's exactly.
pub(super) fn clip(sample: &Sample, span: &Range<u64>, window: &Range<u64>) -> Option<Sample> {
    if span.is_empty() {
        return window.contains(&sample.time).then_some(*sample);
    }
    let (start, end) = (span.start.max(window.start), span.end.min(window.end));
    // The weight is more than the length if the span was cut off at time zero.
    let weight_until = |time: u64| {
        let (done, all) = (time - span.start, span.end - span.start);
        (u128::from(sample.weight) * u128::from(done) / u128::from(all)) as u64
    };
    (start < end).then(|| Sample {
        time: end,
        weight: weight_until(end) - weight_until(start),
        ..*sample
    })
}

/// The times that count. Each list is in order, without overlaps.
pub(super) enum Windows {
    All,
    Shared(Vec<Range<u64>>),
    ByTid(FxHashMap<u32, Vec<Range<u64>>>),
}

impl Windows {
    /// No times at all stand for the whole recording.
    pub fn of_times(times: &[Range<u64>]) -> Self {
        let mut times = times.to_vec();
        unite(&mut times);
        if times.is_empty() { Windows::All } else { Windows::Shared(times) }
    }

    pub fn of_calls<'c>(profile: &Profile, calls: impl Iterator<Item = &'c TimedCall>) -> Self {
        let mut by_tid: FxHashMap<u32, Vec<_>> = FxHashMap::default();
        calls.for_each(|it| {
            by_tid.entry(profile.threads[it.thread].tid).or_default().push(it.span())
        });
        by_tid.values_mut().for_each(unite);
        Windows::ByTid(by_tid)
    }

    pub fn of(&self, thread: &Thread) -> &[Range<u64>] {
        match self {
            Windows::All => &[Range { start: 0, end: u64::MAX }],
            Windows::Shared(windows) => windows,
            Windows::ByTid(by_tid) => by_tid.get(&thread.tid).map_or(&[], Vec::as_slice),
        }
    }

    /// Of those that threads have of their own.
    pub fn count_and_length(&self) -> (usize, f64) {
        let Windows::ByTid(by_tid) = self else { return (0, 0.0) };
        let all = || by_tid.values().flatten();
        (all().count(), all().map(|window| (window.end - window.start) as f64).sum())
    }

    pub fn contain(&self, thread: &Thread, time: u64) -> bool {
        let windows = self.of(thread);
        windows.get(windows.partition_point(|it| it.end <= time)).is_some_and(|it| it.start <= time)
    }
}

pub(super) fn unite(windows: &mut Vec<Range<u64>>) {
    windows.sort_by_key(|window| window.start);
    windows.dedup_by(|next, last| {
        let is_joined = next.start <= last.end;
        if is_joined {
            last.end = last.end.max(next.end);
        }
        is_joined
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::analysis::{Code, Filter, Inlining, Selection};
    use crate::testing;
    use crate::{WAITING, WALL_CLOCK};

    const SECOND: u64 = 1_000_000_000;

    /// In milliseconds.
    fn kept(profile: &Profile, windows: &[(u64, u64)]) -> u64 {
        let times = windows.iter().map(|(from, to)| from * 1_000_000..to * 1_000_000).collect();
        let code = Code::new(profile, Inlining::Shown);
        let selection = Selection::new(&code, &Filter { times, ..Filter::default() });
        let total: u64 = selection.total().iter().map(|cost| cost.weight).sum();
        assert_eq!(selection.samples().map(|(_, it)| it.weight).sum::<u64>(), total);
        total / 1_000_000
    }

    /// One sample with the weight of the three seconds before it.
    fn long(event: &str, count: u32) -> Profile {
        let mut profile = testing::profile("sleep 3000");
        profile.events[0].name = event.to_owned();
        let is_wait = event != "cpu-clock";
        profile.samples.update(|it| *it = Sample { time: 3 * SECOND, count, is_wait, ..*it });
        profile
    }

    #[test]
    fn waits_and_measured_time_are_clipped_to_the_windows() {
        for profile in [long(WAITING, 1), long(WALL_CLOCK, 1), long("cpu-clock", 0)] {
            assert_eq!(kept(&profile, &[(600, 900)]), 300);
            assert_eq!(kept(&profile, &[(2900, 4000)]), 100);
            assert_eq!(kept(&profile, &[(3000, 4000)]), 0);
            assert_eq!(kept(&profile, &[(2000, 2100), (0, 500), (100, 200), (400, 600)]), 700);
        }
    }

    #[test]
    fn other_samples_are_instants() {
        let mut counted = long("cpu-clock", 0);
        counted.events[0].unit = Unit::Count;
        for profile in [long("cpu-clock", 1), counted] {
            assert_eq!([600, 2900].map(|from| kept(&profile, &[(from, from + 300)])), [0, 3000]);
        }
    }

    proptest! {
        #[test]
        fn slots_hold_what_their_windows_would(time in 0..50 * SECOND, weight in 1..60 * SECOND) {
            let mut profile = long(WAITING, 1);
            profile.samples.update(|it| (it.time, it.weight) = (time, weight));
            let code = Code::new(&profile, Inlining::Shown);
            let (all, mut sum) = (Selection::new(&code, &Filter::default()), 0);
            for (_, slot, sample) in all.samples_in_slots(SECOND) {
                let times = std::iter::once(slot * SECOND..(slot + 1) * SECOND).collect();
                let window = Selection::new(&code, &Filter { times, ..Filter::default() });
                prop_assert_eq!(window.total()[0].weight, sample.weight);
                sum += sample.weight;
            }
            prop_assert_eq!(sum, weight);
        }
    }
}
