//! The timeline's axis: the selected time, in equal slots.

use std::ops::Range;

use rprof_profile::analysis::Selection;
use serde::Serialize;

/// More than a screen has pixels.
const MOST_SLOTS: u64 = 4000;
const SHORTEST_STEP: u64 = 1_000_000;

#[derive(Serialize)]
pub struct Axis {
    /// The nanoseconds in a slot. It is a round number, so `--time` can name the same samples.
    pub step: u64,
    /// How many slots of the recording come before the axis.
    pub first: u64,
    pub slots: u64,
}

impl Axis {
    pub fn of(selection: &Selection) -> Self {
        let (profile, times) = (selection.code().profile(), &selection.filter().times);
        let samples = profile.samples.iter().map(|sample| sample.time);
        let recorded = samples.chain(profile.calls.iter().map(|call| call.time));
        let last = recorded.fold(profile.status.duration.saturating_sub(1), u64::max);
        let end = times.iter().map(|span| span.end.saturating_sub(1)).max();
        let end = end.map_or(last, |end| end.min(last));
        let start = times.iter().map(|span| span.start).min().unwrap_or(0).min(end);

        let round = (0..).flat_map(|power| [1, 2, 5].map(|it| it * 10_u64.pow(power)));
        let mut steps = round.map(|factor| factor * SHORTEST_STEP);
        let step = steps.find(|step| end / step - start / step < MOST_SLOTS);
        let step = step.expect("steps grow without end");
        Self { step, first: start / step, slots: end / step - start / step + 1 }
    }

    /// In nanoseconds.
    pub fn span(&self) -> Range<u64> {
        self.first * self.step..(self.first + self.slots).saturating_mul(self.step)
    }

    /// The place on the axis of a slot of the recording. A wait that began before the recording is
    /// heavier than it is long, and so its part can reach outside.
    pub fn place(&self, slot: u64) -> u64 {
        slot.saturating_sub(self.first).min(self.slots - 1)
    }
}
