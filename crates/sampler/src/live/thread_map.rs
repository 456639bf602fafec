//! The threads that belong to a target at this moment.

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
        let mut pids = self.processes.clone();
        pids.extend(self.wide.iter().flat_map(OpenSystemWide::processes));
        let (mut threads, mut seen, mut next) = (Vec::new(), FxHashSet::default(), 0);
        while let Some(&pid) = pids.get(next) {
            next += 1;
            for task in seen.insert(pid).then(|| proc::threads(pid)).into_iter().flatten() {
                threads.push(task);
                if self.has_descendants {
                    let children = proc::ids_listed_in(proc::task_file(task, "children"));
                    // rprof is a child of the shell that it may be asked to record.
                    pids.extend(children.into_iter().filter(|&child| child != std::process::id()));
                }
            }
        }
        threads.extend(self.threads.iter().filter(|task| !seen.contains(&task.pid)));
        threads
    }
}
