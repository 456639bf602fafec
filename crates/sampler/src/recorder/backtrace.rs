//! Stacks that are shown and cost nothing.

use rprof_profile::{StackId, ThreadId};

use super::interning::LatestStack;
use super::stack::SampleContext;
use super::{AddressSpaces, Hooks, Host, Recorder};
use crate::{RawSample, Task};

impl<H: Hooks> Recorder<H> {
    /// Whether the profile has this thread.
    pub fn has_met(&self, task: Task) -> bool {
        let process = self.spaces.processes.get(task.pid);
        process.and_then(|it| it.threads.get(&task.tid)).is_some_and(|it| it.id.is_some())
    }

    /// Adds the thread and the stack of `sample` to the profile, but not the sample. The hooks are
    /// not asked.
    pub fn backtrace(
        &mut self,
        task: Task,
        sample: &RawSample,
        host: &mut impl Host,
    ) -> (ThreadId, StackId) {
        let AddressSpaces { processes, libraries, .. } = &mut self.spaces;
        let thread = processes.thread_id(task, host);
        let regions = &processes.of(task, host).regions;
        let root =
            self.walker.walk(SampleContext { task, time: 0, sample, regions, libraries }, host);
        let (frames, latest) = (&self.walker.frames, &mut LatestStack::default());
        (thread, self.interner.intern(root, frames, latest, regions, libraries))
    }
}
