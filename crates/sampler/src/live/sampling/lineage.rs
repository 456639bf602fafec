//! Knows whose events each thread has inherited.
//!
//! The period of an inherited event is fixed for life, and only closing its parent event ends it. So
//! now and then a new generation of events is opened on every living thread, and the old one closed.

use rustc_hash::FxHashMap;

use crate::Task;

/// A clone copies its parent's events some time before its PERF_RECORD_FORK, at most this much.
const LONGEST_CLONE: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub task: Task,
    /// The newest generation that it is sure to have, and the thread on which that was opened.
    pub generation: u32,
    pub root: u32,
    /// The mean period that it was born with, in nanoseconds.
    pub period: u64,
    /// When it last was born, forked or came to a new CPU.
    pub started_at: u64,
    /// When its own events were opened, until a child is seen that may have been on its way then.
    opened_at: Option<u64>,
    born_at: u64,
    heard_at: u64,
}

#[derive(Default)]
pub struct Lineage {
    pub generation: u32,
    members: FxHashMap<u32, Member>,
    /// Threads that may lack the newest generation.
    uncovered: Vec<u32>,
    /// When side-band records were last lost.
    lost_at: u64,
}

impl Lineage {
    /// Says that a thread is alive. One that is new had its events from an unknown ancestor.
    pub fn meet(&mut self, task: Task, time: u64) -> &mut Member {
        let mut is_new = false;
        let member = self.members.entry(task.tid).or_insert_with(|| {
            is_new = true;
            let (generation, root, period, started_at, opened_at) = (0, 0, u64::MAX, 0, None);
            let (born_at, heard_at) = (time, time);
            Member { task, generation, root, period, started_at, opened_at, born_at, heard_at }
        });
        if (is_new || member.heard_at < self.lost_at) && member.generation != self.generation {
            self.uncovered.push(task.tid);
        }
        member.heard_at = member.heard_at.max(time);
        member
    }

    /// `period_of` tells the mean period of a root's events now.
    pub fn fork(
        &mut self,
        (task, parent): (Task, Task),
        time: u64,
        period_of: impl FnOnce(&Member) -> Option<u64>,
    ) -> Member {
        // A thread that was born during the attach can have two tracking events, which both tell.
        if let Some(&known) = self.members.get(&task.tid).filter(|it| it.born_at + 100_000 > time) {
            return known;
        }
        let parent = self.meet(parent, time);
        let is_doubtful = parent.opened_at.is_some_and(|at| time < at + LONGEST_CLONE);
        parent.opened_at.take_if(|at| *at < time);
        let child = Member {
            task,
            generation: parent.generation.saturating_sub(is_doubtful.into()),
            period: period_of(parent).unwrap_or(parent.period),
            opened_at: None,
            born_at: time,
            ..*parent
        };
        if child.generation != self.generation {
            self.uncovered.push(task.tid);
        }
        self.members.insert(task.tid, child);
        child
    }

    /// Returns whether it was known.
    pub fn exit(&mut self, tid: u32) -> bool {
        self.members.remove(&tid).is_some()
    }

    /// An exit may have been missed, and the id given to a stranger. So a thread gets no new events
    /// until it is heard from again.
    pub fn records_lost(&mut self, time: u64) {
        self.lost_at = time;
    }

    pub fn begin_generation(&mut self) {
        self.generation += 1;
        self.uncovered = self.members.keys().copied().collect();
    }

    pub fn abandon_generation(&mut self) {
        self.generation -= 1;
        self.uncovered.clear();
        for member in self.members.values_mut() {
            (member.generation, member.opened_at) = (self.generation, None);
        }
    }

    pub fn next_uncovered(&mut self) -> Option<Member> {
        let tids = std::iter::from_fn(|| self.uncovered.pop());
        let mut members = tids.filter_map(|tid| self.members.get(&tid).copied());
        members.find(|it| it.generation != self.generation && it.heard_at >= self.lost_at)
    }

