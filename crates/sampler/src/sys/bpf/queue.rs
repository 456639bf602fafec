//! BPF's ring buffer.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

use super::create_map;
use crate::sys::PAGE;

const MAP_TYPE_RINGBUF: u32 = 27;

/// A queue of records from a program, which all CPUs share.
pub struct Queue {
    map: OwnedFd,
    size: usize,
    /// The page that holds the reader's position.
    reader: MmapRaw,
    /// The page that holds the writers' position, and then the data twice over, so that no record
    /// wraps.
    data: MmapRaw,
}

impl Queue {
    const HEADER: usize = 8;
    const BUSY: u32 = 1 << 31;
    const DISCARDED: u32 = 1 << 30;

    /// `size` is a power of two, and at least a page.
    pub fn new(size: usize) -> io::Result<Queue> {
        let map = create_map(MAP_TYPE_RINGBUF, 0, 0, size)?;
        let reader = MmapOptions::new().len(PAGE).map_raw(&map)?;
        let data =
            MmapOptions::new().offset(PAGE as u64).len(PAGE + 2 * size).map_raw_read_only(&map)?;
        Ok(Queue { map, size, reader, data })
    }

    /// Gives `read` every record that was begun before this call.
    pub fn drain(&mut self, mut read: impl FnMut(&[u8])) {
        // SAFETY: each mapping begins with an aligned word that the kernel accesses atomically.
        // An atomic load of a word is a plain read on x86, so the second may be read-only.
        let [tail, head] = [&self.reader, &self.data]
            .map(|map| unsafe { AtomicU64::from_ptr(map.as_mut_ptr().cast()) });
        let (mut position, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        while position < end {
            // SAFETY: the offset is in the first copy of the data, where a header begins.
            let (record, header) = unsafe {
                let record = self.data.as_mut_ptr().add(PAGE + position as usize % self.size);
                (record, AtomicU32::from_ptr(record.cast()).load(Ordering::Acquire))
            };
            if header & Self::BUSY != 0 {
                // Another CPU is filling it, with interrupts off.
                std::hint::spin_loop();
                continue;
            }
            let length = (header & !Self::DISCARDED) as usize;
            if header & Self::DISCARDED == 0 {
                // SAFETY: a record is shorter than the queue, so it ends within the second copy,
                // and the kernel leaves it alone until the tail has passed it.
                read(unsafe { std::slice::from_raw_parts(record.add(Self::HEADER), length) });
            }
            position += (Self::HEADER + length).next_multiple_of(8) as u64;
            tail.store(position, Ordering::Release);
        }
    }
}

impl AsFd for Queue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}
