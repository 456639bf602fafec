//! Finds files: the binaries that a process has mapped, and the debug files that go with them.

mod debuginfod;
mod loaded;
mod locator;
mod mapped;
mod process;
mod resolve;
mod root;
mod rooted_path;
mod split_dwarf;
mod user;

pub use debuginfod::{Debuginfod, Progress};
pub use locator::DebugFileLocator;
pub use mapped::{EmbeddedSearch, FileIdentity, MappedFile, undeleted};
pub use process::Process;
pub(crate) use rooted_path::{RootedPath, path_from};
pub(crate) use split_dwarf::SplitDwarfFiles;
