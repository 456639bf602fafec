//! Names the stubs through which a binary calls other libraries. No symbol covers them.

use rprof_unwind::{Image, Section, WordSize};

use super::{Binary, Relocation};

pub(super) const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

pub(crate) struct Plt<'a> {
    binary: &'a Binary,
    sections: Vec<Section<'a>>,
}

pub(crate) enum Callee {
    Named(Vec<u8>),
    /// An indirect function, with the address of the function that picks its implementation.
    Resolver(u64),
    /// The part of the table that calls the dynamic loader.
    Unknown,
}

impl<'a> Plt<'a> {
    pub fn new(binary: &'a Binary) -> Self {
        let sections = SECTIONS.iter().filter_map(|name| binary.section(name)).collect();
        Self { binary, sections }
    }

    /// What the stub at `address` jumps to, if there is one.
    pub fn callee(&self, address: u64) -> Option<Callee> {
        let holds = |it: &&Section| address.wrapping_sub(it.address) < it.bytes.len() as u64;
        let section = *self.sections.iter().find(holds)?;
        let slot = self.slot(section, address.wrapping_sub(section.address) as usize);
        let callee = |slot| match self.binary.relocation(slot)? {
            Relocation::Resolver(address) => Some(Callee::Resolver(address)),
            Relocation::Symbol(index) => self.binary.imported_name(index).map(Callee::Named),
            Relocation::Address(_) | Relocation::Other => None,
        };
        Some(slot.and_then(callee).unwrap_or(Callee::Unknown))
    }

    /// Decodes the stub's use of its slot, since the order of stubs differs between linkers.
    fn slot(&self, section: Section, offset: usize) -> Option<u64> {
        // Stubs take 16 bytes, or 8 where they are only a jump and two bytes of padding.
        let short = matches!(section.bytes, [0xff, 0x25 | 0xa3, _, _, _, _, 0x66 | 0xcc, ..]);
        let size = if short { 8 } else { 16 };
        let mut start = offset / size * size;
        // With lld's `-z retpolineplt`, a lazy stub takes 32: it loads its slot and then calls.
        if let Some(before) = start.checked_sub(size)
            && let [0x4c, 0x8b, 0x1d, _, _, _, _, 0xe8, ..]
            | [0x50, 0x8b, 0x83, _, _, _, _, 0xe8, ..]
            | [0x50, 0xa1, _, _, _, _, 0xe8, ..] = section.bytes.get(before..)?
        {
            start = before;
        }
        let stub = section.bytes.get(start..start + size)?;
        let skipped = prefix_length(stub);
        // The jump through the slot, or a retpoline's load of it into r11 or eax.
        let (operand, base) = match (self.binary.word_size(), &stub[skipped..]) {
            (WordSize::Bits64, [0xff, 0x25, rest @ ..] | [0x4c, 0x8b, 0x1d, rest @ ..]) => {
                let next_instruction = start + size - rest.len() + 4;
                (rest, section.address.wrapping_add(next_instruction as u64))
            }
            (WordSize::Bits32, [0xff, 0x25, rest @ ..] | [0x50, 0xa1, rest @ ..]) => {
                return Some(u32::from_le_bytes(*rest.first_chunk()?).into());
            }
            (WordSize::Bits32, [0xff, 0xa3, rest @ ..] | [0x50, 0x8b, 0x83, rest @ ..]) => {
                (rest, self.got_pointer()?)
            }
            _ => return None,
        };
        Some(base.wrapping_add_signed(i32::from_le_bytes(*operand.first_chunk()?).into()))
    }

    /// What position-independent i386 code keeps in ebx.
    fn got_pointer(&self) -> Option<u64> {
        let got = self.binary.section(".got.plt").or_else(|| self.binary.section(".got"))?.address;
        Some(match *self.binary.data(".plt") {
            // mold's is elsewhere. Its first entry has a `lea` of the second slot of `.got.plt`.
            [0xf3, 0x0f, 0x1e, 0xfb, 0x51, 0x8d, 0x8b, a, b, c, d, ..] => {
                got.wrapping_add_signed(4 - i64::from(i32::from_le_bytes([a, b, c, d])))
            }
            _ => got,
        })
    }
}

/// Steps over what linkers put before the jump.
fn prefix_length(stub: &[u8]) -> usize {
    let skipped = match stub {
        // endbr64 or endbr32.
        [0xf3, 0x0f, 0x1e, 0xfa | 0xfb, ..] => 4,
        // mold loads the stub's number into r11d or ecx.
        [0x41, 0xbb, _, _, _, _, ..] => 6,
        [0xb9, _, _, _, _, ..] => 5,
        // The bnd prefix.
        [0xf2, ..] => 1,
        _ => return 0,
    };
    skipped + prefix_length(&stub[skipped..])
}
