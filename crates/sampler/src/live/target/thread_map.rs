//! The threads that belong to a target at this moment.

use std::collections::VecDeque;
use std::convert::Infallible;

use rustc_hash::FxHashSet;

use super::system_wide::OpenSystemWide;
use crate::Task;
use crate::live::{Error, proc};
use crate::sys::process::THREAD_PREFIX;

/// Threads born to a thread that has its events inherit them. So only a chain of this many
/// generations, each born before its parent was reached, could escape.
const MOST_LISTINGS: usize = 16;

#[derive(Default)]
pub struct ThreadMap {
    pub processes: Vec<u32>,
    /// Whether the descendants of those processes belong too.
    pub has_descendants: bool,
    pub threads: Vec<Task>,
    pub wide: Option<OpenSystemWide>,
}

impl ThreadMap {
    /// An id of a thread among `pids` stands for its process.
    pub fn of(pids: &[u32], tids: &[u32], has_descendants: bool) -> Result<ThreadMap, Error> {
        let mut map = ThreadMap { has_descendants, ..ThreadMap::default() };
        let mut seen = FxHashSet::default();
        for &id in pids {
            map.processes.extend(Some(find(id)?.pid).filter(|&pid| seen.insert(pid)));
        }
        for &tid in tids {
            let task = find(tid)?;
            if !seen.contains(&task.pid) && !map.threads.contains(&task) {
                map.threads.push(task);
            }
        }
        Ok(map)
    }

    /// The processes that were asked for, whole or in part.
    pub fn pids(&self) -> Vec<u32> {
        let all = self.processes.iter().copied().chain(self.threads.iter().map(|task| task.pid));
        let mut seen = FxHashSet::default();
        all.filter(|&pid| seen.insert(pid)).collect()
    }

    /// Parents come before their children.
    pub fn threads(&self) -> Vec<Task> {
        self.visit(|pid| Ok::<_, Infallible>(threads_of(pid)))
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

/// The thread with this id. A process has that of its main thread.
pub fn find(tid: u32) -> Result<Task, Error> {
    let pid = proc::status_field(tid, "Tgid").ok_or(Error::NoSuchProcess(tid))?;
    Ok(Task { pid, tid })
}

/// Shows `open` each thread of a process once, for it to open inherited events. It lists them until
/// no new one has been born, and tells `open` whether a thread came after the first listing.
pub fn for_each_thread<E>(
    pid: u32,
    mut open: impl FnMut(Task, bool) -> Result<(), E>,
) -> Result<(), E> {
    let mut listed = FxHashSet::default();
    for listing in 0..MOST_LISTINGS {
        let mut new = threads_of(pid);
        new.retain(|&task| listed.insert(task));
        if new.is_empty() {
            break;
        }
        new.into_iter().try_for_each(|task| open(task, listing > 0))?;
    }
    Ok(())
}

fn threads_of(pid: u32) -> Vec<Task> {
    let mut threads = proc::threads(pid);
    if pid == std::process::id() {
        threads.retain(|&task| {
            !proc::thread_name(task).is_some_and(|it| it.starts_with(THREAD_PREFIX))
        });
    }
    threads
}
