//! BPF's ring buffer.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};

use super::create_map;
use crate::sys::PAGE;

const MAP_TYPE_RINGBUF: u32 = 27;

/// A queue of records from a program, which all CPUs share. Records are read in place, and stay
/// until they are released.
pub struct BpfRingBuf {
    map: OwnedFd,
    size: usize,
    /// The page that holds the reader's position.
    reader: MmapRaw,
    /// The page that holds the writers' position, the data, and the start of the data once more,
    /// so that no record wraps.
    data: MmapRaw,
    /// Positions only ever grow. The records from `released` to `taken` are complete.
    released: u64,
    taken: u64,
}

/// Where the bytes of a record are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    position: u64,
    length: usize,
}

impl BpfRingBuf {
    const HEADER: usize = 8;
    const BUSY: u32 = 1 << 31;
    const DISCARDED: u32 = 1 << 30;
    const LONGEST_RECORD: usize = 2 * PAGE;

    /// `size` is a power of two, and at least the longest record.
    pub fn new(size: usize) -> io::Result<BpfRingBuf> {
        let map = create_map(MAP_TYPE_RINGBUF, 0, 0, size)?;
        let reader = MmapOptions::new().len(PAGE).map_raw(&map)?;
        let length = PAGE + size + Self::LONGEST_RECORD;
        let data = MmapOptions::new().offset(PAGE as u64).len(length).map_raw_read_only(&map)?;
        Ok(BpfRingBuf { map, size, reader, data, released: 0, taken: 0 })
    }

    /// Gives `read` every new record that was begun before this call.
    pub fn take(&mut self, mut read: impl FnMut(Ticket, &[u8])) {
        // Only relaxed loads are defined on read-only memory, so fences give the order.
        let end = position_in(&self.data).load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        while self.taken < end {
            let position = self.taken;
            // SAFETY: an aligned header begins there, which the kernel accesses atomically.
            let header = unsafe { AtomicU32::from_ptr(self.at(position).cast()) };
            let header = header.load(Ordering::Relaxed);
            fence(Ordering::Acquire);
            if header & Self::BUSY != 0 {
                // Another CPU is filling it, with interrupts off.
                std::hint::spin_loop();
                continue;
            }
            let ticket = Ticket { position, length: (header & !Self::DISCARDED) as usize };
            self.taken += (Self::HEADER + ticket.length).next_multiple_of(8) as u64;
            if header & Self::DISCARDED == 0 {
                read(ticket, self.record(ticket));
            }
        }
    }

    pub fn record(&self, Ticket { position, length }: Ticket) -> &[u8] {
        let size = Self::HEADER + length;
        let is_held = self.released <= position && position + size as u64 <= self.taken;
        assert!(is_held && size <= Self::LONGEST_RECORD);
        // SAFETY: the record ends within the mapping. The kernel leaves it alone until it is
        // released, which takes `&mut self` and so ends this borrow.
        unsafe { std::slice::from_raw_parts(self.at(position).add(Self::HEADER), length) }
    }

    /// Gives back the room of the records that were taken, up to `kept`.
    pub fn release(&mut self, kept: Option<Ticket>) {
        self.released = kept.map_or(self.taken, |ticket| ticket.position).max(self.released);
        position_in(&self.reader).store(self.released, Ordering::Release);
    }

    fn at(&self, position: u64) -> *mut u8 {
        self.data.as_mut_ptr().wrapping_add(PAGE + position as usize % self.size)
    }
}

fn position_in(map: &MmapRaw) -> &AtomicU64 {
    // SAFETY: each mapping begins with an aligned word that the kernel accesses atomically. The
    // writers' position is read-only, and gets only relaxed loads.
    unsafe { AtomicU64::from_ptr(map.as_mut_ptr().cast()) }
}

impl AsFd for BpfRingBuf {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}
