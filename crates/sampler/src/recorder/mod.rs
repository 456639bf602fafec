//! [`PerfRecord`]s in, profile records out. It reads no clock and opens no file: what it needs
//! beyond the records it asks of a [`Host`].

mod activity;
mod address_spaces;
mod backtrace;
mod batch;
mod branches;
mod calls;
mod hooks;
mod host;
mod interning;
mod lifetimes;
mod parts;
mod scheduling;
mod segments;
mod stack;
#[cfg(test)]
mod tests;
mod timed_calls;
mod unwinder;
mod waits;

use std::mem::take;

pub use activity::ActivityTracker;
use address_spaces::AddressSpaces;
pub use address_spaces::{LibraryIndex, Region, Regions};
pub use batch::{Batch, Unnamed};
use branches::BranchInterner;
use calls::CallCounter;
pub use hooks::{Callchain, Hit, HitMeaning, Hooks, NewMapping, NoHooks};
pub use host::{Backing, Host, RestOfStack, Walk};
use interning::Interner;
use lifetimes::Lifetimes;
use parts::Parts;
use rprof_address::RuntimeAddress;
use rprof_profile::{
    Action, EventId, IndexVec, PartBoundary, Record, Root, Sample, Scope, StackId, Tally, ThreadId,
    Unsampled, Unwinding,
};
pub use segments::Renumbering;
pub use stack::RawFrame;
use stack::{SampleContext, StackWalker, Unwound};
use timed_calls::CallTimer;
pub(crate) use timed_calls::TRAP;
pub use timed_calls::{CallSiteKind, TimedEntry, TimedHit, TimedInstruction};
pub use unwinder::{MappedCode, Unwinder};
pub use waits::Reason;
use waits::{KernelPaths, Waits};

use crate::{Payload, PerfRecord, RawSample, Task, UserState};

pub struct Recorder<H = NoHooks> {
    pub hooks: H,
    /// Time zero, on the clock of the samples.
    clock_start: u64,
    spaces: AddressSpaces,
    walker: StackWalker,
    interner: Interner,
    pub(crate) waits: Waits,
    kernel_paths: KernelPaths,
    pub(crate) activity: ActivityTracker,
    pub(crate) lifetimes: Lifetimes,
    calls: CallCounter,
    pub(crate) timer: CallTimer,
    branches: BranchInterner,
    parts: Parts,
    new_samples: Vec<Sample>,
    /// What was lost and throttled. The source adds what it alone knows.
    pub tallies: IndexVec<EventId, Tally>,
    pub sample_count: u64,
    pub truncated_count: u64,
    /// How many samples the hooks have left out.
    pub dropped_count: u64,
}

impl Recorder {
    pub fn new(unwinding: Unwinding, event_count: usize, clock_start: u64) -> Self {
        Self::with_hooks(NoHooks, unwinding, event_count, clock_start)
    }
}

impl<H: Hooks> Recorder<H> {
    pub fn with_hooks(
        hooks: H,
        unwinding: Unwinding,
        event_count: usize,
        clock_start: u64,
    ) -> Self {
        Self {
            hooks,
            clock_start,
            spaces: AddressSpaces::default(),
            walker: StackWalker::new(unwinding),
            interner: Interner::default(),
            waits: Waits::default(),
            kernel_paths: KernelPaths::default(),
            activity: ActivityTracker::new(clock_start),
            lifetimes: Lifetimes::default(),
            calls: CallCounter::default(),
            timer: CallTimer::default(),
            branches: BranchInterner::default(),
            parts: Parts::default(),
            new_samples: Vec::new(),
            tallies: vec![Tally::default(); event_count].into(),
            sample_count: 0,
            truncated_count: 0,
            dropped_count: 0,
        }
    }

    /// Records have to come in order of time.
    pub fn observe(&mut self, record: PerfRecord, host: &mut impl Host) {
        let PerfRecord { time, task, event, payload } = record;
        match payload {
            Payload::Sample(_) if self.hooks.ignores(task) => self.dropped_count += 1,
            Payload::Sample(sample) => {
                let unwound = self.unwind(time, task, event, &sample, host);
                self.keep(unwound);
                if let Some(user) = &sample.user {
                    self.timer.see(task.tid, user.registers.sp(), user.stack);
                }
                if unwound.counts && !sample.branches.is_empty() && !sample.branches.is_call_stack()
                {
                    self.keep_branches(task, &sample, host);
                }
            }
            Payload::Switch(switch) => self.switch(time, task, event, switch, host),
            Payload::Wakeup(wakee, sample) => self.wakeup(time, task, wakee, sample, host),
            Payload::Mmap(mapping) => {
                self.spaces.map(task, &mapping, host);
                self.report_mappings();
            }
            Payload::Fork { parent } => {
                self.spaces.processes.forked(task, parent);
                if task.pid != parent.pid {
                    self.lifetimes.forked(task.pid, parent.pid, self.since_start(time));
                }
                if let Some(process) = self.spaces.processes.get(parent.pid) {
                    self.hooks.forked(time, task, parent, &process.regions);
                    self.number_new_thread(task, host);
                }
            }
            Payload::Comm { name, exec } => {
                self.spaces.processes.named(task, name, exec, host);
                if exec {
                    self.lifetimes.executed(task.pid);
                    self.timer.forget_thread(task);
                    self.hooks.executed(task);
                    self.number_new_thread(task, host);
                }
            }
            Payload::Exit => {
                self.waits.forget(task);
                self.timer.forget_thread(task);
                let is_last_thread = self.spaces.exited(task);
                if is_last_thread {
                    self.process_ended(task.pid, time);
                }
                self.hooks.exited(task, is_last_thread);
            }
            Payload::Throttle => self.tallies[event].throttled += 1,
            Payload::Lost(count) => {
                self.tallies[event].lost = self.tallies[event].lost.saturating_add(count);
                self.mark_mappings_stale();
            }
        }
        self.apply_boundaries(time);
    }

