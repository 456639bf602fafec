//! The threads that belong to a target at this moment.

use super::proc;
use super::wide::OpenSystemWide;
use crate::Task;

#[derive(Default)]
pub struct ThreadMap {
    pub processes: Vec<u32>,
    pub threads: Vec<Task>,
    /// A process that belongs with all its descendants.
    pub family: Option<u32>,
    pub wide: Option<OpenSystemWide>,
}

impl ThreadMap {
    pub fn threads(&self) -> Vec<Task> {
        let mut threads = self.threads.clone();
        let everyone = self.wide.iter().flat_map(OpenSystemWide::processes);
        threads.extend(self.processes.iter().copied().chain(everyone).flat_map(proc::threads));
        let mut unvisited = Vec::from_iter(self.family);
        while let Some(pid) = unvisited.pop() {
            for task in proc::threads(pid) {
                threads.push(task);
                unvisited.extend(proc::ids_listed_in(proc::task_file(task, "children")));
            }
        }
        threads
    }
}
