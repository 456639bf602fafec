//! Where a call or a jump goes.

use crate::Binary;
use crate::elf::Relocation;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Target {
    /// In the same binary.
    Address(u64),
    /// An index into `.dynsym`.
    Symbol(u32),
    Unknown,
}

impl Target {
    /// Through a slot of the global offset table. i386 code has no fixed way to reach those.
    pub fn through(binary: &Binary, slot: u64) -> Target {
        match binary.relocation(slot) {
            Some(Relocation::Address(address)) => Target::Address(address),
            Some(Relocation::Symbol(index)) => Target::Symbol(index),
            Some(Relocation::Resolver(_) | Relocation::Other) | None => Target::Unknown,
        }
    }
}
