//! Walks the stacks of probe hits, and counts calls by thread, caller and callee.

use rprof_profile::{CallCount, Root, StackId, ThreadId, Unwinding};
use rustc_hash::FxHashMap;

use super::address_spaces::{Libraries, Regions};
use super::hooks::Callchain;
use super::interning::{Interner, LatestStack};
use super::stack::StackWalker;
use crate::UserState;

/// A count has the time of its first call. So that a window of time can tell its own calls, another
/// begins after this part of the recording so far, within these nanoseconds.
const COUNTS: u64 = 256;
const SHORTEST_COUNT: u64 = 1_000_000;
const LONGEST_COUNT: u64 = 20_000_000;

pub struct CallCounter {
    /// A hit has a copy of the stack, however the samples are unwound.
    walker: StackWalker,
    latest: LatestStack,
    /// Since the latest flush.
    counts: FxHashMap<(ThreadId, StackId), CallCount>,
    ended: Vec<CallCount>,
}

impl Default for CallCounter {
    fn default() -> Self {
        let (latest, counts, ended) = Default::default();
        Self { walker: StackWalker::new(Unwinding::Auto), latest, counts, ended }
    }
}

impl CallCounter {
    pub fn walk<'a>(
        &'a mut self,
        user: &UserState,
        regions: &'a Regions,
        libraries: &mut Libraries,
    ) -> Callchain<'a> {
        let root = self.walker.walk_copy(user, regions, libraries);
        Callchain { root, frames: &self.walker.frames, regions }
    }

    /// The callee and the caller of the latest walk.
    pub fn intern(
        &mut self,
        interner: &mut Interner,
        regions: &Regions,
        libraries: &mut Libraries,
    ) -> StackId {
        let frames = &self.walker.frames;
        // The hit before may have been in another process.
        self.latest.forget();
        interner.intern(
            Root::Unchecked,
            &frames[..frames.len().min(2)],
            &mut self.latest,
            regions,
            libraries,
        )
    }

    pub fn count(&mut self, time: u64, thread: ThreadId, stack: StackId) {
        let first = CallCount { time, count: 0, stack, thread, costs: None };
        let open = self.counts.entry((thread, stack)).or_insert(first);
        if time > open.time + (time / COUNTS).clamp(SHORTEST_COUNT, LONGEST_COUNT) {
            self.ended.push(std::mem::replace(open, first));
        }
        open.count += 1;
    }

    pub fn take(&mut self) -> Vec<CallCount> {
        let mut calls = std::mem::take(&mut self.ended);
        calls.extend(self.counts.drain().map(|(_, call)| call));
        calls.sort_unstable_by_key(|call| call.time);
        calls
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_of_time_has_its_own_calls() {
        let mut counter = CallCounter::default();
        (0..10_000).for_each(|call| counter.count(call * 100_000, 0.into(), 0.into()));
        let within =
            counter.take().into_iter().filter(|it| (200_000_000..700_000_000).contains(&it.time));
        assert!(within.map(|it| it.count).sum::<u64>().abs_diff(5000) < 50);
    }
}
