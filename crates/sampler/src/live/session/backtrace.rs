//! Where each thread is now.

use std::collections::BTreeMap;

use rprof_profile::{StackId, ThreadId};

use super::{Controller, Session};
use crate::Task;

#[derive(Clone, Copy, Debug)]
pub struct Backtrace {
    pub thread: ThreadId,
    pub stack: StackId,
    /// Otherwise the stack is that of the thread's latest sample.
    pub is_blocked: bool,
}

impl<C: Controller> Session<C> {
    /// For each living thread that has been sampled, or is blocked and `wanted`. No thread is
    /// stopped for it. The stacks reach the profile with the next [`Session::inspect`].
    pub fn backtraces(&mut self, wanted: impl Fn(&C, Task) -> bool) -> Vec<Backtrace> {
        self.drain();
        let mut all = BTreeMap::new();
        for (thread, stack) in self.recorder.latest_stacks() {
            all.insert(thread, Backtrace { thread, stack, is_blocked: false });
        }
        let Session { recorder, host, off_cpu_stacks, .. } = self;
        let target = &off_cpu_stacks.thread_map;
        let mut tasks = target.threads();
        // Most threads of a whole machine have no part in its profile.
        tasks.retain(|&task| target.wide.is_none() || recorder.has_met(task));
        tasks.retain(|&task| wanted(&recorder.hooks, task));
        for task in tasks {
            if let Some((thread, stack)) = off_cpu_stacks.backtrace(task, recorder, host) {
                all.insert(thread, Backtrace { thread, stack, is_blocked: true });
            }
        }
        all.into_values().collect()
    }
}
