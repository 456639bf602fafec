//! Knows whose events each thread has inherited.
//!
//! The period of an inherited event is fixed for life, and only closing its parent event ends it. So
//! now and then a new generation of events is opened on every living thread, and the old one closed.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::Task;

/// A clone copies its parent's events some time before its PERF_RECORD_FORK: usually less than this
/// much, and at most this much.
const USUAL_CLONE: u64 = 3_000_000;
const LONGEST_CLONE: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadEvents {
    pub task: Task,
    /// The newest generation that it is taken to have, and the thread on which that was opened.
    pub generation: u32,
    pub root: u32,
    /// The mean period that it was born with, in nanoseconds.
    pub period: u64,
    /// When it last was born, forked or came to a new CPU.
    pub started_at: u64,
    /// When its own events were opened, until a child is seen that may have been on its way then.
    opened_at: Option<u64>,
    /// It has that generation unless a clone was unusually slow. Its samples will tell.
    is_unproven: bool,
    born_at: u64,
    heard_at: u64,
}

#[derive(Default)]
pub struct Inheritance {
    pub generation: u32,
    threads: FxHashMap<u32, ThreadEvents>,
    /// Threads that may lack the newest generation.
    uncovered: Vec<u32>,
    /// Threads that very likely have it. Events of their own would sample them and their children twice.
    unproven: Vec<u32>,
    /// When side-band records were last lost.
    lost_at: u64,
}

impl Inheritance {
    /// Says that a thread is alive. One that is new had its events from an unknown ancestor.
    pub fn note_alive(&mut self, task: Task, time: u64) -> &mut ThreadEvents {
        let mut is_new = false;
        let thread = self.threads.entry(task.tid).or_insert_with(|| {
            is_new = true;
            let (generation, root, period, started_at, opened_at) = (0, 0, u64::MAX, 0, None);
            let (born_at, heard_at) = (time, time);
            ThreadEvents {
                task,
                generation,
                root,
                period,
                started_at,
                opened_at,
                is_unproven: false,
                born_at,
                heard_at,
            }
        });
        if (is_new || thread.heard_at < self.lost_at) && thread.generation != self.generation {
            self.uncovered.push(task.tid);
        }
        thread.heard_at = thread.heard_at.max(time);
        thread
    }

    /// `period_of` tells the mean period of a root's events now.
    pub fn fork(
        &mut self,
        (task, parent): (Task, Task),
        time: u64,
        period_of: impl FnOnce(&ThreadEvents) -> Option<u64>,
    ) -> ThreadEvents {
        // A thread that was born during the attach can have two tracking events, which both tell.
        if let Some(&known) = self.threads.get(&task.tid).filter(|it| it.born_at + 100_000 > time) {
            return known;
        }
        let parent = self.note_alive(parent, time);
        let [is_doubtful, is_unproven] = [USUAL_CLONE, LONGEST_CLONE]
            .map(|it| parent.opened_at.is_some_and(|at| time < at + it));
        parent.opened_at.take_if(|at| *at < time);
        let child = ThreadEvents {
            task,
            generation: parent.generation.saturating_sub(is_doubtful.into()),
            period: period_of(parent).unwrap_or(parent.period),
            opened_at: None,
            is_unproven: is_unproven || parent.is_unproven,
            born_at: time,
            ..*parent
        };
        if child.generation != self.generation {
            self.uncovered.push(task.tid);
        } else if child.is_unproven {
            self.unproven.push(task.tid);
        }
        self.threads.insert(task.tid, child);
        child
    }

    /// Asks of each unproven thread whether it `has_newest` generation, which may not be known yet.
    pub fn prove(&mut self, has_newest: impl Fn(u32) -> Option<bool>) {
        self.unproven.retain(|&tid| {
            let Some(thread) = self.threads.get_mut(&tid) else { return false };
            let Some(has_newest) = has_newest(tid) else { return true };
            if std::mem::take(&mut thread.is_unproven) && !has_newest {
                thread.generation = thread.generation.saturating_sub(1);
                self.uncovered.push(tid);
            }
            false
        });
    }

    /// Returns whether it was known.
    pub fn exit(&mut self, tid: u32) -> bool {
        self.threads.remove(&tid).is_some()
    }

    /// An exit may have been missed, and the id given to a stranger. So a thread gets no new events
    /// until it is heard from again.
    pub fn records_lost(&mut self, time: u64) {
        self.lost_at = time;
    }

    pub fn begin_generation(&mut self) {
        self.generation += 1;
        self.unproven.clear();
        // A thread that is starting others goes first, so that they inherit the new events.
        let mut threads = Vec::from_iter(self.threads.values());
        threads.sort_unstable_by_key(|it| (it.started_at, Reverse(it.born_at)));
        self.uncovered = threads.iter().map(|it| it.task.tid).collect();
    }

    pub fn abandon_generation(&mut self) {
        self.generation -= 1;
        self.uncovered.clear();
        self.unproven.clear();
        for thread in self.threads.values_mut() {
            (thread.generation, thread.opened_at) = (self.generation, None);
        }
    }

    pub fn next_uncovered(&mut self) -> Option<ThreadEvents> {
        let tids = std::iter::from_fn(|| self.uncovered.pop());
        let mut threads = tids.filter_map(|tid| self.threads.get(&tid).copied());
        threads.find(|it| it.generation != self.generation && it.heard_at >= self.lost_at)
    }

