//! Takes little-endian fields off the front of some bytes.

use std::ffi::CStr;

use crate::Task;

/// What is left to read of a record.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn words(&mut self, count: usize) -> Option<&'a [[u8; 8]]> {
        Some(self.bytes(count.checked_mul(8)?)?.as_chunks().0)
    }

    pub fn skip(&mut self, words: usize) -> Option<&mut Self> {
        self.words(words)?;
        Some(self)
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.bytes(4)?.try_into().ok()?))
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.words(1)?[0]))
    }

    pub fn task(&mut self) -> Option<Task> {
        Some(Task { pid: self.u32()?, tid: self.u32()? })
    }

    pub fn text(&self) -> Option<&'a CStr> {
        CStr::from_bytes_until_nul(self.0).ok()
    }
}
