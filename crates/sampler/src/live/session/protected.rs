//! The kernel takes a process's events away when it execs a program that makes it undumpable, and
//! writes a PERF_RECORD_EXIT for it, though it runs on.

use rprof_profile::ProtectedProgram;

use super::Session;
use crate::live::proc;
use crate::live::sampling::{Start, Wiring};

/// More programs than this are not listed.
const MOST_LISTED: usize = 16;

impl Session {
    /// Attaches to such processes again where that is allowed, and notes the others.
    pub(super) fn examine_detached(&mut self) {
        for task in std::mem::take(&mut self.detached) {
            if self.sampling.knows(task) || !proc::is_alive(task) {
                continue;
            }
            let wiring = Wiring { rings: &self.rings, program: self.host.deep.program() };
            let threads = proc::threads(task.pid).into_iter();
            let cover = |thread| self.sampling.cover_thread(thread, Start::Now, wiring);
            if self.is_sampling && threads.map(cover).all(|covered| covered.is_ok()) {
                self.recorder.meet(task, &mut self.host);
            } else if let Some((name, cause)) =
                proc::thread_name(task).zip(proc::protection(task.pid))
                && let program = (ProtectedProgram { name, cause })
                && !self.protected.contains(&program)
                && self.protected.len() < MOST_LISTED
            {
                self.protected.push(program);
            }
        }
    }
}