    /// Notes the time alone. Its threads and mappings stay until its exit is observed.
    pub(crate) fn process_ended(&mut self, pid: u32, time: u64) {
        self.lifetimes.exited(pid, self.since_start(time));
    }

    /// Takes the hit of a probe, in its place in time among the records. The probe has been there
    /// from `since` on.
    pub fn hit(&mut self, time: u64, task: Task, user: &UserState, host: &mut impl Host) {
        self.synthesize(task, host);
        let thread = self.spaces.processes.thread_id(task, host);
        let AddressSpaces { processes, libraries, .. } = &mut self.spaces;
        let regions = &processes.of(task, host).regions;
        let chain = self.calls.walk(user, regions, libraries);
        let caller = user.top_word().and_then(|it| regions.at(RuntimeAddress(it)));
        let caller = caller.and_then(|it| libraries.file_of(it.library)).map(|it| &**it.0);
        let hit = Hit { time, task, user, chain, caller };
        let HitMeaning { counts, timed } = self.hooks.hit(&hit);
        let elapsed = time.saturating_sub(self.clock_start);
        if let Some(timed) = timed {
            let watched_since =
                |call| Some(self.hooks.watched_since(&hit, call)?.saturating_sub(self.clock_start));
            self.timer.end(task, elapsed, (user, timed), watched_since);
        }
        let call = counts.then(|| self.calls.intern(&mut self.interner, regions, libraries));
        self.apply_boundaries(time);
        if let Some(stack) = call {
            self.calls.count(elapsed, thread, stack);
            self.parts.note_cost();
        }
        if let Some(timed) = timed {
            self.timer.begin(task, elapsed, (user, timed), call.map(|stack| (thread, stack)));
        }
    }

    fn since_start(&self, time: u64) -> u64 {
        time.saturating_sub(self.clock_start)
    }

    /// Asks the host what no record has told of a thread and its process, as perf does for a target
    /// that it attaches to. By the thread's first sample, it or its files may be gone.
    pub fn synthesize(&mut self, task: Task, host: &mut impl Host) {
        self.spaces.synthesize(task, host);
        self.report_mappings();
    }

    /// To be called when a PERF_RECORD_MMAP2 may have been lost, or not been written.
    pub fn mark_mappings_stale(&mut self) {
        self.spaces.processes.all().for_each(|process| process.stale = true);
    }

    pub fn regions(&self, pid: u32) -> Option<&Regions> {
        Some(&self.spaces.processes.get(pid)?.regions)
    }

    /// The stack of each living thread's latest sample.
    pub fn latest_stacks(&mut self) -> Vec<(ThreadId, StackId)> {
        self.spaces.processes.latest_stacks()
    }

    fn report_mappings(&mut self) {
        self.spaces.new_mappings.drain(..).for_each(|mapping| self.hooks.mapped(&mapping));
    }

    fn number_new_thread(&mut self, task: Task, host: &mut impl Host) {
        if self.hooks.numbers_threads_by_birth() {
            self.spaces.processes.thread_id(task, host);
        }
    }

    /// Finds a sample's stack and thread, without adding it to the profile.
    fn unwind(
        &mut self,
        time: u64,
        task: Task,
        event: EventId,
        sample: &RawSample,
        host: &mut impl Host,
    ) -> Unwound {
        self.synthesize(task, host);
        let AddressSpaces { processes, libraries, .. } = &mut self.spaces;
        let process = processes.of(task, host);
        let regions = &process.regions;
        let root = self.walker.walk(SampleContext { task, time, sample, regions, libraries }, host);
        if sample.branches.is_call_stack() && sample.user.is_none() && !sample.branches.is_empty() {
            branches::use_call_stack(sample, &mut self.walker.frames, regions, libraries);
        }

        let frames = &self.walker.frames[..];
        let counts = self.hooks.admits(task, sample, Callchain { root, frames, regions });
        let frames = if counts { frames } else { &[] };
        let thread = process.threads.get_mut(&task.tid).expect("the process has the thread");
        let stack = self.interner.intern(root, frames, &mut thread.latest, regions, libraries);
        let thread = thread.id.unwrap_or_else(|| processes.thread_id(task, host));
        self.apply_boundaries(time);
        let (weight, parallelism) = (sample.weight, self.activity.parallelism(task.tid));
        let sample =
            Sample { time, weight, count: 1, stack, thread, event, parallelism, is_wait: false };
        Unwound { sample, root, counts }
    }

