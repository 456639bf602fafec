//! Chooses sampling periods: short enough for the target's tasks, and never the same for long.

use crate::live::events::plan::{self, SHORTEST_TIMER};

/// A thread's first sample on a CPU comes only after a whole period, which leaves half a period
/// unseen. With this many samples in such a stretch, that is 3% of it.
const SAMPLES_A_START: f64 = 16.0;

/// Tasks that end within this many periods lack whole functions, so they count even where they are rare.
const BRIEF: f64 = 4.0;

/// Half a period of each of those is unseen, and each sample slows the target. The sum of the two is least
/// at the geometric mean of the time between them and a sample's cost, which is taken to be this many
/// nanoseconds. A low rate says that it counts for more.
const SAMPLE_COST: f64 = 15_000.0;

/// Every program starts on a CPU or two, which says nothing of the length of its tasks.
const FREE_STARTS: f64 = 3.0;

/// The starts of about this many periods of running time are remembered.
const MEMORY: f64 = 100.0;

/// Short tasks get no shorter a mean period than this, in nanoseconds, nor a higher rate than this
/// many times the one that was asked for.
pub const SHORTEST_MEAN: u64 = 100_000;
const MOST_SPEED_UP: u64 = 10;

/// How far a period may be from the mean, as a share of it.
const SPREAD: f64 = 1.0 / 3.0;

/// An event keeps a period for at least this many samples.
pub const FEWEST_SAMPLES: u32 = 24;

/// Follows how long the target's threads run on a CPU once they have started there.
pub struct TaskLength {
    /// The period that was asked for, in nanoseconds.
    nominal: f64,
    starts: f64,
    /// One that ran for less than half a period counts in proportion.
    brief_tasks: f64,
    run_time: f64,
}

impl TaskLength {
    pub fn new(nominal: u64) -> Self {
        Self { nominal: nominal as f64, starts: 0.0, brief_tasks: 0.0, run_time: 0.0 }
    }

    /// Takes what has happened since the last call: the starts, the running time of each task that has
    /// `ended`, and that of all. Returns the longest period that suits it.
    pub fn update(&mut self, starts: usize, ended: &[u64], run_time: u64) -> u64 {
        let lengths = ended.iter().map(|&it| it as f64 / self.nominal);
        let brief: f64 = lengths.filter(|&it| it < BRIEF).map(|it| (2.0 * it).min(1.0)).sum();
        let decay = (-(run_time as f64) / (MEMORY * self.nominal)).exp();
        self.starts = self.starts * decay + starts as f64;
        self.brief_tasks = self.brief_tasks * decay + brief;
        self.run_time = self.run_time * decay + run_time as f64;
        let between = |count: f64| if count < 1.0 { f64::INFINITY } else { self.run_time / count };
        let cost = SAMPLE_COST.max(self.nominal / MEMORY);
        let for_starts = between(self.starts - FREE_STARTS) / SAMPLES_A_START;
        let period = for_starts.min((between(self.brief_tasks) * cost).sqrt());
        period.clamp(SHORTEST_MEAN.min(self.nominal as u64) as f64, self.nominal) as u64
    }
}

/// Spreads periods evenly around their mean, so that no rhythm of the target fits many of them.
pub struct Dither {
    /// From 0 to 1. Steps of the golden ratio fill that range more evenly than random numbers do.
    phase: f64,
    /// The kernel throttles an event whose periods are shorter.
    shortest: u64,
}

impl Dither {
    pub fn new(seed: u64) -> Self {
        let shortest = plan::max_sample_rate().and_then(|rate| 1_000_000_000_u64.checked_div(rate));
        let shortest = shortest.unwrap_or(0).max(SHORTEST_TIMER);
        Self { phase: (seed % 1009) as f64 / 1009.0, shortest }
    }

    /// The mean period of an event whose own is `nominal`, for tasks that need one of `wanted`.
    pub fn mean(&self, nominal: u64, wanted: u64) -> u64 {
        wanted.max(nominal / MOST_SPEED_UP).max(2 * self.shortest).min(nominal)
    }

    /// In nanoseconds.
    pub fn next(&mut self, mean: u64) -> u64 {
        const GOLDEN: f64 = 0.618_033_988_749_895;
        self.phase = (self.phase + GOLDEN).fract();
        let period = mean as f64 * (1.0 + SPREAD * (2.0 * self.phase - 1.0));
        (period as u64).max(self.shortest)
    }
}

/// How many samples an event takes with one period, once the recording has `samples` in all. Even
/// if they all fall on one spot of the target's rhythm, that is within the sampling error.
pub fn samples_a_period(samples: u64) -> u32 {
    samples.isqrt().clamp(FEWEST_SAMPLES.into(), 256) as u32
}

/// What a clock's sample stands for, given its PERF_SAMPLE_PERIOD and the period that was `set`. Some
/// kernels report a multiple, for ticks that the timer missed. After PERF_EVENT_IOC_PERIOD they may go
/// on reporting their latest value, which can be such a multiple of an earlier period.
pub fn of_clock_sample(reported: u64, set: u64) -> u64 {
    if reported.is_multiple_of(set) { reported } else { set }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn the_period_follows_the_length_of_tasks() {
        let mut length = TaskLength::new(MS);
        assert_eq!(length.update(3, &[], MS), MS);
        let mut settled =
            |each, lasts| (0..2000).map(|_| length.update(1, &[lasts], each)).last().unwrap();
        assert_eq!(settled(MS / 2, MS / 2), SHORTEST_MEAN);
        assert!((250_000..300_000).contains(&settled(4 * MS, 4 * MS)));
        assert_eq!(settled(20 * MS, 20 * MS), MS);
        assert_eq!([10, 40, 100].map(|it| settled(it * MS, MS) / 1000), [387, 774, 1000]);
        assert_eq!(settled(20 * MS, MS / 20), MS);
    }

    #[test]
    fn missed_ticks_count_only_with_the_period_that_missed_them() {
        let samples = [(72_500, 72_500), (217_500, 72_500), (217_500, 227_259), (72_500, 998_001)];
        let weights = samples.map(|(reported, set)| of_clock_sample(reported, set));
        assert_eq!(weights, [72_500, 217_500, 227_259, 998_001]);
    }

    proptest! {
        /// The work is in one function for the first half of each `rhythm`.
        #[test]
        fn no_rhythm_is_sampled_unevenly(
            seed in 0..1009_u64,
            rhythm in prop_oneof![(1..9_u64, 1..9_u64).prop_map(|(a, b)| MS * a / b), 50_000..5 * MS],
        ) {
            let mut dither = Dither { shortest: SHORTEST_TIMER, ..Dither::new(seed) };
            let (mut time, mut samples, mut in_first) = (0, 0, 0);
            while samples < 2000 {
                let period = dither.next(MS);
                for _ in 0..samples_a_period(samples) {
                    (time, samples) = (time + period, samples + 1);
                    in_first += if time % rhythm < rhythm / 2 { period } else { 0 };
                }
            }
            let error = (in_first as f64 / time as f64 - 0.5).abs();
            prop_assert!(error < 4.0 * 0.5 / (samples as f64).sqrt(), "{error}");
            prop_assert!(time.abs_diff(samples * MS) < time / 25);
        }
    }
}
