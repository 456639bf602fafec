//! The reader's side of a BPF_MAP_TYPE_RINGBUF.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};

use super::attr::{BPF_MAP_TYPE_RINGBUF, MapCreate};
use super::map;
use crate::sys::PAGE;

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
pub struct RecordRef {
    position: u64,
    length: usize,
}

impl BpfRingBuf {
    const HEADER: usize = 8;
    /// BPF_RINGBUF_BUSY_BIT and BPF_RINGBUF_DISCARD_BIT.
    const BUSY: u32 = 1 << 31;
    const DISCARDED: u32 = 1 << 30;
    const LONGEST_RECORD: usize = 2 * PAGE;

    /// `size` is a power of two, and at least the longest record.
    pub fn new(size: usize) -> io::Result<BpfRingBuf> {
        let (map_type, max_entries) = (BPF_MAP_TYPE_RINGBUF, size as u32);
        Self::map(map::create(MapCreate { map_type, max_entries, ..MapCreate::default() })?, size)
    }

    fn map(map: OwnedFd, size: usize) -> io::Result<BpfRingBuf> {
        let reader = MmapOptions::new().len(PAGE).map_raw(&map)?;
        let length = PAGE + size + Self::LONGEST_RECORD;
        let data = MmapOptions::new().offset(PAGE as u64).len(length).map_raw_read_only(&map)?;
        Ok(BpfRingBuf { map, size, reader, data, released: 0, taken: 0 })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Gives `read` every new record that was begun before this call.
    pub fn take(&mut self, mut read: impl FnMut(RecordRef, &[u8])) {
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
            let reference = RecordRef { position, length: (header & !Self::DISCARDED) as usize };
            self.taken += (Self::HEADER + reference.length).next_multiple_of(8) as u64;
            if header & Self::DISCARDED == 0 {
                read(reference, self.record(reference));
            }
        }
    }

    pub fn record(&self, RecordRef { position, length }: RecordRef) -> &[u8] {
        let size = Self::HEADER + length;
        let is_held = self.released <= position && position + size as u64 <= self.taken;
        assert!(is_held && size <= Self::LONGEST_RECORD);
        // SAFETY: the record ends within the mapping. The kernel leaves it alone until it is
        // released, which takes `&mut self` and so ends this borrow.
        unsafe { std::slice::from_raw_parts(self.at(position).add(Self::HEADER), length) }
    }

    /// Gives back the room of the records that were taken, up to `kept`.
    pub fn release(&mut self, kept: Option<RecordRef>) {
        self.released = kept.map_or(self.taken, |reference| reference.position).max(self.released);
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

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::os::unix::fs::FileExt;

    use proptest::prelude::*;

    use super::*;

    const SIZE: u64 = 4 * PAGE as u64;

    /// A file stands in for the map. Returns false if the reader has left no room.
    fn produce(file: &std::fs::File, bytes: &[u8], flags: u32) -> bool {
        let [consumer, producer] = [0, PAGE as u64].map(|at| {
            let mut word = [0; 8];
            file.read_exact_at(&mut word, at).unwrap();
            u64::from_ne_bytes(word)
        });
        let header = u64::from(bytes.len() as u32 | flags).to_ne_bytes();
        let record = [&header, bytes].concat();
        let end = producer + record.len().next_multiple_of(8) as u64;
        if end - consumer > SIZE {
            return false;
        }
        // The kernel maps the data twice in a row, so the reader finds no record split.
        file.write_all_at(&record, 2 * PAGE as u64 + producer % SIZE).unwrap();
        file.write_all_at(&end.to_ne_bytes(), PAGE as u64).unwrap();
        true
    }

    proptest! {
        #[test]
        fn records_come_once_and_stay_until_they_are_released(
            steps in proptest::collection::vec((0..PAGE + 40, 0..6_u8), 0..100)
        ) {
            let file = tempfile::tempfile().unwrap();
            file.set_len(2 * PAGE as u64 + 2 * SIZE).unwrap();
            let mut ring = BpfRingBuf::map(file.try_clone().unwrap().into(), SIZE as usize).unwrap();
            let (mut unread, mut held) = (VecDeque::new(), VecDeque::new());
            for (fill, (length, action)) in (0..).zip(steps) {
                let bytes = vec![fill; length];
                let flags = if action == 0 { BpfRingBuf::DISCARDED } else { 0 };
                if !produce(&file, &bytes, flags) {
                    prop_assert!(ring.released < ring.taken || ring.taken < position_in(&ring.data).load(Ordering::Relaxed));
                } else if flags == 0 {
                    unread.push_back(bytes);
                }
                if action >= 3 {
                    ring.take(|record, bytes| {
                        assert_eq!(bytes, unread[0]);
                        held.push_back((record, unread.pop_front().unwrap()));
                    });
                    prop_assert!(unread.is_empty());
                    held.drain(..held.len().min(usize::from(action) - 3));
                    ring.release(held.front().map(|it| it.0));
                }
                prop_assert!(held.iter().all(|(record, bytes)| ring.record(*record) == bytes));
            }
        }
    }
}
