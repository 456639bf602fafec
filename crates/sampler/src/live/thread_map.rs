//! The threads that belong to a target at this moment.

use std::collections::VecDeque;
use std::convert::Infallible;

use rustc_hash::FxHashSet;

use super::proc;
use super::wide::OpenSystemWide;
use crate::Task;

#[derive(Default)]
pub struct ThreadMap {
    pub processes: Vec<u32>,
    /// Whether the descendants of those processes belong too.
    pub has_descendants: bool,
    pub threads: Vec<Task>,
    pub wide: Option<OpenSystemWide>,
}

impl ThreadMap {
    /// Parents come before their children.
    pub fn threads(&self) -> Vec<Task> {
        self.visit(|pid| Ok::<_, Infallible>(proc::threads(pid)))
            .unwrap_or_else(|never| match never {})
    }

    /// The same, with the threads of whole processes from `list`. The children of a process are
    /// looked for once that has returned.
    pub fn visit<E>(
        &self,
        mut list: impl FnMut(u32) -> Result<Vec<Task>, E>,
    ) -> Result<Vec<Task>, E> {
        let mut pids = VecDeque::from(self.processes.clone());
        pids.extend(self.wide.iter().flat_map(OpenSystemWide::processes));
        let (mut threads, mut seen) = (Vec::new(), FxHashSet::default());
        while let Some(pid) = pids.pop_front() {
            if seen.insert(pid) {
                let own = list(pid)?;
                let children = |&task| proc::ids_listed_in(proc::task_file(task, "children"));
                let children = own.iter().filter(|_| self.has_descendants).flat_map(children);
                // rprof is a child of the shell that it may be asked to record.
                pids.extend(children.filter(|&child| child != std::process::id()));
                threads.extend(own);
            }
        }
        threads.extend(self.threads.iter().filter(|task| !seen.contains(&task.pid)));
        Ok(threads)
    }
}
