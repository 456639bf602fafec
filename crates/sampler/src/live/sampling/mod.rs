//! Samples the target's threads so that the weights add up to what they used.
//!
//! An inherited event begins a whole period in each thread and on each CPU, and keeps that period
//! for life. Left alone it misses short tasks, and can lock to the program's rhythm. So:
//!
//! - [`events`] keeps changing the periods, by the rules in [`period`];
//! - [`tuner`] shortens them while tasks are short, and has long-lived threads get events of their
//!   own, for which [`inheritance`] knows who has inherited what;
//! - [`accounting`] weighs each sample, and finds the running time that has none;
//! - [`unsampled`] turns that time into rows of the profile, with [`kernel_cycles`] and [`clock_rates`];
//! - [`stackless`] keeps the addresses of samples that a crowd makes the rings lose, and without it
//!   [`copy_limit`] shortens the crowd's stack copies;
//! - [`switch_limit`] does without PERF_RECORD_SWITCH while that would slow the target;
//! - [`timer_limit`] lengthens the periods of threads that switch so often that the timer slows them.

mod accounting;
mod clock_rates;
mod copy_limit;
mod events;
mod inheritance;
mod kernel_cycles;
mod period;
mod scaling;
mod stackless;
mod switch_limit;
mod timer_limit;
mod tuner;
mod unsampled;

use std::collections::VecDeque;

use accounting::{Accounting, EventKind, Hidden};
use clock_rates::ClockRates;
use events::Events;
pub use events::{EventOutput, Start};
use inheritance::Inheritance;
use nix::errno::Errno;
use rprof_profile::{EventId, IndexVec, Rate, Record, Tally, Unit};
use scaling::Scaling;
use stackless::Stackless;
use switch_limit::SwitchLimit;
use timer_limit::TimerLimit;
use tuner::PeriodTuner;
pub use unsampled::Totals;
use unsampled::UnsampledCost;

use super::events::plan::EventPlan;
use super::events::set::{Generation, is_replaceable};
use super::rings::{Origin, Rings};
use super::{Error, now, proc};
use crate::decode::{Layout, Raw, Stamp};
use crate::recorder::{ActivityTracker, Renumbering, TRAP};
use crate::sys::EventTarget;
use crate::{Hooks, Host, Payload, PerfRecord, Recorder, Switch, Task};

/// Reading more descriptors than this at each flush takes milliseconds.
const QUICKLY_READ: usize = 4096;

/// An event on a CPU still samples a thread after its exit is reported. So that is passed on only
/// after this many later ones.
const EXITS_HELD: usize = 256;

/// No thread id is used twice within this many nanoseconds, so a shorter pause hides no stranger.
const BRIEF_PAUSE: u64 = 1_000_000_000;

pub struct Sampling {
    events: Events,
    layouts: IndexVec<EventId, Layout>,
    is_of_scheduler: IndexVec<EventId, bool>,
    accounting: Accounting,
    inheritance: Inheritance,
    tuner: PeriodTuner,
    unsampled: UnsampledCost,
    scaling: Scaling,
    switch_limit: SwitchLimit,
    timer_limit: TimerLimit,
    stackless: Stackless,
    flushes: usize,
    /// Only if events belong to CPUs. See [`EXITS_HELD`].
    held_exits: Option<VecDeque<Task>>,
    /// The processes among the newest of those, each with its time.
    ended: Vec<(u32, u64)>,
    /// If set, other processes are left out.
    pub only_pids: Option<Vec<u32>>,
}

impl Sampling {
    pub fn new(plan: EventPlan, cpus: &[u32], is_wide: bool) -> Self {
        let kinds = plan.events.iter_enumerated().map(|(id, config)| {
            let period = match config.event.rate {
                Rate::Period(period) => Some(period),
                Rate::Frequency(_) => events::nominal(&plan, id),
            };
            let is_clock = config.event.unit == Unit::Nanoseconds && Some(id) != plan.waiting;
            EventKind {
                clock: period.filter(|_| is_clock),
                measures_time: config.spec.measures_time(),
                // A clock that takes turns with its group is scaled, which makes up for its gaps.
                missed: config
                    .missed_samples()
                    .filter(|_| !is_clock || !plan.can_be_multiplexed(id)),
                is_adjusted: config.attr().freq() != 0 && config.spec.is_hardware(),
                lacks_kernel: config.lacks_kernel_cycles(),
            }
        });
        let nominal = events::nominals(&plan).next();
        let mut accounting = Accounting::new(kinds.collect(), cpus, is_wide);
        if let Some(cycles) = plan.estimated_cycles() {
            accounting.clock_rates = ClockRates::new(cycles, cpus);
        }
        Self {
            accounting,
            layouts: plan.layouts(),
            is_of_scheduler: plan
                .events
                .iter()
                .map(|it| it.spec.name.starts_with("sched:"))
                .collect(),
            unsampled: UnsampledCost::new(plan.events.len()),
            events: Events::new(plan),
            inheritance: Inheritance::default(),
            scaling: Scaling::default(),
            switch_limit: SwitchLimit::default(),
            timer_limit: TimerLimit::default(),
            stackless: Stackless::default(),
            flushes: 0,
            tuner: PeriodTuner::new(nominal, cpus.len()),
            held_exits: is_wide.then(VecDeque::new),
            ended: Vec::new(),
            only_pids: None,
        }
    }

