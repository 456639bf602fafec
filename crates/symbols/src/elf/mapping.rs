//! Mapped memory: files that may be truncated under us, and buffers that are filled on demand.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::{Advice, Mmap, MmapOptions, MmapRaw, UncheckedAdvice};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use rprof_address::PAGE;

/// Files of this size and more keep a descriptor, for [`FileMapping::peek`].
const LARGE_FILE: usize = 4 << 20;

/// A file in memory. See [`install_sigbus_handler`] for what happens if the file shrinks.
pub(super) struct FileMapping {
    map: Mmap,
    /// A large file, and the offset in it of the mapping.
    large: Option<(File, u64)>,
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
        Ok(Self { map, large: large.map(|file| (file, offset)) })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// `part` of [`Self::bytes`], by `pread` if the file is large. A page fault costs ten times as
    /// much and maps 64 KiB or more, so that scattered reads would make most of the file resident.
    pub fn peek<'a>(&self, part: &'a [u8]) -> Cow<'a, [u8]> {
        let offset = part.as_ptr().addr().wrapping_sub(self.map.as_ptr().addr());
        if let Some((file, start)) = self.large.as_ref().filter(|_| offset < self.map.len()) {
            let mut copy = vec![0; part.len()];
            if file.read_exact_at(&mut copy, start + offset as u64).is_ok() {
                return copy.into();
            }
        }
        part.into()
    }

    /// Unmaps the pages of a range until they are next read.
    pub fn release(&self, offsets: &Range<u64>) {
        if let Some(range) = super::slice(&self.map, offsets) {
            let (advice, start) = (UncheckedAdvice::DontNeed, offsets.start as usize);
            // SAFETY: the mapping is never written to, so its pages come back as they were.
            let _ = unsafe { self.map.unchecked_advise_range(advice, start, range.len()) };
        }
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
