//! A breakpoint sees a futex being woken, but not whom that wakes. The waiter that comes back does.

use std::collections::VecDeque;

use rprof_profile::Waker;
use rustc_hash::FxHashMap;

/// For one futex.
const MOST_UNCLAIMED: usize = 16;

/// In nanoseconds. A wait with a timeout that ends later than this after a wake may have timed out.
const PROMPT: u64 = 2_000_000;

/// A wake that nobody has claimed by then was for a wait whose address is unknown.
const STALE: u64 = 2_000_000_000;

/// By process and address, each with how many more it may have woken.
#[derive(Default)]
pub struct FutexWakes(FxHashMap<(u32, u64), VecDeque<(Waker, u32)>>);

impl FutexWakes {
    pub fn add(&mut self, futex: (u32, u64), waker: Waker, count: u32) {
        let wakes = self.0.entry(futex).or_default();
        wakes.truncate(MOST_UNCLAIMED - 1);
        wakes.push_front((waker, count));
    }

    /// The latest wake within a wait that has just ended.
    pub fn claim(
        &mut self,
        futex: (u32, u64),
        (start, end): (u64, u64),
        has_timeout: bool,
    ) -> Option<Waker> {
        let earliest = if has_timeout { start.max(end.saturating_sub(PROMPT)) } else { start };
        let (waker, count) = self.0.get_mut(&futex)?.iter_mut().find(|(_, count)| *count > 0)?;
        (waker.time >= earliest).then(|| {
            *count -= 1;
            *waker
        })
    }

    pub fn wakers(&mut self) -> impl Iterator<Item = &mut Waker> {
        self.0.values_mut().flatten().map(|(waker, _)| waker)
    }

    pub fn forget_stale(&mut self, time: u64) {
        self.0.retain(|_, wakes| wakes[0].0.time + STALE > time);
    }
}
