//! Joins the segments of one run. They share its clock, and each has ids of its own.

use std::mem::take;

use rustc_hash::FxHashSet;

use super::sum::Sum;
use crate::{Profile, Run};

pub(crate) struct Segments {
    /// Kept as it is, since most recordings have no other.
    first: Option<Profile>,
    sum: Sum,
    /// The time zero and the number that the next one must have.
    next: (u64, u64),
}

#[derive(Debug, thiserror::Error)]
#[error("it begins a recording that does not continue the one before; `rprof merge` adds those up")]
pub(crate) struct Unrelated;

impl Segments {
    pub fn new(first: Profile) -> Self {
        Self { next: successor(&first.run), first: Some(first), sum: Sum::of_one_run() }
    }

    /// With `has_gap`, segments before it may be missing or have nothing.
    pub fn add(&mut self, segment: Profile, has_gap: bool) -> Result<(), Unrelated> {
        let latest = self.first.as_ref().unwrap_or(&self.sum.profile);
        if has_gap && latest.events.is_empty() {
            *self = Self::new(segment);
            return Ok(());
        }
        let ((clock_start, next), number) = (self.next, segment.run.segment_number());
        let is_next = number == next || has_gap && number > next;
        if !is_next || segment.run.clock_start != clock_start || segment.events != latest.events {
            return Err(Unrelated);
        }
        self.next = successor(&segment.run);
        if let Some(first) = self.first.take() {
            self.sum.profile.run.segment = first.run.segment.clone();
            self.append(first);
        }
        self.append(segment);
        Ok(())
    }

    fn append(&mut self, segment: Profile) {
        self.sum.profile.append_boundaries(&segment);
        self.sum.add(&segment, &segment.events.indices().collect(), 0);
        let sum = &mut self.sum.profile;
        sum.processes.extend(segment.processes);
        sum.run = Run { segment: sum.run.segment.take(), ..segment.run };
        (sum.events, sum.status) = (segment.events, segment.status);
    }

    pub fn into_profile(self) -> Profile {
        let Segments { first, sum: Sum { mut profile, .. }, .. } = self;
        // A wait is in each segment that it lasts into, and the last has all of it.
        let (mut seen, mut waits) = (FxHashSet::default(), take(&mut profile.waits));
        waits.reverse();
        waits.retain(|wait| seen.insert((wait.thread, wait.start)));
        waits.reverse();
        profile.waits = waits;
        first.unwrap_or(profile)
    }
}

fn successor(run: &Run) -> (u64, u64) {
    (run.clock_start, run.segment_number().wrapping_add(1))
}
