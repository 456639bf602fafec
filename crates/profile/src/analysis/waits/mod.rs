//! Where threads wait, and for what.

mod kinds;
mod only_waits;
mod table;

use std::cell::Cell;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::table::{Culprit, Place, WaitRow, WaitTable};
use super::{Code, Site};
use crate::{IndexVec, Profile, Root, Sample, StackId, ThreadId, WaitKind};

/// Finds the wait that a sample is a part of, and what sort it is.
pub(super) struct WaitIndex<'a> {
    code: &'a Code<'a>,
    threads: &'a WaitsOfThreads,
    /// Where each thread's latest lookup ended. Samples mostly come in order of time.
    cursors: IndexVec<ThreadId, Cell<usize>>,
    /// The kind that a stack makes of a recorded one, and whether it is all library code.
    known: FxHashMap<(StackId, WaitKind), (WaitKind, bool)>,
}

/// It takes a pass over the samples, so the [`Code`] keeps it.
#[derive(Debug)]
pub(super) struct WaitsOfThreads {
    /// In the profile's waits, by their ends.
    positions: IndexVec<ThreadId, Vec<u32>>,
    only_waits: FxHashSet<(ThreadId, StackId)>,
}

impl WaitsOfThreads {
    fn find(code: &Code) -> Self {
        let profile = code.profile();
        let mut positions = IndexVec::from_vec(vec![Vec::new(); profile.threads.len()]);
        profile.waits.iter().zip(0..).for_each(|(wait, at)| positions[wait.thread].push(at));
        for waits in &mut positions {
            waits.sort_by_key(|&at| profile.waits[at as usize].end);
        }
        Self { positions, only_waits: only_waits::find(code) }
    }
}

impl<'a> WaitIndex<'a> {
    pub fn new(code: &'a Code<'a>) -> Self {
        let threads = code.waits.get_or_init(|| WaitsOfThreads::find(code));
        let cursors = IndexVec::from_vec(vec![Cell::new(0); threads.positions.len()]);
        Self { code, threads, cursors, known: FxHashMap::default() }
    }

    /// The positions of each thread's waits, in order of time.
    pub fn by_thread(&self) -> impl Iterator<Item = &[u32]> {
        self.threads.positions.iter().map(Vec::as_slice)
    }

    /// The position of a sample's wait. One that outlasted a recorder which was killed has none.
    pub fn wait_of(&self, sample: &Sample) -> Option<usize> {
        let (waits, own) = (&self.code.profile().waits, &self.threads.positions[sample.thread]);
        let is_before = |&at: &u32| waits[at as usize].end < sample.time;
        let is_first_after = |&next: &usize| {
            own.get(next).is_some_and(|at| !is_before(at))
                && own[..next].last().is_none_or(is_before)
        };
        let cursor = &self.cursors[sample.thread];
        let near = (cursor.get()..).take(2).find(is_first_after);
        cursor.set(near.unwrap_or_else(|| own.partition_point(is_before)));
        let at = *own.get(cursor.get())? as usize;
        (waits[at].start <= sample.time).then_some(at)
    }

    pub fn kind(&mut self, sample: &Sample) -> WaitKind {
        self.describe(sample).0
    }

    /// Whether a runtime's own code waits for tasks, as an idle worker of tokio or rayon does.
    pub fn is_in_scheduler(&mut self, sample: &Sample) -> bool {
        matches!(self.describe(sample), (WaitKind::Condition | WaitKind::Poll, true))
    }

    /// Whether the thread does nothing but wait here for something to do.
    pub fn is_idle_throughout(&mut self, sample: &Sample) -> bool {
        self.threads.only_waits.contains(&(sample.thread, sample.stack))
            && matches!(self.kind(sample), WaitKind::Condition | WaitKind::Poll | WaitKind::Signal)
    }

    pub fn is_idle(&mut self, sample: &Sample) -> bool {
        self.is_in_scheduler(sample)
            || self.is_idle_throughout(sample) && !self.is_final_poll(sample)
    }

    /// A command that ends when the one poll of its main thread does was waiting for an answer.
    fn is_final_poll(&mut self, sample: &Sample) -> bool {
        let Profile { run, status, threads, .. } = self.code.profile();
        let is_main = run.pids.contains(&threads[sample.thread].tid);
        is_main && status.finished && !status.partial && self.kind(sample) == WaitKind::Poll
    }

    fn describe(&mut self, sample: &Sample) -> (WaitKind, bool) {
        let (code, profile) = (self.code, self.code.profile());
        let recorded = self.wait_of(sample).map_or(WaitKind::Unknown, |at| profile.waits[at].kind);
        *self.known.entry((sample.stack, recorded)).or_insert_with(|| {
            let is_whole = profile.stacks.root(sample.stack) == Root::Whole;
            let is_system = sites(code, sample.stack).all(|site| code.is_system(site.symbol));
            (kinds::refine(code, sample.stack, recorded), is_whole && is_system)
        })
    }
}

/// The functions of a stack, innermost first.
pub(super) fn sites<'c>(code: &'c Code, stack: StackId) -> impl Iterator<Item = &'c Site> {
    code.profile().stacks.frames(stack).flat_map(|frame| code.sites_at(frame).iter().rev())
}
