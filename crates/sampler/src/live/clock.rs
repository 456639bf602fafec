//! The clock of the samples, which is CLOCK_MONOTONIC outside of any time namespace.

use std::time::Duration;

use nix::time::ClockId;
use rprof_symbols::clock;

/// In nanoseconds.
pub fn now() -> u64 {
    clock::now().wrapping_sub_signed(*clock::OFFSET)
}

pub fn thread_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("Linux has this clock").into()
}

/// It keeps to its rhythm, however late it is looked at. Times are since the run began.
#[derive(Clone, Copy)]
pub struct Timer {
    pub interval: Duration,
    pub next: Duration,
}

impl Timer {
    pub fn every(interval: Duration) -> Self {
        Self { interval, next: interval }
    }

    pub fn delayed(self, delay: Duration) -> Self {
        Self { next: self.next.saturating_add(delay), ..self }
    }

    pub fn take_due(&mut self, time: Duration) -> bool {
        let Some(late) = time.checked_sub(self.next) else { return false };
        let late = Duration::from_nanos_u128(late.as_nanos() % self.interval.as_nanos().max(1));
        self.next = (time - late).saturating_add(self.interval);
        true
    }
}
