//! The rprof profile: its model, file format and analysis. Nothing here makes a system call.

pub mod analysis;
pub mod diff;
pub mod file;
pub mod merge;
mod model;

pub use model::*;
