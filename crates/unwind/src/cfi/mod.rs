//! Finds the frame description entry (FDE) that covers an address.

mod compile;
mod eh_frame_hdr;
mod general;
mod pclntab;

pub use compile::Scratch;
pub use eh_frame_hdr::SearchTable;
pub(crate) use general::General;

use std::ops::Range;
use std::sync::{Arc, Once, OnceLock};

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian,
    UnwindSection,
};

use self::eh_frame_hdr::RowIndex;
use self::pclntab::{GoFunction, Pclntab};
use crate::Image;

pub(crate) type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The call frame information of one binary. Nothing is read until an address is looked up.
pub struct Cfi {
    image: Arc<dyn Image>,
    row_index: OnceLock<RowIndex>,
    eh_frame_index: OnceLock<Index>,
    debug_frame_index: OnceLock<Index>,
    pclntab: OnceLock<Option<Pclntab>>,
    damage_logged: Once,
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
        let (row_index, eh_frame_index, debug_frame_index, pclntab) = Default::default();
        Self {
            image,
            row_index,
            eh_frame_index,
            debug_frame_index,
            pclntab,
            damage_logged: Once::new(),
        }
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
            Some(table) => {
                let near = self.row_index.get_or_init(|| RowIndex::new(table)).near(table, address);
                near?.search(address)?.fde.checked_sub(data.address)? as usize
            }
            None => {
                self.eh_frame_index.get_or_init(|| self.index(&section, &bases)).search(address)?
            }
        };
        let entry = self.covering(&section, &bases, offset, address)?;
        Some(Fde { entry, section: FrameSection::Eh(section), bases })
    }

    fn in_debug_frame(&self, address: u64) -> Option<Fde<'_>> {
        let mut section = DebugFrame::new(self.image.debug_frame()?.bytes, LittleEndian);
        section.set_address_size(self.image.word_size() as u8);
        let bases = BaseAddresses::default();
        let index = self.debug_frame_index.get_or_init(|| self.index(&section, &bases));
        let entry = self.covering(&section, &bases, index.search(address)?, address)?;
        Some(Fde { entry, section: FrameSection::Debug(section), bases })
    }

    /// The FDE at `offset`, if it covers `address`.
    fn covering<'a, S: UnwindSection<Bytes<'a>>>(
        &self,
        section: &S,
        bases: &BaseAddresses,
        offset: usize,
        address: u64,
    ) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
        let entry =
            self.undamaged(section.fde_from_offset(bases, offset.into(), S::cie_from_offset))?;
        entry.contains(address).then_some(entry)
    }

    fn index<'a, S: UnwindSection<Bytes<'a>>>(&self, section: &S, bases: &BaseAddresses) -> Index {
        let mut starts = Vec::new();
        let mut entries = section.entries(bases);
        while let Some(entry) = self.undamaged(entries.next()).flatten() {
            // Linkers leave the FDEs of discarded functions in .debug_frame, at address 0.
            if let CieOrFde::Fde(partial) = entry
                && let Some(fde) = self.undamaged(partial.parse(S::cie_from_offset))
                && fde.initial_address() != 0
                && fde.len() != 0
            {
                starts.push((fde.initial_address(), fde.offset()));
            }
        }
        starts.sort_unstable();
        Index(starts)
    }

    /// Logs the first error in the binary's CFI.
    pub(crate) fn undamaged<T>(&self, result: gimli::Result<T>) -> Option<T> {
        let log = |error: &_| log::debug!("{}: damaged CFI is ignored: {error}", self.image.name());
        result.inspect_err(|error| self.damage_logged.call_once(|| log(error))).ok()
    }
}

/// The start address and offset of each FDE in a section that has no search table, sorted.
struct Index(Vec<(u64, usize)>);

impl Index {
    fn search(&self, address: u64) -> Option<usize> {
        Some(self.0[..self.0.partition_point(|&(start, _)| start <= address)].last()?.1)
    }
}
