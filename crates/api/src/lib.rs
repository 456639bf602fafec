//! Loads a CPU profile, or has a [`Profiler`] record one of the calling program, and answers
//! questions about it. It prints nothing, and changes nothing in the process that uses it.
//!
//! ```
//! # std::env::set_current_dir("../../tests/fixtures").unwrap();
//! let recording = rprof_api::Recording::open("format-1.data")?;
//! for function in recording.functions().iter().take(5) {
//!     println!("{:5.1}% {}", 100.0 * function.self_share, function.name);
//! }
//! assert!(recording.function("main")?.inclusive_share > 0.9);
//! assert_eq!(recording.callers("first")?[0].name, "main");
//! # Ok::<(), rprof_api::Error>(())
//! ```

mod error;
pub mod load;
mod profiler;
mod recording;

pub use error::{Error, FormatError};
pub use load::LoadOptions;
pub use profiler::{Profiler, ProfilerOptions};
pub use recording::{CallCost, FunctionCost, Recording};
pub use rprof_profile::analysis::{Filter, Mismatch, Pattern, ThreadState, Unweighable, Weighting};
pub use rprof_profile::{Event, Profile, Unit};
pub use rprof_symbols::DebugFileLocator;
