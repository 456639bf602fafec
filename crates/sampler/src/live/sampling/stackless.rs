//! Keeps the addresses of samples whose stacks do not fit the ring.
//!
//! A crowd of threads can keep drainers without a priority from the CPUs for a fifth of a second, and
//! with a short period a ring is full in a few milliseconds. So such an event gets a sibling in its group
//! that overflows with it, and writes only the first fields to a ring of its own.

use nix::sys::resource::{Resource, getrlimit};
use perf_event_open_sys::bindings::perf_event_attr;
use rustc_hash::FxHashMap;

use super::Sampling;
use super::events::RECENT;
use crate::live::events::attrs;
use crate::live::rings::Rings;
use crate::sys::{Counter, EventTarget};

/// Until a ring has overflowed, only a shorter mean period is worth a second timer or counter.
pub const SAFE_PERIOD: u64 = 800_000;

/// A sibling that is only kept for its inherited copies has this period, so its timer is never the next.
pub const IDLE_PERIOD: u64 = 1 << 40;

/// Fewer threads for each CPU hold nobody up for long.
const FEW_THREADS: usize = 2;

/// Siblings are opened while the other events have at most this part of the descriptors.
const DESCRIPTOR_SHARE: u64 = 8;

/// The two events of a group drift apart, so their samples in one stretch may differ by this many.
const DRIFT: u64 = 2;

#[derive(Default)]
pub struct Stackless {
    /// The target's running time when it last had more than a few threads.
    crowded_at: u64,
    pub has_overflowed: bool,
    /// How many such samples were taken and, by CPU, how many since its latest PERF_RECORD_LOST.
    pub taken: u64,
    unreported: FxHashMap<u32, u64>,
}

impl Stackless {
    pub fn note_sample(&mut self, cpu: u32) {
        self.taken += 1;
        *self.unreported.entry(cpu).or_default() += 1;
    }

    /// How many of the samples in a PERF_RECORD_LOST have none in their place.
    pub fn lacking(&mut self, cpu: u32, lost: u64) -> u64 {
        lost.saturating_sub(self.unreported.remove(&cpu).map_or(0, |taken| taken + DRIFT))
    }
}

impl Sampling {
    /// Has siblings only around a crowd, since each slows forks and context switches. A target that has
    /// hardly run yet may start one at any moment.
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

/// Opens the sibling of `leader`, which has `attr` and `period`. Returns its id too.
pub fn open(
    (leader, attr, period): (&Counter, &perf_event_attr, u64),
    (tid, cpu): (u32, u32),
    rings: &Rings,
    descriptors: usize,
) -> Option<(u64, Counter)> {
    let ring = rings.for_stackless(cpu)?;
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    if descriptors as u64 > limit / DESCRIPTOR_SHARE {
        return None;
    }
    let attr = attrs::stackless_sibling_of(attr, period);
    let opened = Counter::open_in_group(&attr, EventTarget::Thread(tid), Some(cpu), Some(leader));
    let ready = opened.and_then(|it| Ok((it.write_to(ring).and(it.id())?, it)));
    ready.inspect_err(|errno| log::debug!("thread {tid} gets no stackless event: {errno}")).ok()
}
