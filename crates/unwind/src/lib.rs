//! Walks x86 stacks: registers and stack bytes go in; code addresses and the reason that the walk
//! ended come out. It opens nothing, and reads code and CFI only through [`Image`] and
//! [`CodeReader`].
//!
//! Each frame is left by its call frame information (CFI), unless it has none or the instructions
//! contradict it. Then heuristics take over: the instructions are followed to the function's return,
//! the stack is scanned for a return address, or the frame pointer is used. Their result counts if
//! it follows a call instruction. Any address in JIT code passes that check.

mod cfi;
mod frame_address;
mod image;
mod infer;
mod lookup;
mod memory;
mod module;
mod precise;
mod registers;
mod rule;
#[cfg(test)]
mod tests;
mod walk;

pub use cfi::{Cfi, Scratch, SearchTable};
pub use image::{Image, Section, WordSize};
pub use memory::Piece;
pub use module::{CodeReader, Module};
pub use precise::PreciseSamples;
pub use registers::{Reg, Registers};
pub use walk::{AddressSpace, End, StackFrame, Walker};
