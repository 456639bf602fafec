//! Call frame information gives the extent of a function, and tells a tail call from other jumps.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EndianSlice, LittleEndian, UnwindSection, X86, X86_64,
};
use rprof_unwind::{Image, Scratch, SearchTable, WordSize};

use crate::Binary;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// A function, or one piece of it.
pub(super) struct Fde<'a> {
    entry: gimli::FrameDescriptionEntry<Bytes<'a>>,
    binary: &'a Binary,
}

impl<'a> Fde<'a> {
    pub fn around(binary: &'a Binary, address: u64) -> Option<Self> {
        let (section, bases) = section(binary)?;
        let fde = match binary.eh_frame_hdr() {
            Some(header) => {
                let row = SearchTable::of(header)?.search(address)?;
                Self::at(binary, row.fde.wrapping_sub(bases.eh_frame.section?) as usize)?
            }
            None => {
                let entry = section.fde_for_address(&bases, address, EhFrame::cie_from_offset);
                Self { entry: entry.ok()?, binary }
            }
        };
        fde.entry.contains(address).then_some(fde)
    }

    fn at(binary: &'a Binary, offset: usize) -> Option<Self> {
        let (section, bases) = section(binary)?;
        let entry = section.fde_from_offset(&bases, offset.into(), EhFrame::cie_from_offset);
        Some(Self { entry: entry.ok()?, binary })
    }

    /// The one that follows in the section. Compilers put that of a function's cold piece there.
    pub fn next(&self) -> Option<Self> {
        Self::at(self.binary, self.entry.offset() + size_of::<u32>() + self.entry.entry_len())
    }

    pub fn extent(&self) -> Range<u64> {
        self.entry.initial_address()..self.entry.end_address()
    }

    /// Whether its first instruction runs in a frame that other code has made.
    pub fn is_piece(&self) -> bool {
        let mut is_piece = false;
        self.each_row(|_, is_frameless| {
            is_piece = !is_frameless;
            false
        });
        is_piece
    }

    /// The instructions at which the return address is on top of the stack, as it is at a tail call.
    pub fn frameless(&self) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        self.each_row(|range, is_frameless| {
            ranges.extend(is_frameless.then_some(range));
            true
        });
        ranges
    }

    /// Goes on while `visit` returns true.
    fn each_row(&self, mut visit: impl FnMut(Range<u64>, bool) -> bool) -> Option<()> {
        let on_entry = match self.binary.word_size() {
            WordSize::Bits32 => CfaRule::RegisterAndOffset { register: X86::ESP, offset: 4 },
            WordSize::Bits64 => CfaRule::RegisterAndOffset { register: X86_64::RSP, offset: 8 },
        };
        let ((section, bases), mut context) = (section(self.binary)?, Scratch::default());
        let mut table = self.entry.rows(&section, &bases, &mut context).ok()?;
        loop {
            let row = table.next_row().ok()??;
            let range = row.start_address()..row.end_address();
            (range.is_empty() || visit(range, *row.cfa() == on_entry)).then_some(())?;
        }
    }
}

fn section(binary: &Binary) -> Option<(EhFrame<Bytes<'_>>, BaseAddresses)> {
    let data = binary.eh_frame()?;
    let mut section = EhFrame::new(data.bytes, LittleEndian);
    section.set_address_size(binary.word_size() as u8);
    Some((section, BaseAddresses::default().set_eh_frame(data.address)))
}

/// Whether a function starts at `start`, and no other between that and `address`. It reads no FDE.
pub(super) fn is_nearest_start(binary: &Binary, start: u64, address: u64) -> bool {
    let table = binary.eh_frame_hdr().and_then(SearchTable::of);
    table.and_then(|table| table.search(address)).is_some_and(|row| row.start == start)
}
