//! The ring buffer into which the kernel writes the records of one CPU.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::PAGE;

/// Positions only ever grow, and the kernel leaves the bytes from the tail to the head alone.
///
/// Several threads may read at once, without a lock, as under a seqlock: each copies what it wants,
/// and trusts the copy if [`Ring::still_holds`] its start afterwards.
pub struct Ring {
    owner: OwnedFd,
    map: MmapRaw,
    /// [`LENT`], or else how many threads are moving the tail.
    users: AtomicU32,
}

const LENT: u32 = u32::MAX;

impl Ring {
    /// `size` is a power of two, and at least a page.
    pub fn map(owner: impl Into<OwnedFd>, size: usize) -> io::Result<Ring> {
        let owner = owner.into();
        let map = MmapOptions::new().len(PAGE + size).map_raw(owner.as_raw_fd())?;
        Ok(Ring { owner, map, users: AtomicU32::new(0) })
    }

    pub fn size(&self) -> usize {
        self.map.len() - PAGE
    }

    pub fn head(&self) -> u64 {
        self.field(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire)
    }

    pub fn tail(&self) -> u64 {
        self.field(offset_of!(perf_event_mmap_page, data_tail)).load(Ordering::Acquire)
    }

    /// Gives the room before `position` back to the kernel, unless a record is lent.
    pub fn release(&self, position: u64) {
        let enter = |users| (users != LENT).then(|| users + 1);
        if self.users.fetch_update(Ordering::Acquire, Ordering::Relaxed, enter).is_ok() {
            let tail = self.field(offset_of!(perf_event_mmap_page, data_tail));
            tail.fetch_max(position, Ordering::AcqRel);
            self.users.fetch_sub(1, Ordering::Release);
        }
    }

    pub fn is_lent(&self) -> bool {
        self.users.load(Ordering::Relaxed) == LENT
    }

    /// Shows `read` some bytes where they lie, and releases nothing meanwhile. Returns false if they
    /// are gone, wrap around, or are being released.
    pub fn lend(&self, position: u64, length: usize, read: impl FnOnce(&[u8])) -> bool {
        let offset = self.offset(position);
        if self.users.compare_exchange(0, LENT, Ordering::Acquire, Ordering::Relaxed).is_err() {
            return false;
        }
        let is_there = self.tail() <= position && position + length as u64 <= self.head();
        let can_lend = is_there && offset + length <= self.size();
        if can_lend {
            // SAFETY: the range is inside the mapping and between tail and head, where the kernel
            // does not write. The tail cannot move until `read` has returned.
            read(unsafe {
                std::slice::from_raw_parts(self.map.as_ptr().add(PAGE + offset), length)
            });
        }
        self.users.store(0, Ordering::Release);
        can_lend
    }

    /// Whether nothing from `position` on was released while it was being copied.
    pub fn still_holds(&self, position: u64) -> bool {
        fence(Ordering::Acquire);
        self.tail() <= position
    }

    /// Fills `bytes`, as far as the ring is large, with what begins at `position`.
    pub fn copy(&self, position: u64, bytes: &mut [u8]) {
        let (offset, length) = (self.offset(position), bytes.len().min(self.size()));
        let before_end = length.min(self.size() - offset);
        let (data, target) = (self.map.as_ptr().wrapping_add(PAGE), bytes.as_mut_ptr());
        // SAFETY: both parts lie within the data pages and within `bytes`. No reference to the
        // pages is made, and if the kernel writes meanwhile, any value is valid for a byte.
        unsafe {
            data.add(offset).copy_to_nonoverlapping(target, before_end);
            data.copy_to_nonoverlapping(target.add(before_end), length - before_end);
        }
    }

    /// Has the processor fetch some cache lines from `position` on.
    pub fn prefetch(&self, position: u64, lines: usize) {
        for position in (position..).step_by(64).take(lines) {
            let byte = self.map.as_ptr().wrapping_add(PAGE + self.offset(position));
            // SAFETY: a prefetch is only a hint, and every x86-64 processor has SSE.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(byte.cast()) };
        }
    }

    fn offset(&self, position: u64) -> usize {
        position as usize & (self.size() - 1)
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
