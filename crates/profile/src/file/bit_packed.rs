//! Numbers whose low bits are noise. Only their widths compress, so those get a column of their
//! own, and the bits below the highest are packed into another.

use super::Malformed;
use super::columns::{Column, Cursor, SHORT};

#[derive(Default)]
pub struct BitPacked {
    widths: Column,
    bits: Column,
    pending: Bits,
}

/// Bits on their way to or from bytes, the first lowest.
#[derive(Default)]
struct Bits {
    value: u128,
    count: u32,
}

impl Bits {
    fn put(&mut self, value: u64, count: u32) {
        self.value |= (u128::from(value) & ((1 << count) - 1)) << self.count;
        self.count += count;
    }

    fn take(&mut self, count: u32) -> u64 {
        let taken = self.value & ((1 << count) - 1);
        (self.value, self.count) = (self.value >> count, self.count.saturating_sub(count));
        taken as u64
    }
}

impl BitPacked {
    pub fn push(&mut self, value: u64) {
        let width = u64::BITS - value.leading_zeros();
        self.widths.push(width.into());
        self.pending.put(value, width.saturating_sub(1));
        self.spill(8);
    }

    /// Stores how far `value` is from `base`, with the direction in the lowest bit.
    pub fn push_near(&mut self, value: u64, base: u64) {
        let distance = value.wrapping_sub(base) as i64;
        self.push((distance << 1 ^ distance >> 63) as u64);
    }

    pub fn into_columns(mut self) -> [Column; 2] {
        self.spill(1);
        [self.widths, self.bits]
    }

    fn spill(&mut self, least: u32) {
        while self.pending.count >= least {
            self.bits.bytes.push(self.pending.take(8) as u8);
        }
    }
}

/// Reads back what a [`BitPacked`] stored.
pub struct BitPackedCursor<'a> {
    widths: Cursor<'a>,
    bytes: std::slice::Iter<'a, u8>,
    pending: Bits,
}

impl<'a> BitPackedCursor<'a> {
    pub fn new(widths: Cursor<'a>, bits: Cursor<'a>) -> Self {
        Self { widths, bytes: bits.0.iter(), pending: Bits::default() }
    }

    pub fn number(&mut self) -> Result<u64, Malformed> {
        let below = match self.widths.number()? {
            0 => return Ok(0),
            width @ 1..=64 => width as u32 - 1,
            _ => return Err(Malformed("a number is too large")),
        };
        while self.pending.count < below {
            self.pending.put((*self.bytes.next().ok_or(SHORT)?).into(), 8);
        }
        Ok(1 << below | self.pending.take(below))
    }

    pub fn near(&mut self, base: u64) -> Result<u64, Malformed> {
        let code = self.number()?;
        Ok(base.wrapping_add(code >> 1 ^ (code & 1).wrapping_neg()))
    }
}
