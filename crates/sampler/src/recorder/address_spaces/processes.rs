//! The live processes and threads, followed through fork, exec and exit.

use std::mem::{replace, take};

use rprof_profile::{IndexVec, StackId, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::regions::{LibraryIndex, Region, Regions};
use crate::Task;
use crate::recorder::host::Host;
use crate::recorder::interning::LatestStack;

#[derive(Default)]
pub struct Process {
    pub name: String,
    pub regions: Regions,
    /// The library that it mapped first, which is its executable.
    pub program: Option<LibraryIndex>,
    /// Its library of generated code, once it has any.
    pub generated: Option<LibraryIndex>,
    /// That of an ancestor, which its regions refer to until it has its own.
    pub inherited: Option<LibraryIndex>,
    /// The regions that the latest sweep found gone, in order. The next removes them.
    pub unmapped: Vec<Region>,
    /// How many it had left when each was last looked for.
    pub swept_regions: usize,
    /// How many libraries had been closed when its own were last known to be open.
    pub closed_count: u64,
    /// Some of its mappings were never reported, so the host has to be asked.
    pub stale: bool,
    pub threads: FxHashMap<u32, Thread>,
}

impl Process {
    fn libraries(&self) -> impl Iterator<Item = LibraryIndex> {
        let regions = self.regions.iter().map(|region| region.library);
        regions.chain([self.program, self.generated, self.inherited].into_iter().flatten())
    }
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
pub struct Processes {
    by_pid: FxHashMap<u32, Process>,
    /// Those of this segment, and how many of them have been flushed.
    threads: IndexVec<ThreadId, rprof_profile::Thread>,
    flushed: usize,
    /// Those that have an id because something of them outlasted the segment before.
    carried: FxHashMap<rprof_profile::Thread, ThreadId>,
}

impl Processes {
    /// The process of `task`, which has that thread. The host describes what is not yet known.
    pub fn of(&mut self, task: Task, host: &mut impl Host) -> &mut Process {
        let mut name = |tid| host.thread_name(Task { tid, ..task }).unwrap_or(format!(":{tid}"));
        let process = self.by_pid.entry(task.pid).or_insert_with(|| Process {
            name: name(task.pid),
            stale: true,
            ..Process::default()
        });
        process.threads.entry(task.tid).or_insert_with(|| Thread::named(name(task.tid)));
        process
    }

    pub fn get(&self, pid: u32) -> Option<&Process> {
        self.by_pid.get(&pid)
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Process> {
        self.by_pid.values_mut()
    }

    /// Those that any of them refers to.
    pub fn libraries(&self) -> FxHashSet<LibraryIndex> {
        self.by_pid.values().flat_map(Process::libraries).collect()
    }

    pub fn by_pid(&mut self) -> impl Iterator<Item = (u32, &mut Process)> {
        self.by_pid.iter_mut().map(|(&pid, process)| (pid, process))
    }

    /// Adds the thread to the profile, unless it is there under its present name.
    pub fn thread_id(&mut self, task @ Task { pid, tid }: Task, host: &mut impl Host) -> ThreadId {
        let process = self.of(task, host);
        let thread = &process.threads[&tid];
        if let Some(id) = thread.id {
            return id;
        }
        let (name, process) = (thread.name.clone(), process.name.clone());
        let thread = rprof_profile::Thread { pid, tid, name, process };
        let id = self.carried.remove(&thread).unwrap_or_else(|| self.threads.push(thread));
        self.of(task, host).threads.entry(tid).or_default().id = Some(id);
        id
    }

    /// Those that have got an id since the last call.
    pub fn take_new_threads(&mut self) -> Vec<rprof_profile::Thread> {
        self.threads.raw[replace(&mut self.flushed, self.threads.len())..].to_vec()
    }

    /// Takes away every id. Returns whose each was.
    pub fn begin_segment(&mut self) -> IndexVec<ThreadId, rprof_profile::Thread> {
        for thread in self.by_pid.values_mut().flat_map(|process| process.threads.values_mut()) {
            *thread = Thread::named(take(&mut thread.name));
        }
        (self.flushed, self.carried) = Default::default();
        take(&mut self.threads)
    }

    /// The id of a thread from the segment before, which may have exited.
    pub fn carry(&mut self, thread: &rprof_profile::Thread) -> ThreadId {
        *self.carried.entry(thread.clone()).or_insert_with(|| self.threads.push(thread.clone()))
    }

    pub fn latest_stacks(&self) -> Vec<(ThreadId, StackId)> {
        let threads = self.by_pid.values().flat_map(|process| process.threads.values());
        let mut stacks = Vec::from_iter(threads.filter_map(|it| it.id.zip(it.latest.stack())));
        stacks.sort_unstable();
        stacks
    }

    pub fn forked(&mut self, task: Task, parent: Task) {
        // Nothing is inherited from a process that is not being recorded, such as rprof.
        let Some(from) = self.by_pid.get_mut(&parent.pid) else { return };
        let name = from.threads.get(&parent.tid).map_or(&from.name, |thread| &thread.name).clone();
        if task.pid == parent.pid {
            from.threads.insert(task.tid, Thread::named(name));
        } else {
            let threads = [(task.tid, Thread::named(name.clone()))].into_iter().collect();
            let child = Process {
                name,
                threads,
                regions: from.regions.clone(),
                generated: None,
                inherited: from.generated.or(from.inherited),
                unmapped: Vec::new(),
                ..*from
            };
            self.by_pid.insert(task.pid, child);
        }
    }

    pub fn named(&mut self, task: Task, name: String, exec: bool, host: &mut impl Host) {
        if exec {
            let threads = [(task.tid, Thread::named(name.clone()))].into_iter().collect();
            self.by_pid.insert(task.pid, Process { name, threads, ..Process::default() });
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
        let process = self.by_pid.get_mut(&task.pid)?;
        process.threads.remove(&task.tid);
        if process.threads.is_empty() { self.by_pid.remove(&task.pid) } else { None }
    }
}
