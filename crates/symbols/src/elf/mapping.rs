//! Mapped memory: files that may be truncated under us, and buffers that are filled on demand.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::{Advice, Mmap, MmapOptions, MmapRaw, UncheckedAdvice};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rprof_address::PAGE;

/// Files of this size and more keep a descriptor, for [`FileMapping::peek`].
const LARGE_FILE: usize = 4 << 20;

/// A file in memory. See [`install_sigbus_handler`] for what happens if the file shrinks.
pub(super) struct FileMapping {
    map: Mmap,
    large: Option<LargeFile>,
}

struct LargeFile {
    file: File,
    /// The offset of the mapping.
    start: u64,
    /// How often each block was read, up to [`Self::HOT`].
    reads: Box<[AtomicU8]>,
    hot_blocks: AtomicUsize,
}

impl LargeFile {
    /// What the kernel maps at a fault: `fault_around_bytes`.
    const BLOCK: usize = 64 << 10;
    /// By this many reads, they have cost as much as a fault.
    const HOT: u8 = 12;
    /// Bounds the memory that the file takes.
    const MOST_HOT_BLOCKS: usize = 48;

    fn new(file: File, start: u64, length: usize) -> Self {
        let reads = (0..length.div_ceil(Self::BLOCK)).map(|_| AtomicU8::new(0)).collect();
        Self { file, start, reads, hot_blocks: AtomicUsize::new(0) }
    }

    /// Counts a read at `offset`, and says whether its block is worth mapping.
    fn is_hot(&self, offset: usize) -> bool {
        let reads = &self.reads[offset / Self::BLOCK];
        let has_room = self.hot_blocks.load(Relaxed) < Self::MOST_HOT_BLOCKS;
        let count = |reads| (has_room && reads < Self::HOT).then(|| reads + 1);
        let before = reads.fetch_update(Relaxed, Relaxed, count);
        if before == Ok(Self::HOT - 1) {
            self.hot_blocks.fetch_add(1, Relaxed);
        }
        before == Err(Self::HOT)
    }
}

struct Guarded {
    end: usize,
    truncated: bool,
}

/// Every live [`FileMapping`], by its start. No mapping is read while this is locked, and only
/// such a read raises the SIGBUS that locks it, so the handler cannot deadlock.
fn guarded() -> MutexGuard<'static, BTreeMap<usize, Guarded>> {
    static GUARDED: Mutex<BTreeMap<usize, Guarded>> = Mutex::new(BTreeMap::new());
    GUARDED.lock().unwrap_or_else(PoisonError::into_inner)
}

impl FileMapping {
    /// From `offset` to the end.
    pub fn new(file: &File, offset: u64) -> io::Result<Self> {
        // SAFETY: another process can change the bytes, which no mapping can prevent: they are read
        // as untrusted input with every access bounds-checked, and `Binary::is_intact` discards
        // what was made of them. A read past a truncated end raises SIGBUS, and touches nothing.
        let map = unsafe { MmapOptions::new().offset(offset).map(file) }?;
        let range = map.as_ptr_range();
        guarded().insert(range.start.addr(), Guarded { end: range.end.addr(), truncated: false });
        // Without a spare descriptor, everything is read through the mapping.
        let large = (map.len() >= LARGE_FILE).then(|| file.try_clone().ok()).flatten();
        let large = large.map(|file| LargeFile::new(file, offset, map.len()));
        Ok(Self { map, large })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// `part` of [`Self::bytes`], by `pread` if the file is large. A page fault costs ten times as
    /// much and maps 64 KiB or more, so that scattered reads would make most of the file resident.
    /// Only the blocks that are read most come from the mapping.
    pub fn peek<'a>(&self, part: &'a [u8]) -> Cow<'a, [u8]> {
        if let Some((large, offset)) = self.large.as_ref().zip(self.offset_of(part))
            && !large.is_hot(offset)
        {
            let mut copy = vec![0; part.len()];
            if large.file.read_exact_at(&mut copy, large.start + offset as u64).is_ok() {
                return copy.into();
            }
        }
        part.into()
    }

    /// Unmaps the pages of a `part` of [`Self::bytes`] until they are next read.
    pub fn release(&self, part: &[u8]) {
        if let Some(offset) = self.offset_of(part) {
            let advice = UncheckedAdvice::DontNeed;
            // SAFETY: the range is within the mapping, which is never written to, so its pages come
            // back as they were.
            let _ = unsafe { self.map.unchecked_advise_range(advice, offset, part.len()) };
        }
    }

    /// `None` for other memory, such as that of an expanded section.
    fn offset_of(&self, part: &[u8]) -> Option<usize> {
        let offset = part.as_ptr().addr().wrapping_sub(self.map.as_ptr().addr());
        (offset < self.map.len()).then_some(offset)
    }

    /// Whether some read has been given zeros for bytes that the file no longer has.
    pub fn was_truncated(&self) -> bool {
        guarded().get(&self.map.as_ptr().addr()).is_some_and(|mapping| mapping.truncated)
    }
}

