//! Memory that threads can take and pass on without a lock. Those of malloc and of `mmap` can be held by a
//! thread that has been preempted for a second.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

const BLOCK: u64 = 1 << 32;

/// Each block is preceded by room for the link of a [`BlockList`].
const LINK: usize = 8;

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
    /// A list has it now.
    is_listed: bool,
}

/// Passes blocks between threads, in no particular order.
pub struct BlockList {
    pub arena: Arc<Arena>,
    /// The start and length of the latest block, whose link has those of the one before. 0 ends it.
    latest: AtomicU64,
}

impl Arena {
    /// Only the pages that get used take memory.
    pub fn new(size: u32) -> io::Result<Arc<Arena>> {
        let map = MmapOptions::new().len(size as usize).no_reserve_swap().map_anon()?.into();
        let arena = Arc::new(Arena { map, state: AtomicU64::new(0) });
        // The first write to a mapping takes the lock on all of them.
        arena.take(1).into_iter().for_each(|mut block| block.fill(0));
        Ok(arena)
    }

    pub fn used(&self) -> usize {
        (self.state.load(Ordering::Relaxed) % BLOCK) as usize
    }

    pub fn take(self: &Arc<Self>, length: usize) -> Option<Block> {
        let size = length.checked_add(LINK)?;
        let fits = |state| size <= self.map.len() - (state % BLOCK) as usize;
        let add = |state| fits(state).then(|| state + BLOCK + size as u64);
        let state = self.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, add).ok()?;
        Some(Block {
            arena: self.clone(),
            start: (state % BLOCK) as usize + LINK,
            length,
            is_listed: false,
        })
    }
}

impl Block {
    fn link(&mut self) -> &mut [u8; LINK] {
        // SAFETY: these bytes were cut off with the block, and belong to no other.
        unsafe { &mut *self.arena.map.as_mut_ptr().add(self.start - LINK).cast() }
    }
}

impl BlockList {
    pub fn new(arena: Arc<Arena>) -> Self {
        Self { arena, latest: AtomicU64::new(0) }
    }

    pub fn push(&self, mut block: Block) {
        assert!(Arc::ptr_eq(&self.arena, &block.arena));
        block.is_listed = true;
        let link = |earlier: u64| {
            *block.link() = earlier.to_ne_bytes();
            Some(block.start as u64 * BLOCK + block.length as u64)
        };
        self.latest.fetch_update(Ordering::Release, Ordering::Relaxed, link).ok();
    }

    pub fn take_all(&self) -> Vec<Block> {
        let (mut blocks, mut next) = (Vec::new(), self.latest.load(Ordering::Relaxed));
        if next != 0 {
            next = self.latest.swap(0, Ordering::Acquire);
        }
        while next != 0 {
            let (start, length) = ((next / BLOCK) as usize, (next % BLOCK) as usize);
            let mut block = Block { arena: self.arena.clone(), start, length, is_listed: false };
            next = u64::from_ne_bytes(*block.link());
            blocks.push(block);
        }
        blocks
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let remove = |state| Some(if state < 2 * BLOCK { 0 } else { state - BLOCK });
        if !self.is_listed {
            self.arena.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, remove).ok();
        }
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
