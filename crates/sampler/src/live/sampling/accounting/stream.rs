//! The samples of one event in one thread on one CPU, and the weight of each.

use rprof_profile::{EventId, Unsampled};

/// A sample stands for half a period on each side, so nothing stands for the half before the first.
/// The first is given up to this many nanoseconds of that.
const LEAD: u64 = 50_000;

/// How the samples of an event relate to running time.
#[derive(Clone, Copy, Debug)]
pub struct EventKind {
    /// The mean period in nanoseconds, if it is a clock.
    pub clock: Option<u64>,
    /// What a sample that was due and did not come stands for. `None` if the user asked to leave
    /// that out.
    pub missed: Option<Unsampled>,
    /// It is a clock or counts cycles, so its samples are due at steady times.
    pub measures_time: bool,
    /// The kernel adjusts its period, and some drivers report the one that begins.
    pub is_adjusted: bool,
    /// It counts cycles outside the kernel only, so those inside have to be estimated.
    pub lacks_kernel: bool,
}

/// A sample, as its event describes it.
#[derive(Clone, Copy, Debug)]
pub struct Overflow {
    pub event: EventId,
    pub id: u64,
    pub generation: u32,
    pub period: u64,
    pub count: Option<u64>,
    /// The events in a nanosecond, if it measures time.
    pub rate: Option<f64>,
    /// It is a dithered event's copy, whose period cannot change.
    pub is_inherited: bool,
    /// It stands in for a lost one.
    pub is_stackless: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Stream {
    /// Of the event that is listened to, or 0. A thread can have two: one that it inherited, and
    /// one that was opened on it.
    pub id: u64,
    pub generation: u32,
    /// Of the latest sample.
    pub period: u64,
    pub count: u64,
    pub time: u64,
    pub is_stackless: bool,
    /// With this id and period.
    pub samples: u32,
    /// How much of the running time samples and gaps stand for.
    pub accounted: u64,
    /// The running time at the latest estimate of its time in the kernel, and the weight since.
    pub beside: (u64, u64),
}

impl EventKind {
    pub fn cause(&self, is_lost: bool) -> Option<Unsampled> {
        if is_lost { Some(Unsampled::Lost) } else { self.missed }
    }
}

impl Stream {
    /// Returns the sample's weight, and the nanoseconds before it that have no sample.
    pub fn take(
        &mut self,
        kind: EventKind,
        run_time: u64,
        overflow: Overflow,
        is_lost: bool,
    ) -> (u64, u64) {
        let elapsed = run_time.saturating_sub(self.accounted);
        let (is_first, is_same_event) = (self.period == 0, self.id == overflow.id);
        let mut weight = overflow.period;
        let mut missing = if is_lost { elapsed } else { 0 };
        if let Some(rate) = overflow.rate {
            let (passed, span) = ((elapsed as f64 * rate) as u64, (weight as f64 / rate) as u64);
            if is_first && passed < weight + weight / 2 {
                weight += (lead(span) as f64 * rate) as u64;
            } else if (!is_same_event || self.period != weight)
                && passed < self.period + weight + weight / 4
            {
                // A new period has cut the one before it short.
                weight = passed.max(if is_same_event { weight } else { 1 });
            }
            let beyond = passed.saturating_sub(weight);
            missing = match kind.clock {
                Some(_) => (beyond + span / 2) / span * span,
                None if beyond > overflow.period / 4 * 3 => (beyond as f64 / rate) as u64,
                None => 0,
            };
            missing += if is_first && missing > 0 { lead(span) } else { 0 };
        } else if kind.is_adjusted && is_same_event {
            let counted =
                overflow.count.filter(|_| !is_lost).and_then(|it| it.checked_sub(self.count));
            weight = counted.unwrap_or(weight.min(self.period));
        }
        // A timer runs a little differently from the switches, which must not add up.
        self.accounted = match kind.clock {
            Some(_) => (self.accounted + weight + missing).min(run_time + 2 * overflow.period),
            None => run_time,
        };
        self.remember(overflow);
        (weight, missing)
    }

    pub fn remember(&mut self, overflow: Overflow) {
        let is_same = (self.id, self.period) == (overflow.id, overflow.period);
        self.samples = if is_same { self.samples + 1 } else { 1 };
        (self.id, self.generation) = (overflow.id, overflow.generation);
        self.is_stackless = overflow.is_stackless;
        (self.period, self.count) = (overflow.period, overflow.count.unwrap_or(0));
    }

    /// What the time since the latest sample stands for, and the most events that it can hold.
    pub fn tail(&self, is_lost: bool) -> (Unsampled, u64) {
        match self.period {
            _ if is_lost => (Unsampled::Lost, u64::MAX),
            0 => (Unsampled::Missed, u64::MAX),
            period => (Unsampled::Missed, period),
        }
    }
}

pub fn lead(period: u64) -> u64 {
    LEAD.min(period / 2)
}
