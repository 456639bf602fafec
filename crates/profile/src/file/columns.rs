//! Records are stored field by field, because like values side by side compress far better.

use super::Malformed;

/// The values of one field, as LEB128 numbers.
#[derive(Default)]
pub struct Column {
    pub bytes: Vec<u8>,
}

impl Column {
    pub fn push(&mut self, value: u64) {
        leb128::write::unsigned(&mut self.bytes, value).expect("a Vec has room");
    }

    pub fn push_index(&mut self, index: usize) {
        self.push(index as u64);
    }

    /// Stores how far `value` is from `base`, in either direction.
    pub fn push_near(&mut self, value: u64, base: u64) {
        let distance = value.wrapping_sub(base) as i64;
        leb128::write::signed(&mut self.bytes, distance).expect("a Vec has room");
    }

    /// Stores `value` as its distance from the `previous` one, which it becomes.
    pub fn push_next(&mut self, value: u64, previous: &mut u64) {
        self.push_near(value, *previous);
        *previous = value;
    }

    /// Stores text, ended by a zero byte. No name or path can hold one.
    pub fn push_text(&mut self, text: &str) {
        self.bytes.extend(text.bytes().filter(|&byte| byte != 0));
        self.bytes.push(0);
    }
}

/// Reads back what a [`Column`] stored.
#[derive(Clone, Copy, Default)]
pub struct Cursor<'a>(pub &'a [u8]);

pub const SHORT: Malformed = Malformed("a column ends early");

impl<'a> Cursor<'a> {
    /// Splits a payload into its first `N` columns, each preceded by its length.
    pub fn split<const N: usize>(payload: &'a [u8]) -> Result<[Cursor<'a>; N], Malformed> {
        let mut rest = Cursor(payload);
        let mut columns = [Cursor::default(); N];
        for column in &mut columns {
            let length = rest.number()? as usize;
            (column.0, rest.0) = rest.0.split_at_checked(length).ok_or(SHORT)?;
        }
        Ok(columns)
    }

    pub fn has_more(&self) -> bool {
        !self.0.is_empty()
    }

    #[inline]
    pub fn number(&mut self) -> Result<u64, Malformed> {
        match self.only_byte() {
            Some(byte) => Ok(byte.into()),
            None => leb128::read::unsigned(&mut self.0).map_err(|_| SHORT),
        }
    }

    #[inline]
    pub fn near(&mut self, base: u64) -> Result<u64, Malformed> {
        let distance = match self.only_byte() {
            Some(byte) => ((byte << 1) as i8 >> 1).into(),
            None => leb128::read::signed(&mut self.0).map_err(|_| SHORT)?,
        };
        Ok(base.wrapping_add_signed(distance))
    }

    /// Takes the next number if it has one byte, as most have.
    #[inline]
    fn only_byte(&mut self) -> Option<u8> {
        let (&byte, rest) = self.0.split_first().filter(|(byte, _)| **byte < 0x80)?;
        self.0 = rest;
        Some(byte)
    }

    pub fn next(&mut self, previous: &mut u64) -> Result<u64, Malformed> {
        *previous = self.near(*previous)?;
        Ok(*previous)
    }

    pub fn text(&mut self) -> Result<String, Malformed> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.0).map_err(|_| SHORT)?;
        self.0 = &self.0[text.count_bytes() + 1..];
        Ok(text.to_string_lossy().into_owned())
    }
}

/// Narrows a number that was read to the type of its field.
pub fn narrow<T: TryFrom<u64>>(value: u64) -> Result<T, Malformed> {
    value.try_into().map_err(|_| Malformed("a number is too large"))
}
