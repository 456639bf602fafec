//! Memory that threads can take without a lock. Those of malloc and of `mmap` can be held by a
//! thread that has been preempted for a second.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

const BLOCK: u64 = 1 << 32;

/// Blocks are cut from its front, and it begins again when the last has been dropped.
pub struct Arena {
    map: MmapRaw,
    /// The bytes that have been cut off, plus [`BLOCK`] for each block that is alive.
    state: AtomicU64,
}

pub struct Block {
    arena: Arc<Arena>,
    start: usize,
    length: usize,
}

impl Arena {
    /// Only the pages that get used take memory.
    pub fn new(size: u32) -> io::Result<Arc<Arena>> {
        let map = MmapOptions::new().len(size as usize).no_reserve_swap().map_anon()?.into();
        Ok(Arc::new(Arena { map, state: AtomicU64::new(0) }))
    }

    pub fn used(&self) -> usize {
        (self.state.load(Ordering::Relaxed) % BLOCK) as usize
    }

    pub fn take(self: &Arc<Self>, length: usize) -> Option<Block> {
        let fits = |state| length <= self.map.len() - (state % BLOCK) as usize;
        let add = |state| fits(state).then(|| state + BLOCK + length as u64);
        let state = self.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, add).ok()?;
        Some(Block { arena: self.clone(), start: (state % BLOCK) as usize, length })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let remove = |state| Some(if state < 2 * BLOCK { 0 } else { state - BLOCK });
        self.arena.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, remove).ok();
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is within the mapping, and no other living block overlaps it.
        unsafe { std::slice::from_raw_parts(self.arena.map.as_ptr().add(self.start), self.length) }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        let start = self.arena.map.as_mut_ptr().wrapping_add(self.start);
        // SAFETY: the range is within the mapping, and no other living block overlaps it.
        unsafe { std::slice::from_raw_parts_mut(start, self.length) }
    }
}
