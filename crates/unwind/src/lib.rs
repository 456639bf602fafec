//! Walks x86 stacks by call frame information (CFI) or frame pointers. It does no I/O: registers
//! and stack bytes go in; code addresses and the reason that the walk ended come out.

mod cfi;
mod image;

pub use cfi::Cfi;
pub use image::{Image, Section, WordSize};
