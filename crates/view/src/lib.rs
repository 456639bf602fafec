//! Terminal views of an rprof profile.

mod numbers;
pub mod quality;

pub use rprof_profile::analysis::plain;
