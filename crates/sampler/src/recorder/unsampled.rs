//! Cost that is known and has no sample. It is a sample with a count of 0, and a frame that says why.

use rprof_profile::{EventId, Root, Sample, ThreadId, Unsampled};

use super::triggers::Trace;
use super::{Host, Located, Recorder};
use crate::{RawSample, Task};

impl Recorder {
    /// The id of a thread, if the rules would keep a sample of it that has no stack.
    pub fn collected_thread(&mut self, task: Task, host: &mut impl Host) -> Option<ThreadId> {
        let regions = &self.processes.of(task, host).regions;
        let trace = Trace { root: Root::Unchecked, addresses: &[], regions };
        let is_collected = self.triggers.admits(task, &RawSample::default(), trace);
        is_collected.then(|| self.thread_id(task, host))
    }

    pub fn add_unsampled(
        &mut self,
        (thread, event, time): (ThreadId, EventId, u64),
        cause: Unsampled,
        weight: u64,
    ) {
        let stack = *self.unsampled[cause as usize].get_or_insert_with(|| {
            let slot = self.libraries.unsampled(cause.label());
            self.interner.label(self.libraries.id(slot))
        });
        let time = time.saturating_sub(self.clock_start);
        let sample = Sample { time, weight, count: 0, stack, thread, event };
        self.keep(Located { sample, root: Root::Unchecked, counts: true });
    }
}