impl Drop for FileMapping {
    fn drop(&mut self) {
        guarded().remove(&self.map.as_ptr().addr());
    }
}

/// Makes the lost part of a binary that is truncated while it is mapped, as by `cp` over it, read as
/// zeros. Otherwise such a read raises SIGBUS, as it does in the programs that run that binary.
///
/// This replaces the process's SIGBUS handler, so it is for `main` to call. Any other SIGBUS then
/// ends the process.
pub fn install_sigbus_handler() {
    set_bus_error_handler(SigHandler::SigAction(on_bus_error));
}

fn set_bus_error_handler(handler: SigHandler) {
    let action = SigAction::new(handler, SaFlags::SA_ONSTACK, SigSet::empty());
    // SAFETY: the handler is the default one or `on_bus_error`, which allocates nothing and takes
    // only a lock that the interrupted code cannot hold.
    let _ = unsafe { sigaction(Signal::SIGBUS, &action) };
}

extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, and every field of its union is plain data.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr().addr()) };
    if code != libc::BUS_ADRERR || !replace_with_zeros(address) {
        set_bus_error_handler(SigHandler::SigDfl);
        let _ = nix::sys::signal::raise(Signal::SIGBUS);
    }
}

/// Puts zeros in place of a guarded mapping, from the page of `address` to its end.
fn replace_with_zeros(address: usize) -> bool {
    let mut guarded = guarded();
    let below = guarded.range_mut(..=address).next_back();
    let Some((_, mapping)) = below.filter(|(_, mapping)| address < mapping.end) else {
        return false;
    };
    mapping.truncated = true;
    let page = address & !(PAGE as usize - 1);
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the range lies within a live read-only mapping of ours, and stays readable.
    let zeros = unsafe { libc::mmap(page as _, mapping.end - page, libc::PROT_READ, flags, -1, 0) };
    zeros != libc::MAP_FAILED
}

/// How much memory is committed before the source has shown that it can fill it.
const MAX_FILL: usize = 1 << 20;

/// A buffer that `F` fills from the front while earlier parts are borrowed. Only the part that is
/// filled takes memory.
pub(super) struct GrowingBuffer<F> {
    map: MmapRaw,
    /// How many bytes are final, and their source until it runs dry.
    state: Mutex<(usize, Option<F>)>,
}

impl<F> GrowingBuffer<F> {
    pub fn new(capacity: usize, source: F) -> io::Result<Self> {
        let map = MmapOptions::new().len(capacity).no_reserve_swap().map_anon()?.into();
        Ok(Self { map, state: Mutex::new((0, Some(source))) })
    }

    /// At least the first `wanted` bytes, if there are so many. `fill` writes to the front of the
    /// space that it is given, and returns how much it wrote, or `None` if there is no more.
    pub fn prefix(
        &self,
        wanted: usize,
        mut fill: impl FnMut(&mut F, &mut [u8]) -> Option<usize>,
    ) -> &[u8] {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let (filled, source) = &mut *state;
        let wanted = wanted.min(self.map.len());
        while *filled < wanted
            && let Some(live) = source
        {
            let size = (wanted - *filled).min(MAX_FILL);
            // One call is cheaper than a fault for each page. Linux before 5.14 refuses it.
            let _ = self.map.advise_range(Advice::PopulateWrite, *filled, size);
            // SAFETY: the range is within the mapping. Only bytes below `filled` are ever lent
            // out, and the lock keeps other writers away.
            let space =
                unsafe { std::slice::from_raw_parts_mut(self.map.as_mut_ptr().add(*filled), size) };
            match fill(live, space) {
                Some(written) => *filled += written.min(space.len()),
                None => *source = None,
            }
        }
        if *filled == self.map.len() {
            *source = None;
        }
        // SAFETY: the first `filled` bytes are within the mapping, and are never written again.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr(), *filled) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_so_many_blocks_of_a_large_file_come_to_be_mapped() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&Vec::from_iter((0..LARGE_FILE).map(|at| (at % 251) as u8))).unwrap();
        let mapping = FileMapping::new(&file, 0).unwrap();
        let is_mapped = |block: &[u8]| {
            let read = mapping.peek(&block[7..99]);
            assert_eq!(*read, block[7..99]);
            matches!(read, Cow::Borrowed(_))
        };
        for (index, block) in mapping.bytes().chunks(LargeFile::BLOCK).enumerate() {
            assert!((0..LargeFile::HOT).all(|_| !is_mapped(block)));
            assert_eq!(is_mapped(block), index < LargeFile::MOST_HOT_BLOCKS);
        }
    }
}