    pub fn is_covered(&self) -> bool {
        self.uncovered.is_empty()
    }

    pub fn knows(&self, tid: u32) -> bool {
        self.members.contains_key(&tid)
    }

    /// Says that the newest generation was opened on a thread by `time`. If `may_be_forking`, its
    /// next child may have been on its way, with only the older events.
    pub fn opened(&mut self, task: Task, time: u64, may_be_forking: bool) {
        let generation = self.generation;
        let member = self.meet(task, time);
        (member.generation, member.root) = (generation, task.tid);
        member.opened_at = may_be_forking.then_some(time);
    }

    /// Says that threads have forked or come to new CPUs. Returns the generation and root of each that lives.
    pub fn note_starts(&mut self, tasks: impl Iterator<Item = Task>, time: u64) -> Vec<(u32, u32)> {
        let mut roots = Vec::new();
        for task in tasks {
            if let Some(member) = self.members.get_mut(&task.tid) {
                member.started_at = time;
                roots.push((member.generation, member.root));
            }
        }
        roots
    }

    /// A thread that execs takes over the id of its process, without a record of its own exit.
    pub fn executed(&mut self, task: Task, time: u64) {
        let is_other = |it: &Member| it.task.pid == task.pid && it.task != task;
        // Looking at every thread would make each exec slow.
        let is_new = self.members.get(&task.tid).is_none_or(|it| it.root == 0);
        if let Some((_, before)) =
            is_new.then(|| self.members.extract_if(|_, it| is_other(it)).last()).flatten()
        {
            self.members.insert(task.tid, Member { task, root: 0, ..before });
        }
        self.meet(task, time);
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.members.values()
    }

    /// The living processes, parents before their children.
    pub fn processes(&self) -> Vec<u32> {
        let mut members = Vec::from_iter(self.members().map(|it| (it.born_at, it.task.pid)));
        members.sort_unstable();
        let mut seen = rustc_hash::FxHashSet::default();
        members.into_iter().map(|(_, pid)| pid).filter(|&pid| seen.insert(pid)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn task(tid: u32) -> Task {
        Task { pid: 1, tid }
    }

    fn uncovered(lineage: &mut Lineage) -> Vec<u32> {
        let mut tids =
            Vec::from_iter(std::iter::from_fn(|| Some(lineage.next_uncovered()?.task.tid)));
        tids.sort_unstable();
        tids
    }

    #[test]
    fn children_that_may_have_missed_a_generation_get_their_own_events() {
        let lineage = &mut Lineage::default();
        let fork = |lineage: &mut Lineage, child, parent, time| {
            lineage.fork((task(child), task(parent)), time * MS, |_| None);
        };
        lineage.opened(task(1), 0, false);
        fork(lineage, 2, 1, 1);
        assert!(lineage.is_covered());
        lineage.begin_generation();
        assert_eq!(uncovered(lineage), [1, 2]);
        lineage.opened(task(1), 10 * MS, true);
        lineage.opened(task(2), 10 * MS, true);
        // Before the events were opened, by a child of that time, perhaps meanwhile, and after.
        for (child, parent, time) in [(3, 1, 9), (4, 3, 11), (5, 1, 12), (6, 1, 13), (7, 2, 2000)] {
            fork(lineage, child, parent, time);
        }
        assert_eq!(uncovered(lineage), [3, 4, 5]);
    }

    #[test]
    fn after_a_loss_only_threads_that_are_heard_from_get_events() {
        let lineage = &mut Lineage::default();
        (1..3).for_each(|tid| lineage.opened(task(tid), 0, false));
        lineage.records_lost(5);
        lineage.meet(task(2), 6);
        lineage.begin_generation();
        assert_eq!(uncovered(lineage), [2]);
        lineage.meet(task(1), 7);
        assert_eq!(uncovered(lineage), [1]);
    }
}
