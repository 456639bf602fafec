//! The few commands of bpf(2) that copying deep stacks takes.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;

use super::PAGE;

const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const MAP_DELETE_ELEM: u32 = 3;
const PROG_LOAD: u32 = 5;
const BTF_LOAD: u32 = 18;

const MAP_TYPE_HASH: u32 = 1;
const MAP_TYPE_RINGBUF: u32 = 27;
const PROG_TYPE_PERF_EVENT: u32 = 7;

/// `attr` is the start of a `union bpf_attr`, as words.
///
/// # Safety
/// The addresses in `attr` must be valid for what `command` does with them.
unsafe fn bpf(command: u32, attr: &[u64]) -> libc::c_long {
    // SAFETY: the kernel reads only the given size of `attr`, and the caller vouches for the rest.
    unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_ptr(), size_of_val(attr)) }
}

/// Two 32-bit fields in one word.
fn pair(first: u32, second: usize) -> u64 {
    u64::from(first) | (second as u64) << 32
}

fn create_map(kind: u32, key_size: usize, value_size: u32, entries: usize) -> nix::Result<OwnedFd> {
    // SAFETY: there are no addresses, and the result is a new descriptor.
    unsafe {
        super::new_descriptor(bpf(MAP_CREATE, &[pair(kind, key_size), pair(value_size, entries)]))
    }
}

/// Loads a program for perf events. `functions` holds the first instruction of each of its
/// functions and the id of its type in `types`, which is in the BPF Type Format.
pub fn load_program(code: &[u64], types: &[u8], functions: &[[u32; 2]]) -> nix::Result<OwnedFd> {
    // Reading user memory is open only to programs whose licence goes with the GPL.
    let licence = c"Dual MIT/GPL";
    let attr = [types.as_ptr() as u64, 0, types.len() as u64];
    // SAFETY: the kernel reads `types` for its length, and the result is a new descriptor.
    let types = unsafe { super::new_descriptor(bpf(BTF_LOAD, &attr)) }?;
    let mut attr = [0; 12];
    attr[0] = pair(PROG_TYPE_PERF_EVENT, code.len());
    attr[1] = code.as_ptr() as u64;
    attr[2] = licence.as_ptr() as u64;
    attr[6] = u64::from_le_bytes(*b"rprof\0\0\0");
    attr[9] = pair(types.as_raw_fd() as u32, size_of::<[u32; 2]>());
    attr[10] = functions.as_ptr() as u64;
    attr[11] = functions.len() as u64;
    // SAFETY: the kernel reads the three buffers for their lengths; the result is a new descriptor.
    unsafe { super::new_descriptor(bpf(PROG_LOAD, &attr)) }
}

/// A table from a 32-bit key to `WORDS` words, for a program to read.
pub struct Table<const WORDS: usize>(OwnedFd);

impl<const WORDS: usize> Table<WORDS> {
    pub fn new(entries: usize) -> nix::Result<Self> {
        create_map(MAP_TYPE_HASH, size_of::<u32>(), 8 * WORDS as u32, entries).map(Self)
    }

    pub fn insert(&self, key: u32, value: &[u64; WORDS]) -> nix::Result<()> {
        let attr = [self.0.as_raw_fd() as u64, &raw const key as u64, value.as_ptr() as u64];
        // SAFETY: the key and the value have the sizes that the table was made with.
        Errno::result(unsafe { bpf(MAP_UPDATE_ELEM, &attr) }).map(drop)
    }

    pub fn remove(&self, key: u32) {
        // SAFETY: the key has the size that the table was made with.
        unsafe { bpf(MAP_DELETE_ELEM, &[self.0.as_raw_fd() as u64, &raw const key as u64]) };
    }
}

impl<const WORDS: usize> AsFd for Table<WORDS> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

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
