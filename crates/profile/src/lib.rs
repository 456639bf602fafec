//! The rprof profile: its model, file format and analysis. Nothing here opens a file.

pub mod analysis;
pub mod batches;
mod bit_set;
pub mod diff;
pub mod file;
pub mod merge;
mod model;
pub mod parallel;
#[cfg(any(test, feature = "testing"))]
#[doc(hidden)]
pub mod testing;

pub use model::*;
