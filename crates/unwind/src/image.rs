//! What the unwinder needs to know of a binary.

use std::borrow::Cow;
use std::ops::Range;

/// The width of addresses and stack slots: x86-64 or i386.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WordSize {
    Bits32 = 4,
    Bits64 = 8,
}

impl WordSize {
    pub fn bytes(self) -> u64 {
        self as u64
    }

    pub(crate) fn truncate(self, value: u64) -> u64 {
        match self {
            WordSize::Bits32 => value & u64::from(u32::MAX),
            WordSize::Bits64 => value,
        }
    }
}

/// The uncompressed contents of a section, and its link-time address.
#[derive(Clone, Copy, Debug)]
pub struct Section<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl<'a> Section<'a> {
    /// The bytes at `addresses`, or as many of the first as it has.
    pub fn at(&self, addresses: Range<u64>) -> &'a [u8] {
        let offset = addresses.start.wrapping_sub(self.address) as usize;
        let rest = self.bytes.get(offset..).unwrap_or_default();
        &rest[..rest.len().min(addresses.end.saturating_sub(addresses.start) as usize)]
    }
}

/// A binary in memory. All addresses are link-time addresses.
pub trait Image: Send + Sync {
    fn word_size(&self) -> WordSize;

    /// For the debug log.
    fn name(&self) -> String {
        "a binary".into()
    }

    /// The address of its first instruction, if it can be run.
    fn entry_point(&self) -> Option<u64>;

    fn eh_frame(&self) -> Option<Section<'_>> {
        self.named_section(".eh_frame")
    }

    fn eh_frame_hdr(&self) -> Option<Section<'_>> {
        self.named_section(".eh_frame_hdr")
    }

    /// Asked for only when `.eh_frame` lacks an address, since it may need decompressing.
    fn debug_frame(&self) -> Option<Section<'_>> {
        self.named_section(".debug_frame")
    }

    /// Any section, by its name. Go keeps the sizes of its frames in sections of its own.
    fn named_section(&self, _name: &str) -> Option<Section<'_>> {
        None
    }

    /// The executable segment that holds `address`.
    fn code_around(&self, address: u64) -> Option<Section<'_>>;

    /// The code at `addresses`, as far as the segment of the first goes. For a few bytes of a large
    /// file, a copy is cheaper than page faults.
    fn code(&self, addresses: Range<u64>) -> Cow<'_, [u8]> {
        self.code_around(addresses.start).map_or(&[][..], |segment| segment.at(addresses)).into()
    }
}