    /// Goes on as if the machine had these CPUs.
    #[cfg(test)]
    pub fn simulate_cpus(&mut self, cpus: &[u32]) {
        self.accounting = Accounting::new(self.accounting.kinds.clone(), cpus, false);
    }

    pub fn plan(&self) -> &EventPlan {
        &self.events.plan
    }

    /// Any of its records begins and ends as these do.
    pub fn layout(&self) -> Layout {
        self.layouts[0]
    }

    /// Opens disabled events on CPUs.
    pub fn cover_cpus(&mut self, scope: EventTarget, event_output: EventOutput) -> nix::Result<()> {
        let generation = Generation { number: 0, has_all: true };
        self.events.open((scope, generation), u64::MAX, Start::WhenEnabled, event_output)
    }

    /// Opens every event on a thread that has none. Returns false if it has exited.
    pub fn cover_thread(
        &mut self,
        task: Task,
        start: Start,
        event_output: EventOutput,
    ) -> Result<bool, Error> {
        let generation = Generation { number: self.inheritance.generation, has_all: true };
        // A program that has just been launched may start its tasks before rprof can react, and a
        // thread of an idle pool may run only once. But samples must not crowd out the hits of probes.
        let may_be_brief = || start == Start::AtExec || proc::state(task) != Some('R');
        let period = if !self.plan().has_probes && may_be_brief() {
            period::SHORTEST_MEAN
        } else {
            u64::MAX
        };
        self.limit_copies(event_output);
        match self.events.open(
            (EventTarget::Thread(task.tid), generation),
            period,
            start,
            event_output,
        ) {
            Ok(()) => self.inheritance.opened(task, now(), false),
            Err(Errno::ESRCH) => return Ok(false),
            Err(errno) => return Err(Error::of_task(errno, task)),
        }
        // It may still be idle when its events are replaced.
        if start != Start::AtExec {
            self.inheritance.note_alive(task, now()).period = period;
        }
        // Once it is sampled, it may keep the recorder from its first reading.
        if start != Start::WhenEnabled {
            self.forecast(event_output.rings);
        }
        Ok(true)
    }

    /// `roots` were launched or attached to. `is_whole` if all that they do is recorded.
    pub fn begin(&mut self, roots: &[u32], has_run: bool, is_whole: bool) {
        let running = if has_run { self.inheritance.processes() } else { Vec::new() };
        self.unsampled.begin(roots, &running, is_whole);
    }

    pub fn set_enabled(&mut self, enabled: bool) -> nix::Result<()> {
        self.events.set.set_enabled(enabled)?;
        if enabled {
            // What ran before now is no part of the recording.
            self.unsampled.is_whole = false;
            self.accounting.set_enabled(true, now());
            self.inheritance.records_lost(now().saturating_sub(BRIEF_PAUSE));
        }
        Ok(())
    }

    /// To be called once the records from before `time`, when the events were disabled, are read.
    pub fn disabled(&mut self, time: u64) {
        self.accounting.set_enabled(false, time);
    }

    /// The threads that are alive, as far as records have told.
    pub fn tasks(&self) -> impl ExactSizeIterator<Item = Task> {
        self.inheritance.threads().map(|thread| thread.task)
    }

    pub fn knows(&self, task: Task) -> bool {
        self.inheritance.knows(task.tid)
    }

    /// The first event stands for those that are not sampled.
    fn event(&self, id: u64) -> EventId {
        self.events.event(id).flatten().unwrap_or(EventId::new(0))
    }

    pub fn owns(&self, id: u64) -> bool {
        self.events.event(id).is_some()
    }

