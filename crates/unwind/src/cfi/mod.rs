//! Finds the frame description entry (FDE) that covers an address.

mod compile;
mod general;
mod pclntab;

pub(crate) use compile::Scratch;
pub(crate) use general::General;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian,
    UnwindSection,
};

use self::pclntab::{GoFunction, Pclntab};
use crate::{Image, Section};

pub(crate) type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The call frame information of one binary. Nothing is read until an address is looked up.
pub struct Cfi {
    image: Arc<dyn Image>,
    eh_frame_index: OnceLock<Index>,
    debug_frame_index: OnceLock<Index>,
    pclntab: OnceLock<Option<Pclntab>>,
}

/// An FDE, with what it takes to run its program.
pub(crate) struct Fde<'a> {
    pub entry: FrameDescriptionEntry<Bytes<'a>>,
    pub section: FrameSection<'a>,
    pub bases: BaseAddresses,
}

impl Fde<'_> {
    pub fn addresses(&self) -> Range<u64> {
        self.entry.initial_address()..self.entry.end_address()
    }
}

pub(crate) enum FrameSection<'a> {
    Eh(EhFrame<Bytes<'a>>),
    Debug(DebugFrame<Bytes<'a>>),
}

impl Cfi {
    pub fn new(image: Arc<dyn Image>) -> Self {
        let (eh_frame_index, debug_frame_index, pclntab) = Default::default();
        Self { image, eh_frame_index, debug_frame_index, pclntab }
    }

    /// The extent of the function that holds `address`, which even a stripped binary knows.
    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        match self.go_function_at(address) {
            Some(function) => Some(function.addresses),
            None => Some(self.fde_at(address)?.addresses()),
        }
    }

    /// Whether it is a Go binary, which keeps the names of its functions when it is stripped.
    pub fn has_go_names(&self) -> bool {
        self.pclntab().is_some()
    }

    pub fn go_name_at(&self, address: u64) -> Option<&[u8]> {
        self.go_function_at(address)?.name()
    }

    pub(crate) fn go_function_at(&self, address: u64) -> Option<GoFunction<'_>> {
        self.pclntab()?.function_at(self.image(), address)
    }

    fn pclntab(&self) -> Option<&Pclntab> {
        self.pclntab.get_or_init(|| Pclntab::find(self.image())).as_ref()
    }

    pub(crate) fn image(&self) -> &dyn Image {
        &*self.image
    }

    pub(crate) fn fde_at(&self, address: u64) -> Option<Fde<'_>> {
        self.in_eh_frame(address).or_else(|| self.in_debug_frame(address))
    }

    fn in_eh_frame(&self, address: u64) -> Option<Fde<'_>> {
        let data = self.image.eh_frame()?;
        let word = self.image.word_size() as u8;
        let mut section = EhFrame::new(data.bytes, LittleEndian);
        section.set_address_size(word);
        let bases = BaseAddresses::default().set_eh_frame(data.address);
        let offset = match self.image.eh_frame_hdr().and_then(SearchTable::of) {
            Some(table) => table.search(address)?.checked_sub(data.address)? as usize,
            None => self
                .eh_frame_index
                .get_or_init(|| Index::build(&section, &bases))
                .search(address)?,
        };
        let entry = covering(&section, &bases, offset, address)?;
        Some(Fde { entry, section: FrameSection::Eh(section), bases })
    }

    fn in_debug_frame(&self, address: u64) -> Option<Fde<'_>> {
        let mut section = DebugFrame::new(self.image.debug_frame()?.bytes, LittleEndian);
        section.set_address_size(self.image.word_size() as u8);
        let bases = BaseAddresses::default();
        let index = self.debug_frame_index.get_or_init(|| Index::build(&section, &bases));
        let entry = covering(&section, &bases, index.search(address)?, address)?;
        Some(Fde { entry, section: FrameSection::Debug(section), bases })
    }
}

/// The FDE at `offset`, if it covers `address`.
fn covering<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    offset: usize,
    address: u64,
) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
    let entry = section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()?;
    entry.contains(address).then_some(entry)
}

/// `.eh_frame_hdr`, as every linker encodes it. gimli would decode it anew at each step of a search.
struct SearchTable<'a> {
    base: u64,
    /// The start of a function and the address of its FDE, from `base`.
    rows: &'a [[[u8; 4]; 2]],
}

impl<'a> SearchTable<'a> {
    fn of(header: Section<'a>) -> Option<Self> {
        const VERSION_AND_ENCODINGS: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        let &[VERSION_AND_ENCODINGS, _, count, ref rows @ ..] = header.bytes.as_chunks().0 else {
            return None;
        };
        let rows = rows.as_chunks().0.get(..u32::from_le_bytes(count) as usize)?;
        Some(Self { base: header.address, rows })
    }

    /// The address of the only FDE that can cover `address`.
    fn search(&self, address: u64) -> Option<u64> {
        let at = |field: [u8; 4]| self.base.wrapping_add_signed(i32::from_le_bytes(field).into());
        let before = &self.rows[..self.rows.partition_point(|row| at(row[0]) <= address)];
        Some(at(before.last()?[1]))
    }
}

/// The start address and offset of each FDE in a section that has no search table, sorted.
struct Index(Vec<(u64, usize)>);

impl Index {
    fn search(&self, address: u64) -> Option<usize> {
        Some(self.0[..self.0.partition_point(|&(start, _)| start <= address)].last()?.1)
    }

    fn build<'a, S: UnwindSection<Bytes<'a>>>(section: &S, bases: &BaseAddresses) -> Index {
        let mut starts = Vec::new();
        let mut entries = section.entries(bases);
        while let Ok(Some(entry)) = entries.next() {
            // Linkers leave the FDEs of discarded functions in .debug_frame, at address 0.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(S::cie_from_offset)
                && fde.initial_address() != 0
                && fde.len() != 0
            {
                starts.push((fde.initial_address(), fde.offset()));
            }
        }
        starts.sort_unstable();
        Index(starts)
    }
}
