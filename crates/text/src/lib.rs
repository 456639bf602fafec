//! The text that views and exports share: numbers, shortened names, warnings and source lines.

pub mod change;
pub mod events;
pub mod hot_lines;
pub mod latency;
pub mod numbers;
pub mod processes;
pub mod quality;
pub mod shorten;
pub mod source;
pub mod timed_calls;

pub use rprof_profile::analysis::plain;
