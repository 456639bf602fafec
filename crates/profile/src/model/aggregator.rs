//! A running total of a recording, whose size follows its distinct stacks and not its duration.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::{Action, EventId, PartBoundary, Profile, Record, Sample, StackId, ThreadId, Undefined};

/// Builds a profile in which samples with the same thread, event and stack are folded into the
/// first of them. So are calls.
#[derive(Debug, Default)]
pub struct Aggregator {
    profile: Profile,
    samples: Ledger,
    calls: Ledger,
}

impl Aggregator {
    pub fn apply(&mut self, record: Record) -> Result<(), Undefined> {
        if let Record::PartBoundary(boundary) = record {
            self.close(&boundary);
            return Ok(());
        }
        let known = (self.profile.samples.len(), self.profile.calls.len());
        self.profile.apply(record)?;
        self.samples.open.fold_from(known.0, &mut self.profile.samples);
        self.calls.open.fold_from(known.1, &mut self.profile.calls);
        Ok(())
    }

    fn close(&mut self, boundary: &PartBoundary) {
        let Profile { samples, calls, threads, .. } = &mut self.profile;
        for (ledger, open) in [(&mut self.samples, samples), (&mut self.calls, calls)] {
            for sample in
                open.extract_if(.., |sample| boundary.scope.holds(&threads[sample.thread]))
            {
                match boundary.action {
                    Action::Dump { .. } => ledger.closed.fold(sample, &mut ledger.dumped),
                    Action::Zero => ledger.has_dropped = true,
                }
            }
            ledger.open = Positions::default();
            ledger.open.fold_from(0, open);
        }
    }

    /// It has only the samples and calls that no [`PartBoundary`] has claimed yet.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// All parts as one.
    pub fn into_profile(self) -> Profile {
        let Aggregator { mut profile, samples, calls } = self;
        if samples.has_dropped {
            profile.status.forget_counts();
        }
        for (mut ledger, all) in [(samples, &mut profile.samples), (calls, &mut profile.calls)] {
            ledger.dumped.into_iter().for_each(|sample| ledger.open.fold(sample, all));
        }
        profile
    }
}

/// What is kept beside the profile's samples, or beside its calls.
#[derive(Debug, Default)]
struct Ledger {
    /// In the profile's list.
    open: Positions,
    /// In `dumped`.
    closed: Positions,
    dumped: Vec<Sample>,
    has_dropped: bool,
}

/// Where each folded sample is in a list.
#[derive(Debug, Default)]
struct Positions(FxHashMap<(ThreadId, EventId, StackId), usize>);

impl Positions {
    fn fold(&mut self, sample: Sample, list: &mut Vec<Sample>) {
        match self.0.entry((sample.thread, sample.event, sample.stack)) {
            Entry::Occupied(position) => {
                let folded = &mut list[*position.get()];
                folded.weight = folded.weight.saturating_add(sample.weight);
                folded.count = folded.count.saturating_add(sample.count);
            }
            Entry::Vacant(position) => {
                position.insert(list.len());
                list.push(sample);
            }
        }
    }

    fn fold_from(&mut self, start: usize, list: &mut Vec<Sample>) {
        list.split_off(start).into_iter().for_each(|sample| self.fold(sample, list));
    }
}
