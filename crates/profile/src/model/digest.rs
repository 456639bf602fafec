//! A running total of a recording, whose size follows its distinct stacks and not its duration.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::{EventId, Profile, Record, StackId, ThreadId, Undefined};

/// Builds a profile in which samples with the same thread, event and stack are folded into the
/// first of them.
#[derive(Debug, Default)]
pub struct Digest {
    profile: Profile,
    positions: FxHashMap<(ThreadId, EventId, StackId), usize>,
}

impl Digest {
    pub fn apply(&mut self, record: Record) -> Result<(), Undefined> {
        let known = self.profile.samples.len();
        self.profile.apply(record)?;
        for sample in self.profile.samples.split_off(known) {
            match self.positions.entry((sample.thread, sample.event, sample.stack)) {
                Entry::Occupied(position) => {
                    let folded = &mut self.profile.samples[*position.get()];
                    folded.weight = folded.weight.saturating_add(sample.weight);
                    folded.count = folded.count.saturating_add(sample.count);
                }
                Entry::Vacant(position) => {
                    position.insert(self.profile.samples.len());
                    self.profile.samples.push(sample);
                }
            }
        }
        Ok(())
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn into_profile(self) -> Profile {
        self.profile
    }
}
