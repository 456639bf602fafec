//! Follows how many threads have a CPU, from PERF_RECORD_SWITCH.

use std::mem::{replace, take};

use rprof_profile::Activity;
use rustc_hash::FxHashMap;

/// A stretch is this part of the recording so far, within these nanoseconds.
const STRETCHES: u64 = 64;
const SHORTEST_STRETCH: u64 = 1_000_000;
const LONGEST_STRETCH: u64 = 50_000_000;

/// Times are on the clock of the samples.
#[derive(Default)]
pub struct ActivityTracker {
    clock_start: u64,
    /// Up to when the time has been accounted for. `None` while nothing is.
    time: Option<u64>,
    /// The thread on each CPU.
    cpus: Vec<Option<u32>>,
    running: usize,
    /// Those without a CPU.
    off_cpu: FxHashMap<u32, OffCpu>,
    runnable: usize,
    /// The number of running threads when that was last above 0.
    latest: u8,
    open: Activity,
    closed: Vec<Activity>,
    pub time_by_parallelism: Vec<u64>,
}

struct OffCpu {
    is_runnable: bool,
    /// When it left.
    parallelism: u8,
}

impl ActivityTracker {
    pub fn new(clock_start: u64) -> Self {
        Self { clock_start, ..Self::default() }
    }

    pub fn start(&mut self, time: u64) {
        self.time = Some(time);
    }

    pub fn stop(&mut self, time: u64) {
        self.forget_threads(time);
        self.close();
        self.time = None;
    }

    /// For when switches are not reported from `time` on.
    pub fn forget_threads(&mut self, time: u64) {
        self.advance(time);
        (self.cpus, self.running, self.off_cpu, self.runnable) = Default::default();
    }

    /// How many threads ran when this one last did.
    pub fn parallelism(&self, tid: u32) -> u8 {
        self.off_cpu.get(&tid).map_or(self.latest, |thread| thread.parallelism)
    }

    /// Any record shows that its thread runs, which makes up for switches that were not seen.
    pub fn runs(&mut self, cpu: u32, tid: u32, time: u64) {
        if self.time.is_some() && self.cpus.get(cpu as usize) != Some(&Some(tid)) {
            self.put(cpu, Some(tid), time);
            self.set_off_cpu(tid, None);
        }
    }

    pub fn leaves(&mut self, cpu: u32, tid: u32, time: u64, is_runnable: bool) {
        if self.time.is_some() {
            let parallelism = self.latest;
            self.put(cpu, None, time);
            self.set_off_cpu(tid, Some(OffCpu { is_runnable, parallelism }));
        }
    }

    pub fn is_born(&mut self, tid: u32, time: u64) {
        if self.time.is_some() && !self.cpus.contains(&Some(tid)) {
            self.advance(time);
            self.set_off_cpu(tid, Some(OffCpu { is_runnable: true, parallelism: self.latest }));
        }
    }

    /// Says that the thread on a CPU has exited, or that its records may have been lost.
    pub fn vacate(&mut self, cpu: u32, time: u64) {
        let parallelism = self.latest;
        self.put(cpu, None, time);
        self.latest = parallelism;
    }

    /// Accounts for the time up to `time` without switches: so many threads ran on average. Its
    /// samples have the number from the estimate before.
    pub fn estimate(&mut self, time: u64, threads: f64) {
        let Some(length) = self.pass(time) else { return };
        let busy = (length as f64 * threads.min(1.0)) as u64;
        self.open.blocked += length - busy;
        self.open.running += (length as f64 * threads) as u64;
        self.add_busy(busy);
        self.latest = (threads.round() as u8).max(1);
    }

    /// The stretches since the last call.
    pub fn take(&mut self) -> Vec<Activity> {
        self.close();
        take(&mut self.closed)
    }

    fn put(&mut self, cpu: u32, tid: Option<u32>, time: u64) {
        self.advance(time);
        self.cpus.resize(self.cpus.len().max(cpu as usize + 1), None);
        self.running += usize::from(tid.is_some());
        self.running -= usize::from(replace(&mut self.cpus[cpu as usize], tid).is_some());
        self.latest = self.running.clamp(1, u8::MAX.into()) as u8;
    }

    fn set_off_cpu(&mut self, tid: u32, state: Option<OffCpu>) {
        self.runnable += usize::from(state.as_ref().is_some_and(|it| it.is_runnable));
        let before = match state {
            Some(state) => self.off_cpu.insert(tid, state),
            None => self.off_cpu.remove(&tid),
        };
        self.runnable -= usize::from(before.is_some_and(|it| it.is_runnable));
    }

    /// Says that every switch up to `time` has been seen.
    pub fn advance(&mut self, time: u64) {
        let Some(length) = self.pass(time) else { return };
        match (self.running, self.runnable) {
            (0, 0) => self.open.blocked += length,
            (0, _) => self.open.runnable += length,
            (running, _) => {
                self.open.running += running as u64 * length;
                self.latest = running.min(u8::MAX.into()) as u8;
                self.add_busy(length);
            }
        }
    }

    /// Adds the time up to `time` to the open stretch, and returns its length.
    fn pass(&mut self, time: u64) -> Option<u64> {
        let from = self.time.filter(|&from| from < time)?;
        let (start, length) = (from.saturating_sub(self.clock_start), time - from);
        if self.open.duration.max(length)
            >= (start / STRETCHES).clamp(SHORTEST_STRETCH, LONGEST_STRETCH)
        {
            self.close();
        }
        if self.open.duration == 0 {
            self.open.start = start;
        }
        self.open.duration += length;
        self.time = Some(time);
        Some(length)
    }

    fn add_busy(&mut self, length: u64) {
        let (times, level) = (&mut self.time_by_parallelism, usize::from(self.latest.max(1)));
        times.resize(times.len().max(level), 0);
        times[level - 1] += length;
    }

    fn close(&mut self) {
        self.closed.extend(Some(take(&mut self.open)).filter(|it| it.duration > 0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn elapsed_time_is_divided_by_what_the_threads_did() {
        let mut tracker = ActivityTracker::new(100 * MS);
        tracker.start(100 * MS);
        tracker.runs(0, 1, 100 * MS);
        tracker.is_born(2, 110 * MS);
        tracker.runs(1, 2, 120 * MS);
        tracker.leaves(0, 1, 150 * MS, false);
        assert_eq!([1, 2].map(|tid| tracker.parallelism(tid)), [2, 1]);
        tracker.leaves(1, 2, 155 * MS, true);
        tracker.runs(0, 2, 162 * MS);
        tracker.vacate(0, 163 * MS);
        tracker.stop(203 * MS);
        tracker.runs(0, 1, 300 * MS);
        tracker.advance(400 * MS);
        let stretches = tracker.take();
        let sum = |part: fn(&Activity) -> u64| stretches.iter().map(part).sum::<u64>() / MS;
        assert_eq!(
            [sum(|it| it.duration), sum(|it| it.blocked), sum(|it| it.runnable)],
            [103, 40, 7]
        );
        assert_eq!(
            (sum(|it| it.running), &tracker.time_by_parallelism[..]),
            (86, &[26 * MS, 30 * MS][..])
        );
        let asleep =
            Activity { start: 63 * MS, duration: 40 * MS, blocked: 40 * MS, ..Activity::default() };
        assert_eq!(stretches.last(), Some(&asleep));
    }
}
