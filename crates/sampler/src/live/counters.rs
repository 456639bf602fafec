//! The sampling events: one for each thread, CPU and event, inherited by whatever a thread starts.

use std::os::fd::BorrowedFd;

use nix::errno::Errno;
use rprof_profile::{EventId, IndexVec, Tally};
use rustc_hash::{FxHashMap, FxHashSet};

use super::plan::{self, Plan};
use super::rings::Rings;
use super::{Error, proc};
use crate::Task;
use crate::sys::{Counter, Scope};

/// Threads born to a thread that is already covered inherit its events. So only a chain of this
/// many generations, each born before its parent was reached, could escape.
const MAX_LISTINGS: usize = 16;

#[derive(Default)]
pub struct Counters {
    open: Vec<(EventId, Counter)>,
    events_by_id: FxHashMap<u64, EventId>,
    /// See [`Plan::prevents_swaps`]. An event that is not inherited does the same for its thread.
    anchors: Vec<Counter>,
    /// For each thread, the id that speaks for each CPU and event.
    speakers: FxHashMap<u32, Vec<(u32, EventId, u64)>>,
}

/// What it takes to open the events of a thread.
#[derive(Clone, Copy)]
pub struct Wiring<'a> {
    pub plan: &'a Plan,
    pub rings: &'a Rings,
    /// Runs at each sample.
    pub program: Option<BorrowedFd<'a>>,
}

impl Counters {
    /// Opens disabled events, which exec enables if `on_exec`.
    pub fn open(&mut self, scope: Scope, wiring: Wiring, on_exec: bool) -> nix::Result<()> {
        for (event, planned) in wiring.plan.events.iter_enumerated() {
            let mut attr = planned.attr;
            attr.set_enable_on_exec(on_exec.into());
            for (cpu, ring) in wiring.rings.by_cpu() {
                let counter = Counter::open(&attr, scope, Some(cpu))?;
                counter.write_to(ring)?;
                // Tracepoints take another kind of program, and do without.
                wiring.program.map(|program| counter.run_program(program));
                self.events_by_id.insert(counter.id()?, event);
                self.open.push((event, counter));
            }
        }
        Ok(())
    }

    /// Returns false if the thread has exited.
    pub fn cover_thread(&mut self, task: Task, wiring: Wiring) -> Result<bool, Error> {
        match self.open(Scope::Thread(task.tid), wiring, false) {
            Ok(()) => self.anchor(task.tid, wiring.plan),
            Err(Errno::ESRCH) => return Ok(false),
            Err(errno) => return Err(Error::of_task(errno, task)),
        }
        Ok(true)
    }

    /// Lists the threads again and again, since they go on being born. Returns those it covered.
    pub fn cover_process(&mut self, pid: u32, wiring: Wiring) -> Result<Vec<Task>, Error> {
        let (mut listed, mut covered) = (FxHashSet::default(), Vec::new());
        for _ in 0..MAX_LISTINGS {
            let mut new = proc::threads(pid);
            new.retain(|&task| listed.insert(task));
            if new.is_empty() {
                break;
            }
            for task in new {
                covered.extend(self.cover_thread(task, wiring)?.then_some(task));
            }
        }
        Ok(covered)
    }

    pub fn anchor(&mut self, tid: u32, plan: &Plan) {
        if !plan.prevents_swaps() {
            self.anchors.extend(Counter::open(&plan::dummy(), Scope::Thread(tid), None));
        }
    }

    pub fn set_enabled(&self, enabled: bool) -> nix::Result<()> {
        // A task that is being born copies its parent's state before it can be reached.
        let passes = [&self.open, &self.open].into_iter().flatten();
        passes.into_iter().try_for_each(|(_, counter)| counter.set_enabled(enabled))
    }

    pub fn event(&self, id: u64) -> Option<EventId> {
        self.events_by_id.get(&id).copied()
    }

    /// A thread that was born during the attach may have inherited an event and been given one
    /// as well. Only the first that is heard from counts.
    pub fn is_double(&mut self, tid: u32, cpu: u32, event: EventId, id: u64) -> bool {
        let speakers = self.speakers.entry(tid).or_default();
        match speakers.iter().find(|speaker| (speaker.0, speaker.1) == (cpu, event)) {
            Some(speaker) => speaker.2 != id,
            None => {
                speakers.push((cpu, event, id));
                false
            }
        }
    }

    pub fn forget(&mut self, tid: u32) {
        self.speakers.remove(&tid);
    }

    /// What the kernel counted and lost, in the threads' descendants too.
    pub fn read(&self, events: usize) -> IndexVec<EventId, Tally> {
        let mut tallies: IndexVec<EventId, Tally> = vec![Tally::default(); events].into();
        for (event, counter) in &self.open {
            if let Ok([count, lost]) = counter.read() {
                *tallies[*event].counted.get_or_insert(0) += count;
                tallies[*event].lost += lost;
            }
        }
        tallies
    }
}
