//! Finds binaries and their debug files, and names addresses.

mod binary_names;
mod dwarf;
mod elf;
mod error;
mod find;
mod jit;
mod kernel;
mod namer;
mod rename;
pub mod sites;
mod tables;

pub use elf::Binary;
pub use error::Error;
pub use find::{Debuginfod, Finder, Identity, MappedFile, Process, Progress};
pub use kernel::{KernelLookup, KernelOrigin};
pub use namer::{Namer, Source};
pub use rename::rename;
