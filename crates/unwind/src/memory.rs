//! The target's memory as it was at the moment of a sample.

use crate::WordSize;
use crate::walk::End;

/// A copy of some of a stack.
#[derive(Clone, Copy, Debug, Default)]
pub struct Piece<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl Piece<'_> {
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes.len() as u64)
    }

    fn read<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.bytes.get(address.wrapping_sub(self.address) as usize..)?.first_chunk().copied()
    }
}

pub(crate) struct Memory<'a> {
    pub word: WordSize,
    pub pieces: &'a [Piece<'a>],
}

impl Memory<'_> {
    pub fn word(&self, address: u64) -> Result<u64, End> {
        let value = self.pieces.iter().find_map(|piece| match self.word {
            WordSize::Bits64 => piece.read(address).map(u64::from_le_bytes),
            WordSize::Bits32 => piece.read(address).map(|bytes| u32::from_le_bytes(bytes).into()),
        });
        value.ok_or(End::Unreadable { address })
    }
}
