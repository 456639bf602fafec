//! The live processes and threads, followed through fork, exec and exit.

use rprof_profile::ThreadId;
use rustc_hash::FxHashMap;

use super::Host;
use super::interning::LatestStack;
use super::libraries::Slot;
use super::regions::Regions;
use crate::Task;

#[derive(Default)]
pub struct Process {
    pub name: String,
    pub regions: Regions,
    /// Its library of generated code, once it has any.
    pub generated: Option<Slot>,
    /// Some of its mappings were never reported, so the host has to be asked.
    pub stale: bool,
    pub threads: FxHashMap<u32, Thread>,
}

#[derive(Default)]
pub struct Thread {
    pub name: String,
    /// Given at its first sample under this name.
    pub id: Option<ThreadId>,
    pub latest: LatestStack,
}

impl Thread {
    fn named(name: String) -> Thread {
        Thread { name, ..Thread::default() }
    }
}

#[derive(Default)]
pub struct Processes(FxHashMap<u32, Process>);

impl Processes {
    /// The process of `task`, which has that thread. The host describes what is not yet known.
    pub fn of(&mut self, task: Task, host: &mut impl Host) -> &mut Process {
        let mut name = |tid| host.thread_name(Task { tid, ..task }).unwrap_or(format!(":{tid}"));
        let process = self.0.entry(task.pid).or_insert_with(|| Process {
            name: name(task.pid),
            stale: true,
            ..Process::default()
        });
        process.threads.entry(task.tid).or_insert_with(|| Thread::named(name(task.tid)));
        process
    }

    pub fn get(&self, pid: u32) -> Option<&Process> {
        self.0.get(&pid)
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Process> {
        self.0.values_mut()
    }

    pub fn born(&mut self, task: Task, parent: Task) {
        // Nothing is inherited from a process that is not being recorded, such as rprof.
        let Some(from) = self.0.get_mut(&parent.pid) else { return };
        let name = from.threads.get(&parent.tid).map_or(&from.name, |thread| &thread.name).clone();
        if task.pid == parent.pid {
            from.threads.insert(task.tid, Thread::named(name));
        } else {
            let threads = [(task.tid, Thread::named(name.clone()))].into_iter().collect();
            let (regions, stale) = (from.regions.clone(), from.stale);
            self.0.insert(task.pid, Process { name, regions, generated: None, stale, threads });
        }
    }

    pub fn named(&mut self, task: Task, name: String, exec: bool, host: &mut impl Host) {
        if exec {
            let threads = [(task.tid, Thread::named(name.clone()))].into_iter().collect();
            self.0.insert(task.pid, Process { name, threads, ..Process::default() });
            return;
        }
        let process = self.of(task, host);
        if task.tid == task.pid && process.name != name {
            process.name.clone_from(&name);
            process.threads.values_mut().for_each(|thread| thread.id = None);
        }
        if process.threads[&task.tid].name != name {
            process.threads.insert(task.tid, Thread::named(name));
        }
    }

    /// Returns the process if this was its last thread.
    pub fn exited(&mut self, task: Task) -> Option<Process> {
        let process = self.0.get_mut(&task.pid)?;
        process.threads.remove(&task.tid);
        if process.threads.is_empty() { self.0.remove(&task.pid) } else { None }
    }
}
