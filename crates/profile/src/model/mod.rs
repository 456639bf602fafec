//! What a recording holds: tables that refer to each other by typed index.

mod activity;
mod aggregator;
mod branches;
mod code;
mod graph;
mod labels;
mod names;
mod parts;
mod record;
mod reuse;
mod rewrite;
mod run;
mod samples;
mod segment;
mod stacks;
mod waits;
mod wall_clock;

use std::collections::BTreeMap;
use std::ops::Range;

pub use activity::Activity;
pub use aggregator::{Aggregator, fold};
pub use branches::{Basis, BranchKind, BranchStack, Prediction, TakenBranch};
pub use code::{BuildId, Frame, FrameKind, Library, LibraryKind, NameQuality};
pub use graph::{Graph, Recursion};
pub use index_vec::IndexVec;
pub use names::{Function, Location, Names, Reuse, TailCalls, Twin};
pub use parts::{Action, PartBoundary, Scope};
pub use record::{Record, Undefined};
pub use run::*;
pub(crate) use samples::TICK;
pub use samples::{SampleIter, Samples};
pub use segment::Segment;
pub use stacks::{Root, Stack, StackInterner, Stacks, Truncation};
pub use waits::{Wait, WaitKind, Waker};
pub use wall_clock::{RUNNING, WAITING, WALL_CLOCK};

macro_rules! ids {
    ($($name:ident = $raw:ident;)*) => {
        $(index_vec::define_index_type! { pub struct $name = $raw; })*
    };
}

ids! {
    BranchId = u32;
    CallCostId = u32;
    EventId = u16;
    FileId = u32;
    FrameId = u32;
    FunctionId = u32;
    LibraryId = u32;
    LocationId = u32;
    StackId = u32;
    ThreadId = u32;
}

/// One interruption of the target, or several with the same thread, event and stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// Nanoseconds since the recording began.
    pub time: u64,
    /// How much of the event the sample stands for. Costs add up weights, never counts.
    pub weight: u64,
    /// How many samples were folded into this one.
    pub count: u32,
    pub stack: StackId,
    pub thread: ThreadId,
    pub event: EventId,
    /// How many of the target's threads had a CPU at that moment, up to 255. 0 if unknown.
    pub parallelism: u8,
    /// Whether it is time in which its thread was blocked. [`Profile::apply`] sets it.
    pub is_wait: bool,
}

impl Default for Sample {
    fn default() -> Self {
        let (stack, thread, event) = (Root::Unchecked.stack(), ThreadId::new(0), EventId::new(0));
        Self { time: 0, weight: 0, count: 0, stack, thread, event, parallelism: 0, is_wait: false }
    }
}

/// How often one thread called one function from one place. It is counted, not sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallCount {
    /// Of the first of the calls, in nanoseconds since the recording began.
    pub time: u64,
    pub count: u64,
    /// Two frames: the caller's return address, and the callee's first instruction.
    pub stack: StackId,
    pub thread: ThreadId,
    /// The inclusive cost of the calls, which only a [`Graph`] states.
    pub costs: Option<CallCostId>,
}

/// A call that was seen both to begin and to return. It is among the [`CallCount`]s too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedCall {
    /// Nanoseconds since the recording began.
    pub start: u64,
    pub duration: u64,
    /// As in [`CallCount::stack`].
    pub stack: StackId,
    pub thread: ThreadId,
}

impl TimedCall {
    /// Timing more calls in a second than this costs a thread over 5%.
    pub const HARMLESS_RATE: f64 = 3000.0;

    pub fn span(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.duration)
    }
}

/// A whole recording. [`Profile::apply`] builds it, and keeps every index in it valid.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub run: Run,
    pub status: Status,
    pub events: IndexVec<EventId, Event>,
    pub threads: IndexVec<ThreadId, Thread>,
    /// By id and start, since ids are used again.
    pub processes: BTreeMap<(u32, u64), Process>,
    pub libraries: IndexVec<LibraryId, Library>,
    pub frames: IndexVec<FrameId, Frame>,
    pub stacks: Stacks,
    pub samples: Samples,
    /// Those of the functions that `--count-calls` named, or all those of a call graph.
    pub calls: Vec<CallCount>,
    pub timed_calls: Vec<TimedCall>,
    /// In order of time. There is none for a pause, or without PERF_RECORD_SWITCH.
    pub activity: Vec<Activity>,
    /// The waits that the samples of blocked time are parts of.
    pub waits: Vec<Wait>,
    pub branches: IndexVec<BranchId, TakenBranch>,
    pub branch_stacks: Vec<BranchStack>,
    /// Set if it was read from a call graph, which has no stacks of its own.
    pub graph: Option<Graph>,
    /// Set if the samples no longer have the weights that were recorded.
    pub weighting: Option<crate::analysis::Weighting>,
    /// Paths of source files.
    pub files: IndexVec<FileId, String>,
    pub functions: IndexVec<FunctionId, Function>,
    pub locations: IndexVec<LocationId, Location>,
    /// The innermost location of each frame that has a name.
    pub frame_locations: IndexVec<FrameId, Option<LocationId>>,
    /// Waiting for [`Profile::rewrite_stacks`].
    rewrites: rewrite::Rewrites,
    boundaries: Vec<parts::PlacedBoundary>,
    /// When the parts that were kept began and ended. It is empty unless one was dropped.
    pub(crate) times_of_parts: Vec<std::ops::Range<u64>>,
}

impl Profile {
    /// The latest process that had an id.
    pub fn process(&self, pid: u32) -> Option<&Process> {
        self.processes.range((pid, 0)..=(pid, u64::MAX)).next_back().map(|(_, process)| process)
    }

    /// The functions at a frame: the innermost inlined one first, the real one last.
    /// There are none if the frame has no name.
    pub fn locations_of(&self, frame: FrameId) -> impl Iterator<Item = &Location> {
        let at = |id: Option<LocationId>| id.map(|id| &self.locations[id]);
        std::iter::successors(at(self.frame_locations[frame]), move |location| {
            at(location.inlined_into)
        })
    }
}
