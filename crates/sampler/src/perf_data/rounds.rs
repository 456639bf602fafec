//! Puts the records of all CPUs in order of time, while holding only a few of them.
//!
//! perf empties one ring after the other, and marks each round. A record can be older than some
//! of the round before its own, but not than any of the round before that.

use std::ops::Range;

use crate::decode::Raw;

/// A round that grows past this is ended, so that a file without marks takes no more memory.
const LARGEST_ROUND: usize = 256 << 20;

#[derive(Default)]
pub struct Rounds {
    /// The bytes of two rounds, which take turns.
    arenas: [Vec<u8>; 2],
    current: usize,
    waiting: Vec<Entry>,
    /// The latest time in the rounds that are over.
    safe_until: u64,
}

struct Entry {
    time: u64,
    arena: usize,
    place: Range<usize>,
}

impl Rounds {
    /// Where the next record is to be appended.
    pub fn arena(&mut self) -> &mut Vec<u8> {
        &mut self.arenas[self.current]
    }

    pub fn add(&mut self, place: Range<usize>, time_of: impl FnOnce(Raw) -> u64) {
        let time = time_of(Raw(&self.arenas[self.current][place.clone()]));
        self.waiting.push(Entry { time, arena: self.current, place });
    }

    pub fn is_full(&self) -> bool {
        self.arenas[self.current].len() >= LARGEST_ROUND
    }

    /// Plays all of the previous round, and what is as old in this one.
    pub fn finish_round(&mut self, mut play: impl FnMut(Raw)) {
        // The sort is stable, and makes use of each ring's being in order.
        self.waiting.sort_by_key(|entry| entry.time);
        let due = self.waiting.partition_point(|entry| entry.time <= self.safe_until);
        self.safe_until = self.waiting.last().map_or(0, |last| last.time).max(self.safe_until);
        for Entry { arena, place, .. } in self.waiting.drain(..due) {
            play(Raw(&self.arenas[arena][place]));
        }
        self.current ^= 1;
        self.arena().clear();
    }

    pub fn finish(mut self, play: impl FnMut(Raw)) {
        self.safe_until = u64::MAX;
        self.finish_round(play);
    }
}
