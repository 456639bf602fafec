//! A running total of a recording, whose size follows its distinct stacks and not its duration.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::mem::take;

use rustc_hash::FxHashMap;

use super::{
    Action, Basis, BranchId, BranchStack, CallCount, EventId, LibraryKind, PartBoundary, Profile,
    Record, Sample, Samples, StackId, Stacks, ThreadId, Undefined,
};

/// How many samples in generated code keep their own times. A [`Reuse`](super::Reuse) comes about a
/// second after its samples, and this is two minutes of one busy thread.
const MAX_RECENT: usize = 1 << 17;

/// Builds a profile in which samples with the same thread, event and stack are folded into the
/// first of them. So are calls, and each branch of the branch stacks.
#[derive(Debug, Default)]
pub struct Aggregator {
    /// It has samples, calls and branch stacks only while it is shown.
    profile: Profile,
    /// The stacks and the number of frames that the records define, while those of the profile are
    /// rewritten.
    recorded: Option<(Stacks, usize)>,
    /// By stack, whether it has generated code.
    is_generated: Vec<bool>,
    samples: SampleTotals,
    open_calls: CallTotals,
    dumped_calls: CallTotals,
    open_branches: BranchTotals,
    dumped_branches: BranchTotals,
}

impl Aggregator {
    pub fn apply(&mut self, record: Record) -> Result<(), Undefined> {
        self.stop_showing();
        match record {
            Record::PartBoundary(boundary) => self.close(&boundary),
            // These cannot be folded, and only a file's reader has use for them.
            Record::Processes(_)
            | Record::TimedCalls(_)
            | Record::Activity(_)
            | Record::Waits(_) => {}
            record => self.add(record)?,
        }
        Ok(())
    }

    fn add(&mut self, record: Record) -> Result<(), Undefined> {
        self.profile.apply(record)?;
        let Profile { stacks, frames, libraries, .. } = &self.profile;
        for id in self.is_generated.len()..stacks.id_count() {
            self.is_generated.push(stacks.get(id.into()).is_some_and(|stack| {
                self.is_generated[stack.parent.index()]
                    || libraries[frames[stack.frame].library].kind == LibraryKind::Jit
            }));
        }
        for sample in &take(&mut self.profile.samples) {
            self.samples.add(sample, self.is_generated[sample.stack.index()], &self.profile);
        }
        self.open_calls.extend(take(&mut self.profile.calls));
        self.open_branches.extend(take(&mut self.profile.branch_stacks));
        Ok(())
    }

    /// It has only the rows that no [`PartBoundary`] has claimed yet. The ids of the
    /// records stay valid in it.
    pub fn profile(&mut self) -> &Profile {
        self.stop_showing();
        self.profile.samples = self.samples.unclaimed().collect();
        self.profile.calls = self.open_calls.0.values().copied().collect();
        self.profile.branch_stacks = self.open_branches.0.values().cloned().collect();
        if !self.profile.rewrites.is_empty() {
            let recorded = (self.profile.stacks.clone(), self.profile.frames.len());
            self.profile.rewrite_keeping_ids(&self.recorded.insert(recorded).0);
        }
        if !self.samples.recent.is_empty() {
            self.profile.samples = fold(&self.profile.samples);
        }
        &self.profile
    }

    /// A copy of its tables, with only these samples.
    pub fn with_samples(&mut self, samples: Vec<Sample>) -> Result<Profile, Undefined> {
        self.stop_showing();
        let mut profile = self.profile.clone();
        profile.apply(Record::Samples(samples))?;
        profile.rewrite_stacks();
        Ok(profile)
    }

    /// How many folded samples, calls and branches it holds.
    pub fn rows(&self) -> usize {
        let Aggregator {
            samples, open_calls, dumped_calls, open_branches, dumped_branches, ..
        } = self;
        samples.open.samples.len()
            + samples.dumped.samples.len()
            + open_calls.0.len()
            + dumped_calls.0.len()
            + open_branches.0.len()
            + dumped_branches.0.len()
    }

    /// All parts as one.
    pub fn into_profile(mut self) -> Profile {
        self.stop_showing();
        self.dumped_branches.extend(self.open_branches.0.into_values());
        self.profile.branch_stacks = self.dumped_branches.0.into_values().collect();
        let Aggregator { mut profile, samples, open_calls, dumped_calls: mut calls, .. } = self;
        // Folded samples no longer tell how many threads ran.
        profile.status.time_by_parallelism.clear();
        if samples.has_dropped {
            profile.status.forget_counts();
        }
        profile.samples = samples.unclaimed().chain(samples.dumped.iter()).collect();
        calls.extend(open_calls.0.into_values());
        profile.calls = calls.0.into_values().collect();
        profile.rewrite_stacks();
        profile.samples = fold(&profile.samples);
        profile
    }

