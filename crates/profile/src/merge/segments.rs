//! Joins the segments of one run. They share its clock, and each has ids of its own.

use rustc_hash::FxHashSet;

use super::sum::Sum;
use crate::parallel::join;
use crate::{Profile, Run};

pub(crate) struct Segments {
    /// It is not in the sum yet. Most recordings have no other, and need no sum.
    latest: Option<Profile>,
    sum: Option<Sum>,
    /// Of the last one in the sum.
    number: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("it begins a recording that does not continue the one before; `rprof merge` adds those up")]
pub(crate) struct Unrelated;

impl Segments {
    pub fn new(first: Profile) -> Self {
        Self { latest: Some(first), sum: None, number: 0 }
    }

    /// Adds the latest segment to the sum while `read` gets the next.
    pub fn join_during<T>(&mut self, read: impl FnOnce() -> T) -> T {
        let Some(segment) = self.latest.take() else { return read() };
        let sum = self.sum.get_or_insert_with(|| {
            let mut sum = Sum::of_one_run();
            sum.profile.run.segment = segment.run.segment.clone();
            sum
        });
        self.number = segment.run.segment_number();
        join(segment.samples.len(), read, || append(sum, segment)).0
    }

    /// Takes what [`Self::join_during`] has read. With `has_gap`, segments before it may be missing or
    /// have nothing.
    pub fn add(&mut self, segment: Profile, has_gap: bool) -> Result<(), Unrelated> {
        let sum = &self.sum.as_ref().expect("the first has been joined").profile;
        let (next, number) = (self.number.wrapping_add(1), segment.run.segment_number());
        if has_gap && sum.events.is_empty() {
            self.sum = None;
        } else if !(number == next || has_gap && number > next)
            || segment.run.clock_start != sum.run.clock_start
            || segment.events != sum.events
        {
            return Err(Unrelated);
        }
        self.latest = Some(segment);
        Ok(())
    }

    pub fn into_profile(self) -> Profile {
        let Some(mut sum) = self.sum else { return self.latest.unwrap_or_default() };
        self.latest.into_iter().for_each(|segment| append(&mut sum, segment));
        // A wait is in each segment that it lasts into, and the last has all of it.
        let (mut seen, waits) = (FxHashSet::default(), &mut sum.profile.waits);
        waits.reverse();
        waits.retain(|wait| seen.insert((wait.thread, wait.start)));
        waits.reverse();
        sum.profile
    }
}

fn append(sum: &mut Sum, segment: Profile) {
    sum.profile.append_boundaries(&segment);
    sum.add(&segment, &segment.events.indices().collect(), 0);
    let sum = &mut sum.profile;
    sum.processes.extend(segment.processes);
    sum.run = Run { segment: sum.run.segment.take(), ..segment.run };
    (sum.events, sum.status) = (segment.events, segment.status);
}
