//! Where the slots of the global offset table lead. Unlike other pointers, they never change.

use std::ops::Range;

use object::read::elf::Rela;
use object::{LittleEndian as LE, elf};
use rustc_hash::FxHashMap;

use crate::Binary;

/// Where a call or a jump goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Target {
    /// In the same binary.
    Address(u64),
    /// An index into `.dynsym`.
    Symbol(u32),
    Unknown,
}

/// Of an x86-64 binary. i386 code has no fixed way to reach its slots.
pub(super) struct Got {
    /// The addresses of `.got`.
    extent: Range<u64>,
    relocated: FxHashMap<u64, Target>,
}

impl Got {
    pub fn read(binary: &Binary) -> Self {
        let extent = (binary.section(".got"))
            .map_or(0..0, |it| it.address..it.address.saturating_add(it.bytes.len() as u64));
        let mut relocated = FxHashMap::default();
        for table in [".rela.plt", ".rela.dyn"] {
            binary.scan(binary.data(table), |it: &elf::Rela64<LE>| {
                let target = match it.r_type(LE, false) {
                    elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT => {
                        Target::Symbol(it.r_sym(LE, false))
                    }
                    _ if !extent.contains(&it.r_offset(LE)) => return,
                    elf::R_X86_64_RELATIVE => Target::Address(it.r_addend(LE).cast_unsigned()),
                    _ => Target::Unknown,
                };
                relocated.insert(it.r_offset(LE), target);
            });
        }
        Self { extent, relocated }
    }

    pub fn target(&self, binary: &Binary, slot: u64) -> Target {
        // Without PIE, and with `.relr.dyn`, a slot holds its link-time address.
        let stored = || {
            let offset = self.extent.contains(&slot).then(|| slot - self.extent.start)?;
            let bytes = binary.data(".got").get(offset as usize..)?;
            Some(Target::Address(u64::from_le_bytes(*bytes.first_chunk()?)))
        };
        self.relocated.get(&slot).copied().or_else(stored).unwrap_or(Target::Unknown)
    }
}
