//! The clock of the samples, which is CLOCK_MONOTONIC outside of any time namespace.

use std::sync::LazyLock;
use std::time::Duration;

use nix::time::ClockId;

use super::proc;

/// What rprof's own time namespace adds, in nanoseconds.
pub static CLOCK_OFFSET: LazyLock<i64> = LazyLock::new(proc::clock_offset);

/// In nanoseconds.
pub fn now() -> u64 {
    rprof_symbols::clock::now().wrapping_sub_signed(*CLOCK_OFFSET)
}

pub fn thread_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().expect("Linux has this clock").into()
}
