//! The sampling events: one for each thread, CPU and event, inherited by whatever a thread starts.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;

use nix::errno::Errno;
use rprof_profile::{EventId, IndexVec, Rate, Record, Tally};
use rustc_hash::{FxHashMap, FxHashSet};

use super::event_set::EventSet;
use super::plan::{self, Plan};
use super::rings::Rings;
use super::scaling::Scaling;
use super::{Error, proc};
use crate::sys::{Counter, Scope};
use crate::{Payload, PerfRecord, Switch, Task};

/// Threads born to a thread that is already covered inherit its events. So only a chain of this
/// many generations, each born before its parent was reached, could escape.
const MAX_LISTINGS: usize = 16;

/// Reading more descriptors than this at each flush takes milliseconds.
const QUICKLY_READ: usize = 4096;

/// An event on a CPU still samples a thread after its exit is reported. So that is passed on only
/// after this many later ones.
const EXITS_HELD: usize = 256;

#[derive(Default)]
pub struct Counters {
    event_set: EventSet,
    scaling: Scaling,
    waiting: Option<EventId>,
    /// The events that sample every hit. The scheduler's tracepoints also count, and do not sample,
    /// for the thread that is woken, so the count is no measure of what the samples miss.
    traced: Vec<EventId>,
    /// Only if events belong to CPUs. See [`EXITS_HELD`].
    exits: Option<VecDeque<Task>>,
    /// The weight of the samples that were dropped as doubles.
    doubled: FxHashMap<EventId, u64>,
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
        let (cpus, rings): (Vec<_>, Vec<_>) = wiring.rings.by_cpu().unzip();
        (self.waiting, self.exits) = (wiring.plan.waiting, scope.is_wide().then(VecDeque::new));
        let events = wiring.plan.events.iter_enumerated();
        let traced =
            events.filter(|(_, it)| it.spec.is_traced() && it.event.rate == Rate::Period(1));
        self.traced = traced.map(|(id, _)| id).collect();
        for opened in self.event_set.open(wiring.plan, scope, (&cpus, true), on_exec)? {
            let ring = cpus.iter().position(|&cpu| Some(cpu) == opened.cpu);
            opened.counter.write_to(rings[ring.expect("each is on one of the CPUs")])?;
            // Tracepoints take another kind of program, and do without.
            wiring.program.map(|program| opened.counter.run_program(program));
            self.events_by_id.insert(opened.counter.id()?, opened.event.unwrap_or(EventId::new(0)));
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
        self.event_set.set_enabled(enabled)
    }

    pub fn event(&self, id: u64) -> Option<EventId> {
        self.events_by_id.get(&id).copied()
    }

    /// What the recorder should be told of an observation that the event `id` made on `cpu`.
    pub fn admit<'a>(
        &mut self,
        cpu: u32,
        id: u64,
        mut perf_record: PerfRecord<'a>,
    ) -> Option<PerfRecord<'a>> {
        let PerfRecord { task, event, .. } = perf_record;
        perf_record.payload = match perf_record.payload {
            Payload::Sample(sample) if self.is_double(task.tid, cpu, event, id) => {
                *self.doubled.entry(event).or_default() += sample.weight;
                return None;
            }
            Payload::Switch(_) if self.is_double(task.tid, cpu, event, id) => return None,
            Payload::Sample(sample) if Some(event) == self.waiting => {
                Payload::Switch(Switch::Leaving(sample))
            }
            Payload::Fork { parent } => {
                self.exits.iter_mut().for_each(|held| held.retain(|it| it.tid != task.tid));
                Payload::Fork { parent }
            }
            Payload::Exit => {
                if let Some(held) = &mut self.exits {
                    held.push_back(task);
                    perf_record.task = (held.len() > EXITS_HELD).then(|| held.pop_front())??;
                }
                self.speakers.remove(&perf_record.task.tid);
                Payload::Exit
            }
            payload => payload,
        };
        Some(perf_record)
    }

    /// A thread that was born during the attach may have inherited an event and been given one
    /// as well. Only the first that is heard from counts.
    fn is_double(&mut self, tid: u32, cpu: u32, event: EventId, id: u64) -> bool {
        let speakers = self.speakers.entry(tid).or_default();
        match speakers.iter().find(|speaker| (speaker.0, speaker.1) == (cpu, event)) {
            Some(speaker) => speaker.2 != id,
            None => {
                speakers.push((cpu, event, id));
                false
            }
        }
    }

    /// Scales the newest samples of events that had to take turns, and marks those events.
    pub fn scale(&mut self, records: &mut [Record], tallies: &mut IndexVec<EventId, Tally>) {
        // One event takes turns only with those of another program, and keeps its shares.
        let events = self.event_set.hardware_events();
        if events > 1 || events == 1 && self.event_set.descriptors() <= QUICKLY_READ {
            self.scaling.apply(&self.event_set.read(), records, tallies);
        }
    }

    /// Adds what the kernel counted and, if `rings` cannot be sure of it, what it lost. A ring's
    /// own figure takes lost hits for samples, so it is not used `with_hits`.
    pub fn complete(&self, tallies: &mut [Tally], rings: &Rings, with_hits: bool) {
        for ((event, reading), tally) in self.event_set.read().into_iter_enumerated().zip(tallies) {
            let count = reading.count.saturating_sub(*self.doubled.get(&event).unwrap_or(&0));
            let count = if tally.multiplexed.is_some() { reading.scale(count) } else { count };
            let is_comparable = Some(event) != self.waiting && !self.traced.contains(&event);
            tally.counted = is_comparable.then_some(count);
            // Some kernels count missed timer ticks here too, which are in the next sample's weight.
            if rings.may_hide_losses() {
                tally.lost = tally.lost.max(reading.lost);
            }
            // Before Linux 6.0 an event tells of no losses.
            if with_hits && reading.lost > 0 {
                tally.lost = tally.lost.min(reading.lost);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exits_that_a_cpu_reports_are_held_back_until_their_last_samples_are_in() {
        let mut counters = Counters { exits: Some(VecDeque::new()), ..Counters::default() };
        let mut admit = |tid, payload| {
            let (task, event) = (Task { pid: tid, tid }, EventId::new(0));
            counters.admit(0, 1, PerfRecord { time: 0, task, event, payload }).map(|it| it.task.tid)
        };
        assert!((0..EXITS_HELD as u32).all(|tid| admit(tid, Payload::Exit).is_none()));
        assert_eq!(admit(1000, Payload::Exit), Some(0));
        // The exit of an earlier owner of the id must not end the new one.
        assert_eq!(admit(1, Payload::Fork { parent: Task::default() }), Some(1));
        assert_eq!([admit(1001, Payload::Exit), admit(1002, Payload::Exit)], [None, Some(2)]);
    }
}
