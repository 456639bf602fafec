//! Keeps the addresses of samples whose stacks do not fit the ring.
//!
//! A crowd of threads can keep drainers without a priority from the CPUs for up to a second, and
//! with a short period a ring is full in a few milliseconds. So such an event gets a sibling in its group
//! that overflows with it, and writes only the first fields to a ring of its own.

use rustc_hash::FxHashMap;

use super::Sampling;
use super::events::RECENT;
use crate::live::rings::Rings;

/// Until a ring has overflowed, only a shorter mean period is worth a second timer or counter.
pub const SAFE_PERIOD: u64 = 800_000;

/// Fewer threads for each CPU hold nobody up for long.
const FEW_THREADS: usize = 2;

/// The two events of a group drift apart, so their samples in one stretch may differ by this many.
const DRIFT: u64 = 2;

/// Time in the kernel leaves more gaps than a loss of one in this many samples.
const NEGLIGIBLE: u64 = 50;

#[derive(Default)]
pub struct Stackless {
    /// The target's running time when it last had more than a few threads.
    crowded_at: u64,
    has_overflowed: bool,
    /// How many such samples were taken and, by CPU, how many since its latest PERF_RECORD_LOST.
    pub taken: u64,
    unreported: FxHashMap<u32, u64>,
}

impl Stackless {
    pub fn note_sample(&mut self, cpu: u32) {
        self.taken += 1;
        *self.unreported.entry(cpu).or_default() += 1;
    }

    /// Takes the count of a PERF_RECORD_LOST. Returns how many of those have no sample in their place,
    /// and whether that is too few to matter.
    pub fn end_loss(&mut self, cpu: u32, lost: u64) -> (u64, bool) {
        self.has_overflowed = true;
        let covered = self.unreported.remove(&cpu).map_or(0, |taken| taken + DRIFT);
        let lacking = lost.saturating_sub(covered);
        (lacking, lacking <= covered / NEGLIGIBLE)
    }
}

impl Sampling {
    /// Has siblings only around a crowd or after a loss, since each slows forks and context switches. A
    /// target that has hardly run yet may start a crowd at any moment.
    pub(super) fn suit_stackless(&mut self, rings: &Rings) {
        if !rings.has_stackless() {
            return;
        }
        let time = self.accounting.run_time;
        if self.tasks().len() > FEW_THREADS * rings.by_cpu().count() {
            self.stackless.crowded_at = time;
        }
        let period = match self.stackless {
            Stackless { has_overflowed: true, .. } => u64::MAX,
            Stackless { crowded_at, .. } if time < crowded_at + RECENT => SAFE_PERIOD,
            _ => 0,
        };
        self.events.set_stackless_below(period, rings);
    }

    pub fn stackless_samples(&self) -> u64 {
        self.stackless.taken
    }
}
