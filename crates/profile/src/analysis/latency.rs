//! Elapsed time, shared among the threads that ran.
//!
//! The recorder measures for how long exactly one thread ran, two, and so on, and notes that number
//! with each sample. Each of those times is shared among its own samples. So the serial part of a
//! program is exact, whatever the event, the clock rate and the number of samples.

use std::collections::BTreeMap;
use std::ops::Range;

use super::share;
use super::timespan::{self, Windows};
use crate::{EventId, Profile, Rate, Sample, Samples, Thread, Unit, Unsampled};

const BLOCKED: &str = "[all threads blocked]";
pub(super) const RUNNABLE: &str = "[waiting for a CPU]";
/// Without PERF_RECORD_SWITCH, nothing tells those two from each other or from time in the kernel.
const NO_SAMPLES: &str = "[no thread sampled]";

/// An estimate looks at so many periods at a time.
const PERIODS_IN_A_SLOT: f64 = 16.0;

/// By chance, one thread that never stops may have samples for only this part of a slot.
const FULL: f64 = 0.85;

/// How a recording's elapsed time divides, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Elapsed {
    pub total: u64,
    pub blocked: u64,
    pub runnable: u64,
    /// The part in which exactly one thread ran.
    pub serial: u64,
    /// The running time of all threads together.
    pub running: u64,
    /// The most threads that ran at once.
    pub peak: usize,
}

impl Elapsed {
    /// `None` unless it was measured, so that latency is an estimate.
    pub fn of(profile: &Profile) -> Option<Self> {
        let times = &profile.status.time_by_parallelism;
        // A later file of a run has room for the peaks of the earlier ones.
        let peak = times.iter().rposition(|&time| time > 0).map_or(1, |last| last + 1);
        let mut sum = Self { serial: *times.first()?, peak, ..Self::default() };
        for stretch in &profile.activity {
            sum.total = sum.total.saturating_add(stretch.duration);
            sum.blocked = sum.blocked.saturating_add(stretch.blocked);
            sum.runnable = sum.runnable.saturating_add(stretch.runnable);
            sum.running = sum.running.saturating_add(stretch.running);
        }
        Some(sum)
    }

    /// By how much the serial part's share of the busy time exceeds its share of the CPU time.
    pub fn understated_serial_share(&self) -> f64 {
        let busy = self.total.saturating_sub(self.blocked).saturating_sub(self.runnable);
        share(self.serial, busy) - share(self.serial, self.running)
    }
}

/// The mean number of running threads in each of `slots` equal parts of `window`.
pub fn threads_running(profile: &Profile, window: Range<u64>, slots: usize) -> Vec<f64> {
    let step = window.end.saturating_sub(window.start).max(1) as f64 / slots as f64;
    let place = |time: u64| ((time as f64 - window.start as f64) / step).clamp(0.0, slots as f64);
    let mut means = vec![0.0; slots];
    for stretch in &profile.activity {
        let (from, to) = (place(stretch.start), place(stretch.end()));
        for (slot, mean) in
            means.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize)
        {
            let overlap = to.min(slot as f64 + 1.0) - from.max(slot as f64);
            *mean += overlap * share(stretch.running, stretch.duration);
        }
    }
    means
}

/// The same within all of `times`, which may overlap.
pub fn mean_running(profile: &Profile, times: &[Range<u64>]) -> f64 {
    let (mut times, mut running, mut total) = (times.to_vec(), 0.0, 0.0);
    timespan::unite(&mut times);
    for span in times.into_iter().map(|it| it.start..it.end.min(profile.status.duration)) {
        let length = span.end.saturating_sub(span.start) as f64;
        running += length * threads_running(profile, span, 1)[0];
        total += length;
    }
    running / f64::max(total, 1.0)
}

pub(super) fn event(profile: &Profile) -> Option<EventId> {
    let is_measured = Elapsed::of(profile).is_some();
    profile.events.position(|event| {
        let has_pace =
            event.unit == Unit::Nanoseconds || matches!(event.rate, Rate::Frequency(1..));
        event.measures_time() && (is_measured || has_pace)
    })
}

/// Takes the running samples of `event`, and gives them weights that add up to the elapsed time.
pub(super) fn samples(profile: &mut Profile, event: EventId) -> Samples {
    let mut samples = std::mem::take(&mut profile.samples);
    let is_idle = |sample: &Sample| profile.threads[sample.thread].tid == Thread::NONE;
    samples.retain(|sample| sample.event == event && !sample.is_wait && !is_idle(sample));
    let mut rows = if Elapsed::of(profile).is_some() {
        if profile.events[event].unit == Unit::Nanoseconds {
            limit_to_running_time(profile, &mut samples);
        }
        share_measured(profile, &mut samples)
    } else {
        samples.edit(|all| share_estimated(profile, event, all))
    };
    rows.retain(|&(_, _, weight)| weight > 0);
    let (thread, mut stacks) = (profile.add_no_thread(), BTreeMap::new());
    let kept = Windows::of_times(&profile.times_of_parts);
    let mut idle = Vec::new();
    for (label, time, weight) in rows {
        let stack = *stacks.entry(label).or_insert_with(|| profile.add_label(label));
        let row = Sample { time, weight, stack, thread, ..Sample::default() };
        let span = time.saturating_sub(weight)..time;
        idle.extend(timespan::parts(row, span, kept.of(&profile.threads[thread])));
    }
    idle.sort_by_key(|row| row.time);
    // Sorting all would unpack them.
    let (mut idle, mut all) = (idle.into_iter().peekable(), Samples::default());
    for sample in samples.into_values() {
        all.extend(std::iter::from_fn(|| idle.next_if(|row| row.time < sample.time)));
        all.push(sample);
    }
    all.extend(idle);
    all
}