    /// The record as it is, if it is of one of these events.
    pub fn decode<'r>(&self, raw: Raw<'r>) -> Option<PerfRecord<'r>> {
        let event = self.events.event(self.layout().id(raw)?)??;
        self.layouts[event].decode(raw, event)
    }

    /// What the recorder should be told of a record of one of these events.
    pub fn admit<'r>(
        &mut self,
        cpu: u32,
        stamp: Stamp,
        raw: Raw<'r>,
        stands_for: u64,
        activity: &mut ActivityTracker,
    ) -> Option<PerfRecord<'r>> {
        let event = self.event(stamp.id);
        let leader = self.events.leader_of(stamp.id);
        let has_stack = stands_for > 0 && leader.is_none();
        let layout =
            if has_stack { self.layouts[event] } else { self.layouts[event].without_stack() };
        let mut record = layout.decode(raw, event)?;
        let PerfRecord { task, time, .. } = record;
        let is_left_out = self.only_pids.as_ref().is_some_and(|pids| !pids.contains(&task.pid));
        let is_wide = self.held_exits.is_some();
        // Linux 5.10 also gives a thread's tracepoints the samples of any stranger that wakes it.
        if raw.is_sample() && !is_wide && self.is_of_scheduler[event] && !self.knows(task) {
            return None;
        }
        let has_switches = if raw.is_sample() {
            self.accounting.has_switches_on(cpu)
        } else {
            self.has_switches()
        };
        if !is_left_out && has_switches {
            follow(activity, cpu, stamp, &record);
            if !matches!(record.payload, Payload::Switch(_)) {
                self.accounting.note_running(cpu, stamp.task, time);
            }
        }
        record.payload = match record.payload {
            Payload::Sample(sample) if is_left_out => {
                self.accounting.dropped[event] += sample.weight;
                return None;
            }
            _ if is_left_out => return None,
            Payload::Sample(mut sample) => {
                if leader.is_some() {
                    sample.is_stackless = true;
                    self.stackless.note_sample(cpu);
                }
                let id = leader.unwrap_or(stamp.id);
                let overflow = self.events.overflow(id, task.tid, time, &sample)?;
                let weighed = self.accounting.weigh(cpu, task, time, overflow);
                let is_stuck = |(_, samples)| {
                    overflow.is_inherited && samples > self.events.samples_a_period()
                };
                if !is_wide {
                    let period = self.inheritance.note_alive(task, time).period;
                    if weighed.is_none_or(is_stuck) {
                        self.tuner.note_stuck(weighed.map(|_| period));
                    }
                }
                sample.weight = Some(weighed?.0 * stands_for).filter(|_| stands_for > 0)?;
                match self.plan().waking {
                    Some((id, it)) if id == event => Payload::Wakeup(it.wakee(sample.raw)?, sample),
                    _ if Some(event) == self.plan().waiting => {
                        Payload::Switch(Switch::Leaving(sample))
                    }
                    _ => Payload::Sample(sample),
                }
            }
            Payload::Switch(_) if !self.accounting.has_switches() => return None,
            Payload::Switch(switch) => {
                let is_in = matches!(switch, Switch::Resumed);
                if is_in && !is_wide {
                    self.inheritance.note_alive(task, time);
                }
                let is_new = self.accounting.switch(cpu, task, time, is_in);
                record.event = self.plan().waiting.filter(|_| is_new)?;
                Payload::Switch(switch)
            }
            Payload::Fork { parent } => {
                self.switch_limit.have_tasks_changed = true;
                match &mut self.held_exits {
                    Some(held) => held.retain(|it| it.tid != task.tid),
                    None => {
                        let period_of = |it: &inheritance::ThreadEvents| {
                            self.events.period_of((it.generation, it.root), time)
                        };
                        let child = self.inheritance.fork((task, parent), time, period_of);
                        self.accounting.born(task, self.events.mean(child.period));
                        // It may be gone before the next round, and its parent may have more.
                        self.tuner.parents.push(parent);
                        self.end_long_period(child.root);
                    }
                }
                Payload::Fork { parent }
            }
            Payload::Exit => {
                if let Some(held) = &mut self.held_exits {
                    self.ended.extend((task.tid == task.pid).then_some((task.pid, time)));
                    held.push_back(task);
                    record.task = (held.len() > EXITS_HELD).then(|| held.pop_front())??;
                }
                Payload::Exit
            }
            Payload::Comm { name, exec } => {
                if exec && !is_wide {
                    self.accounting.executed(cpu, task, time);
                    self.inheritance.executed(task, time);
                }
                Payload::Comm { name, exec }
            }
            payload => payload,
        };
        Some(record)
    }

    /// Says that a thread's events have ended. Returns whether it was known to be alive.
    pub fn exited(&mut self, task: Task, time: u64) -> bool {
        self.switch_limit.have_tasks_changed = true;
        self.timer_limit.parents.remove(&task.tid);
        let is_known = self.inheritance.exit(task.tid);
        self.accounting.note_run_time(task, time, None);
        let run_time = self.accounting.run_time_of(task.tid);
        self.accounting.hidden.extend(is_known.then(|| Hidden::exit(task, time, run_time)));
        self.accounting.close(task.tid, time);
        self.events.exited(self.inheritance.generation, task.tid);
        is_known
    }

    /// Says that the running thread has come to a probe.
    pub fn probe_hit(&mut self, cpu: u32, time: u64) {
        self.accounting.deduct(cpu, time, TRAP);
        self.unsampled.is_whole = false;
    }

    /// Says that a ring may lack records up to `time`, or from now on if that is not known yet.
    pub fn lost(&mut self, origin: Origin, time: Option<u64>) {
        if origin.has_samples {
            self.accounting.lost_until(origin.cpu, time.unwrap_or(u64::MAX));
        } else if origin.is_stackless() {
            self.accounting.stackless_lost(origin.cpu);
        }
        // A ring that has no room for a sample mostly has room for the other records.
        if origin.has_side_band && (!origin.has_samples || time.is_some()) {
            self.accounting.forget_current(origin.cpu, time.is_none());
            self.unsampled.is_whole = false;
            if let Some(time) = time {
                self.inheritance.records_lost(time);
            }
        }
    }

    /// Takes a PERF_RECORD_LOST from a ring of samples, and returns its event and how many
    /// samples are missing.
    pub fn samples_lost(&mut self, cpu: u32, stamp: Stamp, count: u64) -> (EventId, u64) {
        let (event, (count, is_covered)) =
            (self.event(stamp.id), self.stackless.end_loss(cpu, count));
        self.accounting.end_loss(cpu, stamp.time, is_covered);
        self.accounting.samples_lost(cpu, event, stamp.time, count);
        let is_recorded = event.index() < self.plan().recorded().len();
        (self.plan().waiting.filter(|_| !is_recorded).unwrap_or(event), count)
    }

    /// Says that every record up to `time` has been read.
    pub fn end_round(&mut self, time: u64) {
        self.accounting.end_round(time);
    }

    /// To be called before the recorder hears of the exit of a thread.
    pub fn pass_on_gaps(&mut self, recorder: &mut Recorder<impl Hooks>, host: &mut impl Host) {
        self.ended.drain(..).for_each(|(pid, time)| recorder.process_ended(pid, time));
        for gap in self.accounting.gaps.drain(..) {
            if is_comparable(&self.events.plan, gap.event) {
                self.unsampled.add(recorder.collected_thread(gap.task, host), gap, recorder);
            }
        }
        for hidden in self.accounting.hidden.drain(..) {
            if self.unsampled.is_whole {
                self.unsampled.add_hidden(recorder.collected_thread(hidden.task, host), hidden);
            }
        }
    }

    /// Whether a BPF program can be put on the events of every thread at any time.
    pub fn is_replaceable(&self) -> bool {
        self.held_exits.is_none() && is_replaceable(&self.plan().events.raw)
    }

    /// Whether the BPF program has been put on any event.
    pub fn has_run_program(&self) -> bool {
        self.events.has_run_program
    }

    /// Has the events replaced, as they must be for their BPF program to change.
    pub fn demand_replacement(&mut self) {
        self.tuner.is_demanded = true;
        (self.accounting.taken, self.accounting.missed) = (0, 0);
    }

    /// Whether the kernel has dropped samples since then, as it does when a BPF program cannot run.
    pub fn drops_samples(&self) -> bool {
        self.accounting.missed >= 16 && self.accounting.missed * 32 >= self.accounting.taken
    }

    /// Whether [`Sampling::adapt`] has more to do.
    pub fn is_adapting(&self) -> bool {
        self.tuner.is_replacing || self.tuner.is_demanded || !self.inheritance.is_covered()
    }

    /// Tells the rings what to expect.
    pub fn forecast(&self, rings: &Rings) {
        self.events.forecast(rings, self.inheritance.threads().len());
    }

    /// Suits the events to what the target has done up to `time`. Returns for how many nanoseconds
    /// that need not be done again, whatever the side-band records say.
    pub fn adapt(&mut self, time: u64, event_output: EventOutput) -> u64 {
        self.tuner.is_demanded |= self.limit_copies(event_output);
        self.suit_stackless(event_output.rings);
        let parts = (&mut self.events, &mut self.inheritance, &mut self.accounting);
        self.tuner.adapt(parts, time, event_output)
    }

    /// Takes note of what /proc says that the target has used so far.
    pub fn read_cpu_time(&mut self) {
        self.unsampled.read_cpu_time(&self.events.plan, || self.inheritance.processes());
    }

    /// To be called just before the rings are read for [`Sampling::settle`].
    pub fn totals(&mut self, is_final: bool) -> Totals {
        if !is_final {
            self.read_cpu_time();
        }
        let Events { plan, set, .. } = &self.events;
        let needs_count =
            |id: EventId| plan.events[id].event.unit == Unit::Count && is_comparable(plan, id);
        self.flushes += 1;
        let is_due = self.flushes.is_multiple_of(1 + set.descriptors() / QUICKLY_READ);
        let readings =
            ((is_final || is_due) && plan.events.indices().any(needs_count)).then(|| set.read());
        let count = |id| Some(readings.as_ref().filter(|_| needs_count(id))?[id]?.count);
        Totals { counts: plan.events.indices().map(count).collect(), is_final }
    }

    /// Gives the recorder the cost that has no sample, as far as that is known by `time`.
    pub fn settle(
        &mut self,
        totals: &Totals,
        time: u64,
        recorder: &mut Recorder<impl Hooks>,
        host: &mut impl Host,
    ) {
        if totals.is_final {
            self.accounting.close_all(time);
        }
        self.accounting.settle_hidden(time);
        self.pass_on_gaps(recorder, host);
        self.unsampled.settle(&self.events.plan, &self.accounting, totals, recorder);
    }

    pub fn renumber(&mut self, ids: &mut Renumbering) {
        self.unsampled.renumber(ids);
    }

    /// Scales the newest samples of events that had to take turns, and marks those events.
    pub fn scale<'r>(
        &mut self,
        records: impl IntoIterator<Item = &'r mut Record>,
        tallies: &mut IndexVec<EventId, Tally>,
    ) {
        // One event takes turns only with those of another program, and keeps its shares.
        let (set, events) = (&self.events.set, self.events.set.multiplexable_events());
        if events > 1 || events == 1 && set.descriptors() <= QUICKLY_READ {
            self.scaling.apply(&set.read(), records, tallies);
        }
    }

    /// Adds what the kernel counted and, if `rings` cannot be sure of it, what it lost. A ring's
    /// own figure takes every lost record for a sample, so it is not used `with_hits`.
    pub fn complete(&self, tallies: &mut [Tally], rings: &Rings, with_hits: bool) {
        for ((event, reading), tally) in self.events.set.read().into_iter_enumerated().zip(tallies)
        {
            let Some(reading) = reading else { continue };
            let count = reading.count.saturating_sub(self.accounting.dropped[event]);
            let count = if tally.multiplexed.is_some() { reading.scale(count) } else { count };
            let is_clock = self.plan().events[event].event.unit == Unit::Nanoseconds;
            let count = if is_clock { self.accounting.without_switches(count) } else { count };
            tally.counted = is_comparable(self.plan(), event).then_some(count);
            // Some kernels count missed timer ticks here too, which are in the next sample's weight.
            if rings.may_hide_losses() {
                tally.lost = tally.lost.max(reading.lost.saturating_sub(self.stackless.taken));
            }
            // Before Linux 6.0 an event tells of no losses.
            if (with_hits || rings.are_shared()) && reading.lost > 0 {
                tally.lost = tally.lost.min(reading.lost);
            }
        }
    }
}

/// Tells `activity` what a record shows of the threads on a CPU.
fn follow(
    activity: &mut ActivityTracker,
    cpu: u32,
    Stamp { task, time, .. }: Stamp,
    record: &PerfRecord,
) {
    match record.payload {
        Payload::Switch(Switch::Blocked) => activity.leaves(cpu, task.tid, time, false),
        Payload::Switch(Switch::Preempted) => activity.leaves(cpu, task.tid, time, true),
        Payload::Exit => activity.vacate(cpu, time),
        _ => activity.runs(cpu, task.tid, time),
    }
    if let Payload::Fork { .. } = record.payload {
        activity.is_born(record.task.tid, time);
    }
}

/// Whether an event's count is a measure of what its samples miss. The scheduler's tracepoints also
/// count for the thread that is woken.
fn is_comparable(plan: &EventPlan, event: EventId) -> bool {
    let config = &plan.events[event];
    Some(event) != plan.waiting
        && !(config.spec.is_traced() && config.event.rate == Rate::Period(1))
}
