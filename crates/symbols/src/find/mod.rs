//! Finds files: the binaries that a process has mapped, and the debug files that go with them.

mod debuginfod;
mod finder;
mod loaded;
mod mapped;
mod place;
mod process;
mod resolve;
mod root;
mod split_dwarf;
mod user;

pub use debuginfod::{Debuginfod, Progress};
pub use finder::DebugFileLocator;
pub use mapped::{EmbeddedSearch, Identity, MappedFile, undeleted};
pub(crate) use place::{RootedPath, path_from};
pub use process::Process;
pub(crate) use split_dwarf::SplitDwarfFiles;