    fn keep(&mut self, Unwound { mut sample, root, counts }: Unwound) {
        if !counts {
            self.dropped_count += 1;
            return;
        }
        sample.time = self.since_start(sample.time);
        self.parts.note_cost();
        self.hooks.kept(&sample);
        self.new_samples.push(sample);
        self.sample_count += u64::from(sample.count);
        self.truncated_count += u64::from(matches!(root, Root::Truncated(_)));
    }

    /// For the sample that has just been kept.
    fn keep_branches(&mut self, task: Task, raw: &RawSample, host: &mut impl Host) {
        let AddressSpaces { processes, libraries, .. } = &mut self.spaces;
        let sample = self.new_samples.last().expect("it was kept");
        self.branches.add(
            raw,
            sample,
            &mut self.interner,
            &processes.of(task, host).regions,
            libraries,
        );
    }

    /// The id of a thread, if the hooks would keep a sample of it that has no stack.
    pub fn collected_thread(&mut self, task: Task, host: &mut impl Host) -> Option<ThreadId> {
        let regions = &self.spaces.processes.of(task, host).regions;
        let chain = Callchain { root: Root::Unchecked, frames: &[], regions };
        let is_collected = self.hooks.admits(task, &RawSample::default(), chain);
        is_collected.then(|| self.spaces.processes.thread_id(task, host))
    }

    /// Adds cost that is known and has no sample. It gets a count of 0, and a frame that says why.
    pub fn add_unsampled(
        &mut self,
        (task, thread): (Task, ThreadId),
        (event, time): (EventId, u64),
        cause: Unsampled,
        weight: u64,
    ) {
        let stack = self.interner.unsampled(cause, &mut self.spaces.libraries);
        let parallelism = self.activity.parallelism(task.tid);
        let sample =
            Sample { time, weight, count: 0, stack, thread, event, parallelism, is_wait: false };
        self.keep(Unwound { sample, root: Root::Unchecked, counts: true });
    }

    /// Ends the parts that the hooks want ended, at `time`.
    pub fn apply_boundaries(&mut self, time: u64) {
        for (scope, action) in self.hooks.take_boundaries() {
            self.end_part(time, scope, action);
        }
    }

    /// Ends the part of `scope` after what has been observed so far.
    pub fn end_part(&mut self, time: u64, scope: Scope, action: Action) {
        self.waits.settle(time);
        self.keep_waits();
        if self.parts.end(scope, &action) {
            let (time, batch) = (self.since_start(time), self.flush());
            self.parts.ended.push((batch, PartBoundary { time, scope, action }));
        }
    }

    /// Whether nothing has been recorded since the latest boundary for all processes.
    pub fn is_part_empty(&self) -> bool {
        self.sample_count == 0 || self.parts.is_empty(Scope::All)
    }

    /// Each batch goes before its boundary, and all go before the next [`Recorder::flush`].
    pub fn take_ended(&mut self) -> Vec<(Batch, PartBoundary)> {
        take(&mut self.parts.ended)
    }

    /// Everything that is new since the last call.
    pub fn flush(&mut self) -> Batch {
        self.waits.settle(0);
        self.keep_waits();
        let sampled = self.new_samples.iter().filter(|sample| sample.count > 0);
        self.spaces.refresh(sampled.map(|sample| sample.time + self.clock_start).max());
        if self.spaces.libraries.has_many_new() {
            self.forget_unused_libraries();
        }
        let announced = self.spaces.libraries.take_announced().into_iter();
        let (libraries, sources) = announced.map(|(id, lib, source)| (lib, (id, source))).unzip();
        let (frames, stacks) = self.interner.take_new();
        let threads = self.spaces.processes.take_new_threads();
        let processes = self.lifetimes.take(&threads);
        let records = [
            record(Record::Threads, threads),
            record(Record::Processes, processes),
            record(Record::Libraries, libraries),
            record(Record::Frames, frames.iter().map(|&(_, frame)| frame).collect()),
            record(Record::Stacks, stacks.clone()),
            record(Record::Activity, self.activity.take()),
            record(Record::Waits, self.take_waits()),
            record(Record::Samples, take(&mut self.new_samples)),
            record(Record::Calls, self.calls.take()),
            record(Record::TimedCalls, self.timer.take()),
            record(Record::Branches, take(&mut self.branches.new_branches)),
            record(Record::BranchStacks, take(&mut self.branches.new_stacks)),
        ];
        let (jitdumps, address_spaces) =
            (take(&mut self.spaces.new_jitdumps), self.interner.take_address_spaces());
        let unnamed = Unnamed { sources, jitdumps, frames, stacks, address_spaces };
        Batch { records: records.into_iter().flatten().collect(), unnamed }
    }
}

fn record<T>(kind: fn(Vec<T>) -> Record, items: Vec<T>) -> Option<Record> {
    (!items.is_empty()).then(|| kind(items))
}
