//! The ring buffer into which the kernel writes the records of one CPU.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::{Counter, PAGE};
use crate::decode::Raw;

pub struct Ring {
    owner: Counter,
    map: MmapRaw,
    /// Positions only ever grow. The kernel leaves the bytes from `tail` to `head` alone.
    tail: u64,
    head: u64,
    /// Holds the next record if it runs over the end of the ring.
    joined: Vec<u8>,
}

impl Ring {
    /// `size` is a power of two, and at least a page.
    pub fn map(owner: Counter, size: usize) -> io::Result<Ring> {
        let map = MmapOptions::new().len(PAGE + size).map_raw(owner.as_fd().as_raw_fd())?;
        Ok(Ring { owner, map, tail: 0, head: 0, joined: Vec::new() })
    }

    pub fn size(&self) -> usize {
        self.map.len() - PAGE
    }

    /// Takes note of what has been written so far, and returns how many bytes are unread.
    pub fn look(&mut self) -> usize {
        self.head = self.field(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        (self.head - self.tail) as usize
    }

    /// The oldest record of those that [`Ring::look`] found.
    pub fn peek(&mut self) -> Option<Raw<'_>> {
        let length = self.next_length()?;
        let before_end = length.min(self.size() - self.tail as usize % self.size());
        if before_end == length {
            return Some(Raw(self.unread(0, length)));
        }
        if self.joined.is_empty() {
            let rest = self.unread(before_end, length - before_end);
            self.joined = [self.unread(0, before_end), rest].concat();
        }
        Some(Raw(&self.joined))
    }

    /// Gives the oldest record's room back to the kernel.
    pub fn pop(&mut self) {
        let length = self.next_length().unwrap_or(0) as u64;
        self.tail += length;
        self.prefetch(self.tail + length);
        self.joined.clear();
        self.field(offset_of!(perf_event_mmap_page, data_tail)).store(self.tail, Ordering::Release);
    }

    /// Samples are equally long, and 64 KiB apart. This has the processor fetch the end of the next
    /// and the start of the one after, which meet at `position`, while the next is unwound.
    fn prefetch(&self, position: u64) {
        const LINE: usize = 64;
        for position in (position.saturating_sub(LINE as u64)..self.head).step_by(LINE).take(12) {
            let byte =
                self.map.as_ptr().wrapping_add(PAGE + (position as usize & (self.size() - 1)));
            // SAFETY: a prefetch is only a hint, and every x86-64 processor has SSE.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(byte.cast()) };
        }
    }

    fn next_length(&self) -> Option<usize> {
        // Records are aligned to the size of a header, so a header never wraps.
        let header = (self.tail < self.head).then(|| self.unread(0, Raw::HEADER))?;
        Some(Raw::length(*header.first_chunk()?))
    }

    /// Bytes that lie in one piece, `skip` past the tail.
    fn unread(&self, skip: usize, length: usize) -> &[u8] {
        let offset = (self.tail as usize + skip) % self.size();
        assert!(offset + length <= self.size() && self.tail + (skip + length) as u64 <= self.head);
        // SAFETY: the range is inside the mapping and between tail and head, where the kernel
        // does not write. The tail moves only through `&mut self`, which ends this borrow.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().add(PAGE + offset), length) }
    }

    fn field(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: both fields are aligned words of the first page, which lives as long as `self`
        // and which the kernel accesses atomically.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}
