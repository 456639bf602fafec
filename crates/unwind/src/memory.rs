//! The target's memory as it was at the moment of a sample.

use std::cell::Cell;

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

    #[inline]
    fn word(&self, address: u64, word: WordSize) -> Option<u64> {
        let bytes = self.bytes.get(address.wrapping_sub(self.address) as usize..)?;
        match word {
            WordSize::Bits64 => Some(u64::from_le_bytes(*bytes.first_chunk()?)),
            WordSize::Bits32 => Some(u32::from_le_bytes(*bytes.first_chunk()?).into()),
        }
    }
}

pub(crate) struct Memory<'a> {
    pub word: WordSize,
    pub first: Piece<'a>,
    others: &'a [Piece<'a>],
    /// Which of the others was read last. There may be thousands, and a walk takes them in order.
    latest: Cell<usize>,
}

impl<'a> Memory<'a> {
    pub fn new(word: WordSize, pieces: &'a [Piece<'a>]) -> Self {
        let (&first, others) =
            pieces.split_first().unwrap_or((&Piece { address: 0, bytes: &[] }, &[]));
        Self { word, first, others, latest: Cell::new(0) }
    }

    #[inline]
    pub fn word(&self, address: u64) -> Result<u64, End> {
        let value = self.first.word(address, self.word).or_else(|| self.in_others(address));
        value.ok_or(End::Unreadable { address })
    }

    fn in_others(&self, address: u64) -> Option<u64> {
        let latest = self.latest.get();
        (latest..self.others.len()).chain((0..latest).rev()).find_map(|index| {
            let value = self.others[index].word(address, self.word)?;
            self.latest.set(index);
            Some(value)
        })
    }

    /// Where `value` is, from `address` to the end of what was copied.
    pub fn slots_with(&self, value: u64, address: u64) -> impl Iterator<Item = u64> {
        let slots = (address..u64::MAX).step_by(self.word as usize);
        let words = slots.map_while(|slot| Some((slot, self.word(slot).ok()?)));
        words.filter(move |&(_, word)| word == value).map(|(slot, _)| slot)
    }

    /// Has the processor fetch these all at once. Another core wrote them, and a walk would wait
    /// for each in turn.
    pub fn prefetch(&self, addresses: impl Iterator<Item = u64>) {
        let words = addresses.map_while(|address| self.word(address).ok());
        std::hint::black_box(words.fold(0, u64::wrapping_add));
    }
}
