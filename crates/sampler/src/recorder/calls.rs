//! Walks the stacks of probe hits, and counts calls by thread, caller and callee.

use rprof_profile::{CallCount, Root, StackId, ThreadId, Unwinding};
use rustc_hash::FxHashMap;

use super::address_spaces::{Libraries, Regions};
use super::hooks::Callchain;
use super::interning::{Interner, LatestStack};
use super::stack::StackWalker;
use crate::UserState;

pub struct CallCounter {
    /// A hit has a copy of the stack, however the samples are unwound.
    walker: StackWalker,
    latest: LatestStack,
    /// Since the latest flush.
    counts: FxHashMap<(ThreadId, StackId), CallCount>,
}

impl Default for CallCounter {
    fn default() -> Self {
        let (latest, counts) = Default::default();
        Self { walker: StackWalker::new(Unwinding::Auto), latest, counts }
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
        self.counts.entry((thread, stack)).or_insert(first).count += 1;
    }

    pub fn take(&mut self) -> Vec<CallCount> {
        let mut calls = Vec::from_iter(self.counts.drain().map(|(_, call)| call));
        calls.sort_unstable_by_key(|call| call.time);
        calls
    }
}
