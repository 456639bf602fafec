//! Finds files: the binaries that a process has mapped, and the debug files that go with them.

mod debuginfod;
mod finder;
mod loaded;
mod place;
mod process;
mod split_dwarf;

pub use debuginfod::{Debuginfod, Progress};
pub use finder::DebugFileLocator;
pub(crate) use place::{RootedPath, path_from};
pub use process::{Identity, MappedFile, Process};
pub(crate) use split_dwarf::SplitDwarfFiles;
