//! Finds binaries and their debug files, and names addresses.

mod binary_names;
mod calls;
pub mod clock;
mod dwarf;
mod elf;
mod error;
mod find;
mod jit;
mod kernel;
pub mod procfs;
mod rename;
pub mod sites;
mod source;
mod symbol_name;
mod symbolizer;
mod tables;

pub use calls::{CallSite, CallSiteReader, Callee};
pub use elf::{Binary, Version, install_sigbus_handler};
pub use error::Error;
pub use find::{
    DebugFileLocator, Debuginfod, EmbeddedSearch, FileIdentity, MappedFile, Process, Progress,
    undeleted,
};
pub use jit::Runtime;
pub use kernel::{KernelFunctions, KernelLookup, KernelOrigin};
pub use rename::rename;
pub use source::{SourceQueue, SymbolSource};
pub use symbolizer::Symbolizer;