    fn close(&mut self, boundary: &PartBoundary) {
        self.samples.close(boundary, &self.profile);
        let is_claimed = |thread: ThreadId| boundary.scope.holds(&self.profile.threads[thread]);
        let is_dump = boundary.action != Action::Zero;
        let calls = self.open_calls.0.extract_if(.., |_, call| is_claimed(call.thread));
        self.dumped_calls.extend(calls.map(|(_, call)| call).filter(|_| is_dump));
        let stacks = self.open_branches.0.extract_if(.., |_, stack| is_claimed(stack.thread));
        self.dumped_branches.extend(stacks.map(|(_, stack)| stack).filter(|_| is_dump));
    }

    /// Takes back what [`Self::profile`] did, since later records continue the ids of earlier ones.
    fn stop_showing(&mut self) {
        (self.profile.samples, self.profile.calls) = Default::default();
        self.profile.branch_stacks = Vec::new();
        if let Some((stacks, frames)) = self.recorded.take() {
            self.profile.stacks = stacks;
            self.profile.frames.truncate(frames);
            self.profile.frame_locations.truncate(frames);
        }
    }

    #[cfg(test)]
    pub(super) fn held(&self) -> usize {
        self.samples.unclaimed().count()
    }
}

/// One count for each thread and call site, with the time of the first.
#[derive(Debug, Default)]
struct CallTotals(BTreeMap<(ThreadId, StackId), CallCount>);

impl CallTotals {
    fn extend(&mut self, calls: impl IntoIterator<Item = CallCount>) {
        for call in calls {
            let total = self.0.entry((call.thread, call.stack));
            let total = total.or_insert(CallCount { count: 0, ..call });
            total.count = total.count.saturating_add(call.count);
        }
    }
}

/// A stack of one branch for each thread, event and branch, with the time of the first.
#[derive(Debug, Default)]
struct BranchTotals(BTreeMap<(ThreadId, EventId, Basis, BranchId), BranchStack>);

impl BranchTotals {
    fn extend(&mut self, stacks: impl IntoIterator<Item = BranchStack>) {
        for stack in stacks {
            for &branch in &stack.branches {
                let first =
                    || BranchStack { weight: 0, count: 0, branches: [branch].into(), ..stack };
                let total = self.0.entry((stack.thread, stack.event, stack.basis, branch));
                let total = total.or_insert_with(first);
                total.weight = total.weight.saturating_add(stack.weight);
                total.count = total.count.saturating_add(stack.count);
            }
        }
    }
}

/// The samples, by whether a dump has claimed them.
#[derive(Debug, Default)]
struct SampleTotals {
    open: Folded,
    /// Open too. Their addresses may yet turn out to have been reused.
    recent: VecDeque<Sample>,
    dumped: Folded,
    has_dropped: bool,
}

impl SampleTotals {
    fn add(&mut self, sample: Sample, is_generated: bool, profile: &Profile) {
        if !is_generated {
            return self.open.add(sample, None);
        }
        if self.recent.len() == MAX_RECENT
            && let Some(oldest) = self.recent.pop_front()
        {
            self.open.add_by_time(oldest, profile);
        }
        self.recent.push_back(sample);
    }

    fn unclaimed(&self) -> impl Iterator<Item = Sample> {
        self.open.iter().chain(self.recent.iter().copied())
    }

    fn close(&mut self, boundary: &PartBoundary, profile: &Profile) {
        let mut stays = |sample: &Sample| {
            let is_claimed = boundary.scope.holds(&profile.threads[sample.thread]);
            match boundary.action {
                Action::Dump { .. } if is_claimed => self.dumped.add_by_time(*sample, profile),
                _ => self.has_dropped |= is_claimed,
            }
            !is_claimed
        };
        for sample in take(&mut self.open).iter().filter(&mut stays) {
            self.open.add_by_time(sample, profile);
        }
        self.recent.retain(stays);
    }
}

/// Samples, each with the later ones that are like it.
#[derive(Debug, Default)]
struct Folded {
    samples: Vec<Sample>,
    /// By the last change of the stack's code too.
    positions: FxHashMap<(ThreadId, EventId, StackId, u64), u32>,
}

impl Folded {
    fn add_by_time(&mut self, sample: Sample, profile: &Profile) {
        self.add(sample, profile.rewrites.reuses.last_change(&sample, &profile.stacks));
    }

    fn add(&mut self, sample: Sample, last_change: Option<u64>) {
        let key = (sample.thread, sample.event, sample.stack, last_change.unwrap_or(0));
        match self.positions.entry(key) {
            Entry::Occupied(position) => {
                let folded = &mut self.samples[*position.get() as usize];
                folded.weight = folded.weight.saturating_add(sample.weight);
                folded.count = folded.count.saturating_add(sample.count);
            }
            Entry::Vacant(position) => {
                position.insert(self.samples.len() as u32);
                self.samples.push(sample);
            }
        }
    }

    fn iter(&self) -> impl Iterator<Item = Sample> {
        self.samples.iter().copied()
    }
}

/// One sample for each thread, event and stack, with the time of the first. The stacks must have been
/// rewritten, so that times no longer matter.
pub fn fold(samples: impl IntoIterator<Item = Sample>) -> Samples {
    let mut folded = Folded::default();
    samples.into_iter().for_each(|sample| folded.add(sample, None));
    folded.iter().collect()
}
