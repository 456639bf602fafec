//! Observations in, profile records out. It reads no clock and no file: what it needs beyond the
//! observations it asks of a [`Host`].

mod batch;
mod host;
mod interning;
mod libraries;
mod mappings;
mod parts;
mod processes;
mod regions;
mod stack;
#[cfg(test)]
mod tests;
pub mod triggers;
mod unsampled;
mod waits;

use std::mem::take;
use std::path::PathBuf;

pub use batch::{Batch, Unnamed};
pub use host::{Backing, Host};
use interning::Interner;
use libraries::Libraries;
use parts::PartTracker;
use processes::Processes;
use rprof_profile::{
    EventId, IndexVec, Record, Root, Sample, StackId, Tally, Thread, ThreadId, Unwinding,
};
use rprof_symbols::Process;
pub(crate) use stack::LARGEST_FRAME;
pub use stack::{RestOfStack, Walked};
use stack::{StackFinder, Subject};
use triggers::{Trace, Triggers};

use crate::{Payload, PerfRecord, RawSample, Task};

#[derive(Clone, Copy)]
struct Located {
    sample: Sample,
    root: Root,
    /// Otherwise the rules leave it out.
    counts: bool,
}

pub struct Recorder {
    clock_start: u64,
    processes: Processes,
    libraries: Libraries,
    finder: StackFinder,
    interner: Interner,
    waits: waits::Waits,
    /// By [`Unsampled`](rprof_profile::Unsampled), once it has been used.
    unsampled: [Option<StackId>; 3],
    next_thread: ThreadId,
    new_threads: Vec<Thread>,
    new_samples: Vec<Sample>,
    new_jitdumps: Vec<(Process, PathBuf)>,
    parts: PartTracker,
    pub triggers: Triggers,
    /// What was lost and throttled. The source adds what it alone knows.
    pub tallies: IndexVec<EventId, Tally>,
    pub sample_count: u64,
    pub cut_count: u64,
}

impl Recorder {
    pub fn new(unwinding: Unwinding, event_count: usize, clock_start: u64) -> Self {
        Self {
            clock_start,
            processes: Processes::default(),
            libraries: Libraries::new(),
            finder: StackFinder::new(unwinding),
            interner: Interner::default(),
            waits: waits::Waits::default(),
            unsampled: [None; 3],
            next_thread: ThreadId::new(0),
            new_threads: Vec::new(),
            new_samples: Vec::new(),
            new_jitdumps: Vec::new(),
            parts: PartTracker::new(),
            triggers: Triggers::default(),
            tallies: vec![Tally::default(); event_count].into(),
            sample_count: 0,
            cut_count: 0,
        }
    }

    /// Observations have to come in order of time.
    pub fn observe(&mut self, perf_record: PerfRecord, host: &mut impl Host) {
        let PerfRecord { time, task, event, payload } = perf_record;
        match payload {
            Payload::Sample(_) if self.triggers.ignores(task) => {}
            Payload::Sample(sample) => {
                let located = self.locate(time, task, event, &sample, host);
                self.keep(located);
            }
            Payload::Switch(switch) => self.switched(time, task, event, switch, host),
            Payload::Mmap(mapping) => self.map(task, &mapping, host),
            Payload::Fork { parent } => {
                self.forked(task, parent, host);
                if self.knows(parent.pid) {
                    self.triggers.born(task, parent);
                    self.enrol(task, host);
                }
            }
            Payload::Comm { name, exec } => {
                self.processes.named(task, name, exec, host);
                if exec {
                    self.triggers.executed(task);
                    self.enrol(task, host);
                }
            }
            Payload::Exit => {
                self.waits.forget(task);
                self.triggers.exited(task);
                self.exited(task);
            }
            Payload::Throttle => self.tallies[event].throttled += 1,
            Payload::Lost(count) => {
                self.tallies[event].lost = self.tallies[event].lost.saturating_add(count);
                self.doubt_mappings();
            }
        }
        self.apply_boundaries(time);
    }

    /// Callgrind numbers the files of threads in the order of their births.
    fn enrol(&mut self, task: Task, host: &mut impl Host) {
        if self.triggers.rules().per_thread {
            self.thread_id(task, host);
        }
    }

    fn thread_id(&mut self, task: Task, host: &mut impl Host) -> ThreadId {
        let process = self.processes.of(task, host);
        let thread = process.threads.get_mut(&task.tid).expect("the process has the thread");
        *thread.id.get_or_insert_with(|| {
            let (name, process) = (thread.name.clone(), process.name.clone());
            self.new_threads.push(Thread { pid: task.pid, tid: task.tid, name, process });
            self.next_thread += 1;
            self.next_thread - 1
        })
    }

    /// Finds a sample's stack and thread, without adding it to the profile.
    fn locate(
        &mut self,
        time: u64,
        task: Task,
        event: EventId,
        sample: &RawSample,
        host: &mut impl Host,
    ) -> Located {
        self.meet(task, host);
        let process = self.processes.of(task, host);
        let (regions, libraries) = (&process.regions, &mut self.libraries);
        let root = self.finder.find(Subject { task, time, sample, regions, libraries }, host);

        let thread = process.threads.get_mut(&task.tid).expect("the process has the thread");
        let addresses = &self.finder.addresses;
        let counts = self.triggers.admits(task, sample, Trace { root, addresses, regions });
        let addresses = if counts { &addresses[..] } else { &[] };
        let stack = self.interner.intern(root, addresses, &mut thread.latest, regions, libraries);
        let thread = thread.id.unwrap_or_else(|| self.thread_id(task, host));
        self.apply_boundaries(time);
        let time = time.saturating_sub(self.clock_start);
        let sample = Sample { time, weight: sample.weight, count: 1, stack, thread, event };
        Located { sample, root, counts }
    }

    fn keep(&mut self, Located { sample, root, counts }: Located) {
        if !counts {
            self.triggers.dropped += 1;
            return;
        }
        self.parts.note_cost();
        if sample.event == 0 {
            self.triggers.gathered(sample.weight);
        }
        self.new_samples.push(sample);
        self.sample_count += u64::from(sample.count);
        self.cut_count += u64::from(matches!(root, Root::Truncated(_)));
    }

    /// Everything that is new since the last call.
    pub fn flush(&mut self) -> Batch {
        self.settle_waits();
        self.refresh_mappings();
        let announced = self.libraries.take_announced().into_iter();
        let (libraries, sources) = announced.map(|(id, lib, source)| (lib, (id, source))).unzip();
        let (frames, stacks) = self.interner.take_new();
        let records = [
            record(Record::Threads, take(&mut self.new_threads)),
            record(Record::Libraries, libraries),
            record(Record::Frames, frames.iter().map(|&(_, frame)| frame).collect()),
            record(Record::Stacks, stacks.clone()),
            record(Record::Samples, take(&mut self.new_samples)),
            record(Record::Calls, self.parts.take_calls()),
        ];
        let (jitdumps, address_spaces) =
            (take(&mut self.new_jitdumps), self.interner.take_address_spaces());
        let unnamed = Unnamed { sources, jitdumps, frames, stacks, address_spaces };
        Batch { records: records.into_iter().flatten().collect(), unnamed }
    }
}

fn record<T>(kind: fn(Vec<T>) -> Record, items: Vec<T>) -> Option<Record> {
    (!items.is_empty()).then(|| kind(items))
}
