//! Walks x86 stacks. It does no I/O: registers and stack bytes go in; code addresses and the
//! reason that the walk ended come out.
//!
//! Each frame is left by its call frame information (CFI), unless it has none or the instructions
//! contradict it. Then they are followed to the function's return, and failing that the frame
//! pointer is used where it can be trusted. A caller that none of these proves is not reported.

mod cfi;
mod image;
mod infer;
mod lookup;
mod memory;
mod module;
mod registers;
mod rule;
#[cfg(test)]
mod tests;
mod walk;

pub use cfi::Cfi;
pub use image::{Image, Section, WordSize};
pub use memory::Piece;
pub use module::{CodeReader, Module};
pub use registers::{Reg, Registers};
pub use walk::{AddressSpace, End, StackFrame, Walker};
