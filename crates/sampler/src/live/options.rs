//! How to sample.

use std::time::Duration;

use rprof_profile::{Rate, Unwinding};
use rprof_symbols::DebugFileLocator;

use super::BranchRequest;
use crate::Retention;
use crate::spec::EventSpec;

/// It is a mean: the periods keep changing.
pub const DEFAULT_FREQUENCY: u64 = 999;

#[derive(Clone, Debug)]
pub struct Options {
    /// If there are none: cycles, or cpu-clock on a machine that cannot count them.
    pub events: Vec<EventSpec>,
    pub rate: Rate,
    pub unwinding: Unwinding,
    /// Bytes of stack to copy with a sample. By default, the most that suits the rings.
    pub stack_copy: Option<u32>,
    pub branches: Option<BranchRequest>,
    /// Bytes of ring for each CPU. By default, what suits the rate and is allowed.
    pub ring_size: Option<usize>,
    /// Take no samples until [`Session::set_sampling`](super::Session::set_sampling).
    pub paused: bool,
    /// Record the time that threads are blocked too. `events` then come after those two.
    pub off_cpu: bool,
    /// Leave out child processes, whether they are there already or come later.
    pub no_inherit: bool,
    /// Go on until the last descendant of the target has exited.
    pub wait_for_children: bool,
    pub debug_files: DebugFileLocator,
    /// Begin another segment whenever one takes too much memory. The running total, and the profile at
    /// the end, are then of the latest only.
    pub limits_memory: bool,
    pub retention: Retention,
    /// How many of the files that `retention` makes are kept.
    pub max_files: Option<usize>,
    /// Save what is kept whenever a timed call takes longer than this.
    pub slow_call: Option<Duration>,
    /// The program ends with its recording, which frees parsed debug information much faster.
    pub exits_afterwards: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            events: Vec::new(),
            rate: Rate::Frequency(DEFAULT_FREQUENCY),
            unwinding: Unwinding::Auto,
            stack_copy: None,
            branches: None,
            ring_size: None,
            paused: false,
            off_cpu: false,
            no_inherit: false,
            wait_for_children: false,
            debug_files: DebugFileLocator::default(),
            limits_memory: false,
            retention: Retention::OneFile,
            max_files: None,
            slow_call: None,
            exits_afterwards: false,
        }
    }
}