/// Time that no sample stands for: a label, when it ended, and its length.
type Row = (&'static str, u64, u64);

/// A clock also counts within context switches, where no thread runs. A phase with many of those
/// would take time from every other, so the weight up to any moment is held to the running time by
/// then. Cost without a sample is often written late, and gives way first.
fn limit_to_running_time(profile: &Profile, samples: &mut Samples) {
    let cell = |sample: &Sample| {
        let stretch = profile.activity.partition_point(|it| it.end() < sample.time);
        2 * stretch.min(profile.activity.len().saturating_sub(1)) + usize::from(sample.count == 0)
    };
    let mut weights = vec![0.0; 2 * profile.activity.len().max(1)];
    samples.iter().for_each(|sample| weights[cell(&sample)] += sample.weight as f64);
    let (mut factors, mut unspent) = (vec![1.0; weights.len()], 0.0_f64);
    for (index, stretch) in profile.activity.iter().enumerate() {
        unspent += stretch.running as f64;
        for cell in [2 * index, 2 * index + 1] {
            let kept = weights[cell].min(unspent);
            (factors[cell], unspent) = (kept / weights[cell].max(1.0), unspent - kept);
        }
    }
    samples.update(|sample| sample.weight = (sample.weight as f64 * factors[cell(sample)]) as u64);
}

fn share_measured(profile: &Profile, samples: &mut Samples) -> Vec<Row> {
    let times = &profile.status.time_by_parallelism;
    let level = |sample: &Sample| usize::from(sample.parallelism).clamp(1, times.len()) - 1;
    let mut weights = vec![0_u128; times.len()];
    samples.iter().for_each(|sample| weights[level(&sample)] += u128::from(sample.weight));
    samples.update(|sample| {
        let (time, all) = (u128::from(times[level(sample)]), weights[level(sample)]);
        sample.weight = (u128::from(sample.weight) * time / all.max(1)) as u64;
    });
    let unsampled = times.iter().zip(weights).filter(|&(_, weight)| weight == 0);
    let unsampled =
        unsampled.map(|(&time, _)| (Unsampled::Missed.label(), profile.status.duration, time));
    let idle = profile.activity.iter().flat_map(|it| {
        [
            (BLOCKED, it.end().saturating_sub(it.runnable), it.blocked),
            (RUNNABLE, it.end(), it.runnable),
        ]
    });
    idle.chain(unsampled).collect()
}

/// Goes by how many samples each short stretch has. It blurs phases that are shorter.
fn share_estimated(profile: &Profile, event: EventId, samples: &mut [Sample]) -> Vec<Row> {
    let sum = |figure: fn(&Sample) -> f64| samples.iter().map(figure).sum::<f64>().max(1.0);
    let sampled = sum(|it| if it.count > 0 { it.weight as f64 } else { 0.0 });
    let mean_weight = sampled / sum(|it| it.count.into());
    let period = match (profile.events[event].unit, profile.events[event].rate) {
        (Unit::Count, Rate::Frequency(hertz)) => 1e9 / hertz as f64,
        _ => mean_weight,
    };
    let length = ((PERIODS_IN_A_SLOT * period) as u64).max(1);
    samples.sort_by_key(|sample| sample.time);
    let (mut rows, mut covered) = (Vec::new(), 0);
    for slot in samples.chunk_by_mut(|a, b| a.time / length == b.time / length) {
        let start = slot[0].time / length * length;
        let end = start.saturating_add(length).min(profile.status.duration).max(start);
        let weight: f64 = slot.iter().map(|sample| sample.weight as f64).sum();
        let (running, room) = (weight * period / mean_weight, (end - start) as f64);
        let busy = if running >= FULL * room { room } else { running };
        slot.iter_mut().for_each(|it| it.weight = (it.weight as f64 * busy / weight) as u64);
        rows.push((NO_SAMPLES, start, start.saturating_sub(covered)));
        covered = start.saturating_add(busy as u64);
    }
    rows.push((
        NO_SAMPLES,
        profile.status.duration,
        profile.status.duration.saturating_sub(covered),
    ));
    rows
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Activity;

    #[test]
    fn a_time_that_is_asked_for_twice_counts_once() {
        let mut profile = Profile::default();
        profile.status.duration = 200;
        let stretch =
            |(start, running)| Activity { start, duration: 100, running, ..Activity::default() };
        profile.activity = [(0, 400), (100, 100)].map(stretch).into();
        assert_eq!(mean_running(&profile, &[50..100, 0..150, 150..999]), 2.5);
    }
}
