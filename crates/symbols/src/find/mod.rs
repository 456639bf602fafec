//! Finds files: the binaries that a process has mapped, and the debug files that go with them.

mod companions;
mod debuginfod;
mod finder;
mod loaded;
mod place;
mod process;

pub(crate) use companions::Companions;
pub use debuginfod::{Debuginfod, Progress};
pub use finder::Finder;
pub(crate) use place::{Place, path_from};
pub use process::{Identity, MappedFile, Process};
