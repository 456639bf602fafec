//! Turns kernel events into rprof profile records.
//!
//! Whatever the source, records are [`decode`]d into [`PerfRecord`]s and given to one
//! [`Recorder`], which unwinds and interns. [`live`] is the source that samples running programs.

mod decode;
pub mod live;
mod output;
pub mod perf_data;
mod perf_record;
mod recorder;
pub mod spec;
#[allow(unsafe_code)]
mod sys;

pub use decode::RawBranches;
pub use output::{Patience, Retention, SwitchOutput, Writing};
pub use perf_record::{
    Mapping, Payload, PerfRecord, RawSample, Switch, Task, UserState, Wakee, WalkedStack,
};
pub use recorder::{
    Backing, Batch, CallSiteKind, Callchain, Hit, HitMeaning, Hooks, Host, LibraryIndex,
    NewMapping, NoHooks, RawFrame, Recorder, Region, Regions, RestOfStack, TimedEntry, TimedHit,
    TimedInstruction, Walk,
};
