//! Turns kernel events into rprof profile records.
//!
//! Whatever the source, records are [`decode`]d into [`Observation`]s and given to one
//! [`Recorder`], which unwinds and interns. [`live`] is the source that samples running programs.

mod decode;
pub mod live;
mod observation;
mod output;
pub mod perf_data;
mod recorder;
pub mod spec;
#[allow(unsafe_code)]
mod sys;

pub use observation::{Mapping, Observation, RawSample, Switch, Task, UserState, What};
pub use output::{Destination, OutputError, temporary_beside};
pub use recorder::{Backing, Batch, Host, Recorder, RestOfStack, Walked};
