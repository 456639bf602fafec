//! What the unwinder needs to know of a binary.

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

/// A binary in memory. All addresses are link-time addresses.
pub trait Image: Send + Sync {
    fn word_size(&self) -> WordSize;

    /// The address of its first instruction, if it can be run.
    fn entry_point(&self) -> Option<u64>;

    fn eh_frame(&self) -> Option<Section<'_>>;

    fn eh_frame_hdr(&self) -> Option<Section<'_>>;

    /// Asked for only when `.eh_frame` lacks an address, since it may need decompressing.
    fn debug_frame(&self) -> Option<Section<'_>>;

    /// Any section, by its name. Go keeps the sizes of its frames in sections of its own.
    fn named_section(&self, _name: &str) -> Option<Section<'_>> {
        None
    }

    /// The executable segment that holds `address`.
    fn code_around(&self, address: u64) -> Option<Section<'_>>;
}
