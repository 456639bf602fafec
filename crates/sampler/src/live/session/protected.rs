//! The kernel takes a process's events away when it execs a program that makes it undumpable, and
//! writes a PERF_RECORD_EXIT for it, though it runs on.

use rprof_profile::ProtectedProgram;

use crate::Task;
use crate::live::proc;
use crate::live::sampling::{EventOutput, Sampling, Start};

/// More programs than this are not listed.
const MOST_LISTED: usize = 16;

#[derive(Default)]
pub struct Protected {
    /// The processes whose events have ended since the last round.
    pub detached: Vec<Task>,
    /// The programs that could not be followed.
    pub programs: Vec<ProtectedProgram>,
}

impl Protected {
    /// Attaches again where that is allowed, and returns those processes. Without `event_output`, they are
    /// only listed.
    pub fn examine(
        &mut self,
        sampling: &mut Sampling,
        event_output: Option<EventOutput>,
    ) -> Vec<Task> {
        let mut attached = Vec::new();
        for task in self.detached.drain(..) {
            if sampling.knows(task) || !proc::is_alive(task) {
                continue;
            }
            let cover = |event_output| {
                let mut threads = proc::threads(task.pid).into_iter();
                threads.try_for_each(|thread| {
                    sampling.cover_thread(thread, Start::Now, event_output).map(drop)
                })
            };
            let log =
                |error: &_| log::debug!("cannot follow process {} any further: {error}", task.pid);
            if event_output.map(cover).is_some_and(|covered| covered.inspect_err(log).is_ok()) {
                attached.push(task);
            } else if let Some((name, cause)) =
                proc::thread_name(task).zip(proc::protection(task.pid))
                && let program = (ProtectedProgram { name, cause })
                && !self.programs.contains(&program)
                && self.programs.len() < MOST_LISTED
            {
                self.programs.push(program);
            }
        }
        attached
    }
}
