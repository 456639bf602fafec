//! How a caller narrows a recording and divides it into parts.

use std::sync::Arc;

use rprof_address::RuntimeAddress;
use rprof_profile::{Action, Root, Sample, Scope};
use rprof_symbols::Binary;

use super::address_spaces::{LibraryIndex, Region, Regions};
use super::stack::RawFrame;
use super::timed_calls::TimedHit;
use crate::{Mapping, RawSample, Task, UserState};

/// The [`Recorder`](crate::Recorder) calls these in order of time, so whatever they decide takes
/// effect at an exact point among the samples. By default every sample counts, in one part.
pub trait Hooks {
    /// PERF_RECORD_FORK, unless the parent is unknown. `regions` are the parent's.
    fn forked(&mut self, _time: u64, _task: Task, _parent: Task, _regions: &Regions) {}

    /// PERF_RECORD_COMM with PERF_RECORD_MISC_COMM_EXEC.
    fn executed(&mut self, _task: Task) {}

    fn exited(&mut self, _task: Task, _is_last_thread: bool) {}

    fn mapped(&mut self, _mapping: &NewMapping) {}

    /// No process has these any more, and their indices are never used again.
    fn forgot(&mut self, _libraries: &[LibraryIndex]) {}

    /// Whether to drop a sample of `task` without unwinding it.
    fn ignores(&mut self, _task: Task) -> bool {
        false
    }

    /// Whether a sample counts.
    fn admits(&mut self, _task: Task, _sample: &RawSample, _chain: Callchain) -> bool {
        true
    }

    /// A sample has been added to the profile.
    fn kept(&mut self, _sample: &Sample) {}

    fn hit(&mut self, _hit: &Hit) -> HitMeaning {
        HitMeaning::default()
    }

    /// Since when a hit has shown each way in which a call of a timed function, with that return
    /// address, can end or be left.
    fn watched_since(&self, _hit: &Hit, _call: (usize, RuntimeAddress)) -> Option<u64> {
        None
    }

    /// The parts that end here. It is asked after each of the other calls.
    fn take_boundaries(&mut self) -> Vec<(Scope, Action)> {
        Vec::new()
    }

    /// Whether a thread gets its id when it is born, and not with its first sample.
    fn numbers_threads_by_birth(&self) -> bool {
        false
    }
}

pub struct NoHooks;

impl Hooks for NoHooks {}

/// Code that a process has mapped.
pub struct NewMapping {
    pub task: Task,
    pub mapping: Mapping,
    pub region: Region,
    pub binary: Option<Arc<Binary>>,
    /// Otherwise the process was known to have the same at the same place.
    pub is_new: bool,
}

/// A stack at run-time addresses.
#[derive(Clone, Copy)]
pub struct Callchain<'a> {
    pub root: Root,
    /// Innermost first.
    pub frames: &'a [RawFrame],
    pub regions: &'a Regions,
}

/// A thread is about to run a probed instruction.
pub struct Hit<'a> {
    pub time: u64,
    pub task: Task,
    pub user: &'a UserState<'a>,
    /// It goes as far as the hit's copy of the stack.
    pub chain: Callchain<'a>,
    /// The binary that the word on top of the stack points into.
    pub caller: Option<&'a Binary>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HitMeaning {
    /// It is at the entry of a call to count.
    pub counts: bool,
    /// `None` unless some function's calls are timed.
    pub timed: Option<TimedHit>,
}
