//! Samples running programs through perf_event_open(2).

mod abilities;
mod deep;
mod diagnostics;
mod error;
mod event_probe;
mod event_set;
mod host;
mod off_cpu_stacks;
mod plan;
mod probes;
mod proc;
mod rings;
mod sampling;
mod session;
mod stat;
mod target;
mod thread_map;
mod wide;

use std::sync::LazyLock;

pub use abilities::{Abilities, Mapped, Survey, can_count, real_counters, survey};
pub use diagnostics::{Diagnostic, Urgency};
pub use error::Error;
pub use event_set::Reading;
pub use plan::{MAX_STACK_COPY, Notice};
use rprof_profile::{Rate, Unwinding};
pub use session::{Counts, PartReader, Session};
pub use stat::{Counted, StatSession};
pub use target::{Target, processes_named, watch_exit};
pub use wide::SystemWide;

pub use crate::recorder::triggers::{Interval, Role, Rules};
use crate::spec::EventSpec;
pub use crate::sys::inheritance::is_ignored;

/// It is a mean: the periods keep changing.
pub const DEFAULT_FREQUENCY: u64 = 999;

/// How to sample.
#[derive(Clone, Debug)]
pub struct Options {
    /// If there are none: cycles, or cpu-clock on a machine that cannot count them.
    pub events: Vec<EventSpec>,
    pub rate: Rate,
    pub unwinding: Unwinding,
    /// Bytes of stack to copy with a sample. By default, the most that suits the rings.
    pub stack_copy: Option<u32>,
    /// Bytes of ring for each CPU. By default, what suits the rate and is allowed.
    pub ring_size: Option<usize>,
    /// Take no samples until [`Session::set_sampling`].
    pub paused: bool,
    /// Record the time that threads are blocked too. `events` then come after those two.
    pub off_cpu: bool,
    /// Leave out child processes, whether they are there already or come later.
    pub no_inherit: bool,
    /// Go on until the last descendant of the target has exited.
    pub wait_for_children: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            rate: Rate::Frequency(DEFAULT_FREQUENCY),
            unwinding: Unwinding::Auto,
            stack_copy: None,
            ring_size: None,
            paused: false,
            off_cpu: false,
            no_inherit: false,
            wait_for_children: false,
        }
    }
}

/// Records are stamped by the kernel's own clock, whatever the time namespace of their reader.
static CLOCK_OFFSET: LazyLock<i64> = LazyLock::new(proc::clock_offset);

/// Nanoseconds on the clock of the samples.
fn now() -> u64 {
    let time = nix::time::ClockId::CLOCK_MONOTONIC.now().expect("Linux has this clock");
    (std::time::Duration::from(time).as_nanos() as u64).wrapping_sub_signed(*CLOCK_OFFSET)
}