    pub fn is_covered(&self) -> bool {
        self.uncovered.is_empty()
    }

    pub fn knows(&self, tid: u32) -> bool {
        self.threads.contains_key(&tid)
    }

    /// Says that the newest generation was opened on a thread by `time`. If `may_be_forking`, its
    /// next child may have been on its way, with only the older events.
    pub fn opened(&mut self, task: Task, time: u64, may_be_forking: bool) {
        let generation = self.generation;
        let thread = self.note_alive(task, time);
        (thread.generation, thread.root, thread.is_unproven) = (generation, task.tid, false);
        thread.opened_at = may_be_forking.then_some(time);
    }

    /// Says that threads have forked or come to new CPUs. Returns the generation and root of each that lives.
    pub fn note_starts(&mut self, tasks: impl Iterator<Item = Task>, time: u64) -> Vec<(u32, u32)> {
        let mut roots = Vec::new();
        for task in tasks {
            if let Some(thread) = self.threads.get_mut(&task.tid) {
                thread.started_at = time;
                roots.push((thread.generation, thread.root));
            }
        }
        roots
    }

    /// A thread that execs takes over the id of its process, without a record of its own exit.
    pub fn executed(&mut self, task: Task, time: u64) {
        let is_other = |it: &ThreadEvents| it.task.pid == task.pid && it.task != task;
        // Looking at every thread would make each exec slow.
        let is_new = self.threads.get(&task.tid).is_none_or(|it| it.root == 0);
        if let Some((_, before)) =
            is_new.then(|| self.threads.extract_if(|_, it| is_other(it)).last()).flatten()
        {
            self.threads.insert(task.tid, ThreadEvents { task, root: 0, ..before });
        }
        self.note_alive(task, time);
    }

    pub fn threads(&self) -> impl ExactSizeIterator<Item = &ThreadEvents> {
        self.threads.values()
    }

    /// The living processes, parents before their children.
    pub fn processes(&self) -> Vec<u32> {
        let mut threads = Vec::from_iter(self.threads().map(|it| (it.born_at, it.task.pid)));
        threads.sort_unstable();
        let mut seen = rustc_hash::FxHashSet::default();
        threads.into_iter().map(|(_, pid)| pid).filter(|&pid| seen.insert(pid)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn task(tid: u32) -> Task {
        Task { pid: 1, tid }
    }

    fn uncovered(inheritance: &mut Inheritance) -> Vec<u32> {
        let mut tids =
            Vec::from_iter(std::iter::from_fn(|| Some(inheritance.next_uncovered()?.task.tid)));
        tids.sort_unstable();
        tids
    }

    #[test]
    fn children_that_may_have_missed_a_generation_get_their_own_events() {
        let inheritance = &mut Inheritance::default();
        let fork = |inheritance: &mut Inheritance, child, parent, time| {
            inheritance.fork((task(child), task(parent)), time * MS, |_| None);
        };
        inheritance.opened(task(1), 0, false);
        fork(inheritance, 2, 1, 1);
        assert!(inheritance.is_covered());
        inheritance.begin_generation();
        assert_eq!(uncovered(inheritance), [1, 2]);
        inheritance.opened(task(1), 10 * MS, true);
        inheritance.opened(task(2), 10 * MS, true);
        // Before the events were opened, by a child of that time, perhaps meanwhile, and after.
        for (child, parent, time) in [(3, 1, 9), (4, 3, 11), (5, 1, 12), (6, 1, 13), (7, 2, 2000)] {
            fork(inheritance, child, parent, time);
        }
        assert_eq!(uncovered(inheritance), [3, 4, 5]);
    }

    #[test]
    fn a_later_child_gets_its_own_events_only_if_it_proves_to_lack_them() {
        let inheritance = &mut Inheritance::default();
        inheritance.begin_generation();
        (1..3).for_each(|tid| inheritance.opened(task(tid), 0, true));
        for (child, parent) in [(3, 1), (4, 3), (5, 2), (6, 2)] {
            inheritance.fork((task(child), task(parent)), 50 * MS, |_| None);
        }
        inheritance.prove(|_| None);
        assert!(uncovered(inheritance).is_empty());
        inheritance.prove(|tid| Some(tid == 5));
        assert_eq!(uncovered(inheritance), [3, 4]);
    }

    #[test]
    fn a_thread_that_is_starting_others_gets_a_new_generation_first() {
        let inheritance = &mut Inheritance::default();
        (1..3).for_each(|tid| inheritance.opened(task(tid), 0, false));
        for child in 3..50 {
            inheritance.fork((task(child), task(2)), MS, |_| None);
            inheritance.note_starts([task(2), task(child)].into_iter(), MS);
        }
        inheritance.begin_generation();
        assert_eq!(inheritance.next_uncovered().unwrap().task, task(2));
    }

    #[test]
    fn after_a_loss_only_threads_that_are_heard_from_get_events() {
        let inheritance = &mut Inheritance::default();
        (1..3).for_each(|tid| inheritance.opened(task(tid), 0, false));
        inheritance.records_lost(5);
        inheritance.note_alive(task(2), 6);
        inheritance.begin_generation();
        assert_eq!(uncovered(inheritance), [2]);
        inheritance.note_alive(task(1), 7);
        assert_eq!(uncovered(inheritance), [1]);
    }
}
