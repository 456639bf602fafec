//! What the dynamic loader puts in the slots of the global offset table.

use std::ops::Range;

use object::read::elf::{Rel, Rela};
use object::{LittleEndian as LE, elf};
use rprof_unwind::{Image, WordSize};
use rustc_hash::FxHashMap;

use super::Binary;

#[derive(Clone, Copy)]
pub(crate) enum Relocation {
    /// An index into `.dynsym`.
    Symbol(u32),
    /// The function that picks the implementation of an indirect one.
    Resolver(u64),
    /// In the same binary.
    Address(u64),
    Other,
}

pub(super) struct Relocations {
    /// The addresses of `.got`. Unlike other pointers, those there never change.
    got: Range<u64>,
    by_slot: FxHashMap<u64, Relocation>,
}

impl Binary {
    /// What the slot at this address comes to hold, if that is fixed.
    pub(crate) fn relocation(&self, slot: u64) -> Option<Relocation> {
        let Relocations { got, by_slot } = self.relocations.get_or_init(|| self.read_relocations());
        // Without PIE, and with `.relr.dyn`, a slot holds its link-time address.
        let stored = || got.contains(&slot).then(|| self.stored_at(slot))?.map(Relocation::Address);
        by_slot.get(&slot).copied().or_else(stored)
    }

    fn read_relocations(&self) -> Relocations {
        let got = (self.section(".got"))
            .map_or(0..0, |it| it.address..it.address.saturating_add(it.bytes.len() as u64));
        let mut by_slot = FxHashMap::default();
        match self.word_size() {
            WordSize::Bits64 => {
                for table in [".rela.plt", ".rela.dyn"] {
                    self.scan(self.data(table), |it: &elf::Rela64<LE>| {
                        let (slot, addend) = (it.r_offset(LE), it.r_addend(LE).cast_unsigned());
                        let relocation = match it.r_type(LE, false) {
                            elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT => {
                                Relocation::Symbol(it.r_sym(LE, false))
                            }
                            elf::R_X86_64_IRELATIVE => Relocation::Resolver(addend),
                            _ if !got.contains(&slot) => return,
                            elf::R_X86_64_RELATIVE => Relocation::Address(addend),
                            _ => Relocation::Other,
                        };
                        by_slot.insert(slot, relocation);
                    });
                }
            }
            WordSize::Bits32 => {
                for table in [".rel.plt", ".rel.dyn"] {
                    self.scan(self.data(table), |it: &elf::Rel32<LE>| {
                        let slot = it.r_offset(LE).into();
                        let relocation = match it.r_type(LE) {
                            elf::R_386_JMP_SLOT | elf::R_386_GLOB_DAT => {
                                Some(Relocation::Symbol(it.r_sym(LE)))
                            }
                            // i386 keeps the addend in the slot.
                            elf::R_386_IRELATIVE => self.stored_at(slot).map(Relocation::Resolver),
                            _ => None,
                        };
                        by_slot.extend(relocation.map(|relocation| (slot, relocation)));
                    });
                }
            }
        }
        Relocations { got, by_slot }
    }

    fn stored_at(&self, slot: u64) -> Option<u64> {
        [".got", ".got.plt"].iter().find_map(|name| {
            let table = self.section(name)?;
            let bytes = table.bytes.get(slot.checked_sub(table.address)? as usize..)?;
            Some(match self.word_size() {
                WordSize::Bits64 => u64::from_le_bytes(*bytes.first_chunk()?),
                WordSize::Bits32 => u32::from_le_bytes(*bytes.first_chunk()?).into(),
            })
        })
    }
}
