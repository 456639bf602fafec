//! Terminal views of an rprof profile.

pub mod diff;
pub mod events;
mod notation;
pub mod numbers;
pub mod quality;
pub mod report;
pub mod shorten;

pub use notation::{Notation, Scale};
pub use rprof_profile::analysis::plain;

/// The number of columns, if standard output is a terminal.
pub fn terminal_width() -> Option<usize> {
    terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| width.0.into())
}
