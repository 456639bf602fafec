//! Says when to read the CPU time of an attached process that is exiting.
//!
//! Newer kernels close its events before they free its memory, which can take seconds. Only `/proc`
//! has that time, and only until the parent has waited for the process.

use std::time::Duration;

/// The exit is noticed within this part of the recording's length, if that is over the least time.
const NOTICING: u32 = 50;
const LEAST_NOTICING: Duration = Duration::from_millis(10);

/// The latest reading lacks at most this part of the exit's length, if that is over the least time.
const READING: u32 = 16;
const LEAST_READING: Duration = Duration::from_millis(2);

/// Times are since the recording began.
pub enum ExitWatch {
    /// The target is rprof itself or its child, or is not recorded as a whole.
    Off,
    Running,
    Exiting {
        since: Duration,
        due: Duration,
    },
}

impl ExitWatch {
    /// Says that the first thread of a process that was named to rprof has lost its events.
    pub fn exited(&mut self, time: Duration) {
        if !matches!(self, Self::Off) {
            *self = Self::Exiting { since: time, due: time };
        }
    }

    /// For how long the recorder may sleep.
    pub fn longest_wait(&self, now: Duration) -> Duration {
        match *self {
            Self::Off => Duration::MAX,
            Self::Running => (now / NOTICING).max(LEAST_NOTICING),
            Self::Exiting { due, .. } => due.saturating_sub(now),
        }
    }

    pub fn take_due(&mut self, now: Duration) -> bool {
        let Self::Exiting { since, due } = self else { return false };
        let is_due = now >= *due;
        if is_due {
            *due = now + (now.saturating_sub(*since) / READING).max(LEAST_READING);
        }
        is_due
    }
}
