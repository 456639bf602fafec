//! The clock of the samples.

use std::time::Duration;

use nix::time::ClockId;

/// Nanoseconds on `CLOCK_MONOTONIC`.
pub fn now() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
}
