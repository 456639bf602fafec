//! Finds binaries and their debug files, and names addresses.

mod binary_names;
mod dwarf;
mod elf;
mod error;
mod find;
mod jit;
mod kernel;
mod rename;
pub mod sites;
mod symbolizer;
mod tables;

pub use elf::Binary;
pub use error::Error;
pub use find::{DebugFileLocator, Debuginfod, Identity, MappedFile, Process, Progress};
pub use kernel::{KernelLookup, KernelOrigin};
pub use rename::rename;
pub use symbolizer::{Source, Symbolizer};
