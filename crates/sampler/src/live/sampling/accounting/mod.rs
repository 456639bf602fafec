//! Holds each thread's samples against the time that it ran, which PERF_RECORD_SWITCH tells. That
//! gives each sample its weight, and shows what no sample stands for.

mod hidden;
mod stream;
#[cfg(test)]
mod tests;
mod without_switches;

use std::collections::hash_map::Entry;

pub use hidden::Hidden;
use rprof_profile::{EventId, IndexVec, Unsampled};
use rustc_hash::FxHashMap;
pub use stream::{EventKind, Overflow};
use stream::{Stream, lead};

use super::clock_rates::ClockRates;
use super::stackless::SAFE_PERIOD;
use crate::Task;

/// A late timer, or a period that was begun anew, leaves a gap of fewer periods than this.
const LONGEST_GAP: u64 = 3;

/// Five of the scheduler's ticks, in nanoseconds.
const SHORT_PROCESS: u64 = 20_000_000;

/// The kernel's cycles are estimated for stretches of about this many nanoseconds of running time.
const STRETCH: u64 = 32_000_000;

/// Running time that samples do not account for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gap {
    pub task: Task,
    pub event: EventId,
    pub time: u64,
    pub cause: Unsampled,
    /// For [`Extent::Exact`], it is in the event's own unit.
    pub nanoseconds: u64,
    pub extent: Extent,
}

/// What is known of how much of its event a gap holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Exact,
    AtMost(u64),
    /// It is all the time of a stretch on one CPU, whose samples weigh this much.
    Beside {
        weight: u64,
        cpu: u32,
    },
}

struct OnCpu {
    cpu: u32,
    run_time: u64,
    streams: IndexVec<EventId, Stream>,
}

struct Account {
    task: Task,
    /// The mean period that it was born with.
    period: u64,
    /// A longer one than usual that it has now, or 0.
    long_period: u64,
    cpus: Vec<OnCpu>,
    /// How often it has got a CPU since its latest [`Hidden`] time.
    switches: u64,
    /// By clock: the weight of its samples without switches, less the running time that is known.
    advance: FxHashMap<EventId, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Current {
    /// No record has come yet. A thread that writes one has run since this time, if there is one.
    Unknown(Option<u64>),
    Running {
        task: Task,
        since: u64,
    },
    Left(u32),
    /// The side-band ring is full, so a sample says nothing of the time before or after it.
    Unrecorded,
}

#[derive(Clone, Copy)]
struct Cpu {
    current: Current,
    /// Up to this time its samples may have been lost.
    lost_until: u64,
    /// Up to this time some may lack a stackless one in their place.
    lacking_at: u64,
    /// Stackless samples are coming.
    has_stand_ins: bool,
    run_time: u64,
}

impl Cpu {
    /// Whether samples may be missing after the latest of a stream. One that `has_stackless` samples
    /// lacks none in the loss that is under way.
    fn has_lost(&self, stream: &Stream, has_stackless: bool) -> bool {
        stream.time < if has_stackless { self.lacking_at } else { self.lost_until }
    }

    /// The same between two samples, in a thread that was born with a mean `period`.
    fn is_losing(&self, stream: &Stream, period: u64) -> bool {
        self.has_lost(stream, stream.is_stackless || self.has_stand_ins && period < SAFE_PERIOD)
    }
}

#[derive(Default)]
pub struct Accounting {
    pub kinds: IndexVec<EventId, EventKind>,
    /// Events belong to CPUs, which are always running and have no gaps.
    is_wide: bool,
    cpus: Vec<Cpu>,
    /// When the latest stretch of running time began, and so any stream that is new.
    time: u64,
    accounts: FxHashMap<u32, Account>,
    /// What the last samples of threads stood for, beyond the ends of those threads.
    surplus: IndexVec<EventId, u64>,
    pub gaps: Vec<Gap>,
    pub hidden: Vec<Hidden>,
    /// The threads that have been born, or have moved to a CPU for the first time.
    pub starts: Vec<Task>,
    /// The running time of each thread that has exited.
    pub ended: Vec<u64>,
    /// Of all threads.
    pub run_time: u64,
    pub switches: u64,
    lacks_switches: bool,
    /// What was spent on rprof's behalf.
    deducted: u64,
    /// The weight of each event's samples, and of those that were dropped but are in its count.
    pub sampled: IndexVec<EventId, u64>,
    pub dropped: IndexVec<EventId, u64>,
    /// For each clock: the weight that it has found in context switches, beyond the running time.
    overrun: IndexVec<EventId, u64>,
    /// The running time of processes that have exited with too few of the scheduler's ticks to tell
    /// user time from system time.
    pub short_run_time: u64,
    /// For an event that [`EventKind::lacks_kernel`].
    pub clock_rates: ClockRates,
    /// How many samples came, and how many that were due did not, for no known reason.
    pub taken: u64,
    pub missed: u64,
}

impl Accounting {
    pub fn new(kinds: IndexVec<EventId, EventKind>, cpus: &[u32], is_wide: bool) -> Self {
        let cpu = Cpu {
            current: Current::Unknown(None),
            lost_until: 0,
            lacking_at: 0,
            has_stand_ins: false,
            run_time: 0,
        };
        let cpus = vec![cpu; cpus.iter().max().map_or(0, |&last| last as usize + 1)];
        let [sampled, dropped, surplus, overrun] = [(); 4].map(|()| vec![0; kinds.len()].into());
        Self { kinds, is_wide, cpus, sampled, dropped, surplus, overrun, ..Self::default() }
    }

    pub fn born(&mut self, task: Task, period: u64) {
        if let Entry::Vacant(entry) = self.accounts.entry(task.tid) {
            entry.insert(Account::new(task, period));
            self.starts.push(task);
        }
    }

    pub fn run_time_of(&self, tid: u32) -> u64 {
        self.accounts.get(&tid).map_or(0, |it| it.cpus.iter().map(|cpu| cpu.run_time).sum())
    }

    pub fn set_long_period(&mut self, tid: u32, period: u64) {
        self.accounts.entry(tid).and_modify(|account| account.long_period = period);
    }

    /// The mean over the CPUs that it has been on.
    pub fn run_time_a_cpu(&self, tid: u32) -> u64 {
        self.run_time_of(tid) / self.accounts.get(&tid).map_or(0, |it| it.cpus.len() as u64).max(1)
    }

    /// Whether a thread has had a sample from the events of `generation`.
    pub fn has_sample_of(&self, tid: u32, generation: u32) -> bool {
        let cpus = self.accounts.get(&tid).into_iter().flat_map(|it| &it.cpus);
        cpus.flat_map(|cpu| &cpu.streams).any(|it| it.id != 0 && it.generation == generation)
    }

    /// Says that the events were enabled by `time`, or were disabled.
    pub fn set_enabled(&mut self, on: bool, time: u64) {
        for cpu in 0..self.cpus.len() {
            if !on {
                self.advance(cpu as u32, time);
            }
            self.cpus[cpu].current = Current::Unknown(on.then_some(time));
        }
    }

    /// Says that `task` wrote a record. One that was running when its events were enabled has no
    /// record of getting its CPU.
    pub fn note_running(&mut self, cpu: u32, task: Task, time: u64) {
        let current = &mut self.cpus[cpu as usize].current;
        if let (Current::Unknown(since), false) = (*current, self.is_wide) {
            *current = Current::Running { task, since: since.unwrap_or(time).min(time) };
        }
    }

    /// Returns false if this is known already, from another tracking event of the same thread.
    pub fn switch(&mut self, cpu: u32, task: Task, time: u64, is_in: bool) -> bool {
        let (is_known, next) = match self.cpus[cpu as usize].current {
            _ if self.is_wide => return true,
            Current::Running { task: running, .. } if is_in && running == task => return false,
            _ if is_in => (false, Current::Running { task, since: time }),
            current => (current == Current::Left(task.tid), Current::Left(task.tid)),
        };
        if !is_in {
            self.note_running(cpu, task, time);
            self.catch_up(cpu, time);
        } else if let Some(account) = self.accounts.get_mut(&task.tid) {
            account.switches += 1;
            self.switches += 1;
        }
        self.cpus[cpu as usize].current = next;
        !is_known
    }

    /// Says that side-band records may have been lost, so that nobody knows what runs. If `is_full`,
    /// that goes on.
    pub fn forget_current(&mut self, cpu: u32, is_full: bool) {
        self.cpus[cpu as usize].current =
            if is_full { Current::Unrecorded } else { Current::Unknown(None) };
    }

    /// Whether the switches of a CPU are being recorded, and fit their ring.
    pub fn has_switches_on(&self, cpu: u32) -> bool {
        !self.lacks_switches && self.cpus[cpu as usize].current != Current::Unrecorded
    }

    /// Says that samples may be missing up to `time`.
    pub fn lost_until(&mut self, cpu: u32, time: u64) {
        self.cpus[cpu as usize].lost_until = time;
    }

    /// Says that stackless samples are missing too, from now on.
    pub fn stackless_lost(&mut self, cpu: u32) {
        self.cpus[cpu as usize].lacking_at = u64::MAX;
    }

    /// Ends a loss. If it `is_covered` by stackless samples, its gaps have another cause.
    pub fn end_loss(&mut self, cpu: u32, time: u64, is_covered: bool) {
        let state = &mut self.cpus[cpu as usize];
        state.lacking_at = if is_covered { time.min(state.lacking_at) } else { time };
        (state.lost_until, state.has_stand_ins) = (state.lacking_at, false);
    }

    /// Takes the count of a PERF_RECORD_LOST. Only the events of a CPU need it: those of a thread
    /// have its running time, which also tells whose the loss is.
    pub fn samples_lost(&mut self, cpu: u32, event: EventId, time: u64, count: u64) {
        if self.is_wide {
            let nanoseconds = count * self.on_cpu(Task::default(), cpu).0.streams[event].period;
            let (task, cause, extent) = (Task::UNKNOWN, Unsampled::Lost, Extent::Exact);
            self.gaps.push(Gap { task, event, time, cause, nanoseconds, extent });
        }
    }

    /// Says that the rings have had room again since `time`, and that all records up to it are in.
    pub fn end_round(&mut self, time: u64) {
        for cpu in 0..self.cpus.len() {
            self.catch_up(cpu as u32, time);
            let Cpu { current, lost_until, lacking_at, .. } = &mut self.cpus[cpu];
            if *current == Current::Unrecorded {
                *current = Current::Unknown(None);
            }
            (*lost_until, *lacking_at) = (time.min(*lost_until), time.min(*lacking_at));
        }
    }

    /// Lets any event take over, since the one that was listened to may be closed.
    pub fn forget_event_ids(&mut self) {
        let cpus = self.accounts.values_mut().flat_map(|account| &mut account.cpus);
        cpus.flat_map(|it| &mut it.streams).for_each(|stream| stream.id = 0);
    }

    /// Leaves out time that the running thread spent on rprof's behalf.
    pub fn deduct(&mut self, cpu: u32, time: u64, nanoseconds: u64) {
        self.catch_up(cpu, time);
        if let Current::Running { since, .. } = &mut self.cpus[cpu as usize].current {
            *since = time + nanoseconds;
            self.deducted += nanoseconds;
        }
    }

    fn on_cpu(&mut self, task: Task, cpu: u32) -> (&mut OnCpu, u64) {
        let new = || Account::new(task, u64::MAX);
        let Account { cpus, period, .. } = self.accounts.entry(task.tid).or_insert_with(new);
        let index = cpus.iter().position(|it| it.cpu == cpu).unwrap_or_else(|| {
            let streams =
                vec![Stream { time: self.time, ..Stream::default() }; self.kinds.len()].into();
            cpus.push(OnCpu { cpu, run_time: 0, streams });
            self.starts.extend((cpus.len() > 1 && !self.is_wide).then_some(task));
            cpus.len() - 1
        });
        (&mut cpus[index], *period)
    }

    /// Returns the thread that is running.
    fn advance(&mut self, cpu: u32, time: u64) -> Option<Task> {
        let Current::Running { task, since } = &mut self.cpus[cpu as usize].current else {
            return None;
        };
        let (task, ran) = (*task, time.saturating_sub(*since));
        self.time = *since;
        *since += ran;
        self.run_time += ran;
        self.cpus[cpu as usize].run_time += ran;
        self.on_cpu(task, cpu).0.run_time += ran;
        Some(task)
    }

    /// Accounts for a long stretch without a sample now, so that it gets the right time and part.
    fn catch_up(&mut self, cpu: u32, time: u64) {
        let Some(task) = self.advance(cpu, time) else { return };
        let state = self.cpus[cpu as usize];
        let long_period = self.accounts[&task.tid].long_period;
        for event in self.kinds.indices() {
            if self.kinds[event].lacks_kernel {
                let stretch = self.on_cpu(task, cpu).0.end_stretch((task, event, time), STRETCH);
                self.gaps.extend(stretch);
            }
            let kind @ EventKind { clock: Some(nominal), .. } = self.kinds[event] else { continue };
            let (OnCpu { run_time, streams, .. }, period) = self.on_cpu(task, cpu);
            let stream = &mut streams[event];
            // A long period that has just ended, or was inherited, shows only in its samples.
            let latest = if stream.period > 2 * nominal { stream.period } else { 0 };
            let longest_gap = LONGEST_GAP * nominal.max(long_period).max(latest);
            let overdue = run_time.saturating_sub(stream.accounted + longest_gap);
            if overdue >= nominal {
                stream.accounted += overdue;
                let cause = kind.cause(state.is_losing(stream, period));
                self.add_gap((task, event, time), cause, overdue, Extent::Exact);
            }
        }
    }

    fn add_gap(
        &mut self,
        (task, event, time): (Task, EventId, u64),
        cause: Option<Unsampled>,
        nanoseconds: u64,
        extent: Extent,
    ) {
        if let Some(cause) = cause.filter(|_| nanoseconds > 0 && !self.is_wide) {
            self.gaps.push(Gap { task, event, time, cause, nanoseconds, extent });
        }
    }

    /// The weight of a sample, and how many have come in a row with its period. `None` if another
    /// event samples the same.
    pub fn weigh(
        &mut self,
        cpu: u32,
        task: Task,
        time: u64,
        overflow: Overflow,
    ) -> Option<(u64, u32)> {
        self.advance(cpu, time);
        let (kind, is_wide, lacks_switches) =
            (self.kinds[overflow.event], self.is_wide, !self.is_wide && !self.has_switches_on(cpu));
        self.cpus[cpu as usize].has_stand_ins = overflow.is_stackless;
        let state = self.cpus[cpu as usize];
        let owner = if is_wide { Task::default() } else { task };
        let (OnCpu { run_time, streams, .. }, _) = self.on_cpu(owner, cpu);
        let (run_time, stream) =
            (if is_wide { time } else { *run_time }, &mut streams[overflow.event]);
        if stream.id != 0 && stream.id != overflow.id && overflow.generation <= stream.generation {
            // What an earlier generation counts after its time is taken off its count.
            let is_counted = overflow.generation == stream.generation;
            self.dropped[overflow.event] += if is_counted { overflow.period } else { 0 };
            return None;
        }
        if lacks_switches {
            return Some(self.weigh_by_period(cpu, task, time, overflow));
        }
        let cause = kind.cause(state.has_lost(stream, overflow.is_stackless));
        let is_steady =
            kind.lacks_kernel && (stream.id, stream.period) == (overflow.id, overflow.period);
        let rate = is_steady
            .then(|| overflow.period as f32 / run_time.saturating_sub(stream.accounted) as f32);
        let accounted = stream.accounted;
        let (weight, missing) =
            stream.take(kind, run_time, overflow, cause == Some(Unsampled::Lost));
        stream.time = time;
        stream.beside.1 += weight;
        let samples = stream.samples;
        let overrun = (accounted + weight + missing).saturating_sub(stream.accounted);
        self.overrun[overflow.event] += kind.clock.map_or(0, |_| overrun);
        self.sampled[overflow.event] += weight;
        self.taken += 1;
        rate.into_iter().for_each(|rate| self.clock_rates.add(cpu, rate));
        if cause == Some(Unsampled::Missed) && kind.measures_time && !is_wide {
            let events = missing as f64 * overflow.rate.unwrap_or(0.0);
            // A hypervisor that stops the CPU leaves one long gap, which must not count for many.
            self.missed += LONGEST_GAP.min((events / overflow.period as f64).round() as u64);
        }
        // What an event does not count in the kernel is no part of its count.
        let cause = cause.filter(|&it| kind.clock.is_some() || it != Unsampled::Kernel);
        let extent = if kind.clock.is_some() { Extent::Exact } else { Extent::AtMost(u64::MAX) };
        self.add_gap((task, overflow.event, time), cause, missing, extent);
        Some((weight, samples))
    }

    /// Says that a thread has exited, or is no longer watched.
    pub fn close(&mut self, tid: u32, time: u64) {
        for cpu in 0..self.cpus.len() {
            if matches!(self.cpus[cpu].current, Current::Running { task, .. } if task.tid == tid) {
                self.advance(cpu as u32, time);
                self.cpus[cpu].current = Current::Left(tid);
            }
        }
        let run_time = self.run_time_of(tid);
        let Some(mut account) = self.accounts.remove(&tid) else { return };
        self.ended.push(run_time);
        self.short_run_time +=
            if tid == account.task.pid && run_time < SHORT_PROCESS { run_time } else { 0 };
        self.hidden.extend(account.take_switches(time));
        self.gaps.extend(account.kernel_gaps(&self.kinds, time));
        for OnCpu { cpu, run_time, streams } in account.cpus {
            for (event, stream) in streams.into_iter_enumerated() {
                let (kind, place) = (self.kinds[event], (account.task, event, time));
                let is_lost = self.cpus[cpu as usize].is_losing(&stream, account.period);
                let left = run_time.saturating_sub(stream.accounted);
                let Some(nominal) = kind.clock else {
                    let (cause, most) = stream.tail(is_lost);
                    self.add_gap(place, Some(cause), left, Extent::AtMost(most));
                    continue;
                };
                let is_first = stream.period == 0;
                let period = if is_first { account.period.min(nominal) } else { stream.period };
                let mut ticks = left / period * period;
                ticks += if is_first && ticks > 0 { lead(period) } else { 0 };
                self.add_gap(place, kind.cause(is_lost), ticks, Extent::Exact);
                // The ends of threads fall before and after those of their last samples.
                self.surplus[event] += (stream.accounted + ticks).saturating_sub(run_time);
                let rest = left.saturating_sub(ticks);
                let covered = rest.min(self.surplus[event]);
                self.surplus[event] -= covered;
                self.add_gap(place, Some(Unsampled::Missed), rest - covered, Extent::Exact);
            }
        }
    }

    /// An exec ends every other thread of its process, and takes over the id of the first.
    pub fn executed(&mut self, cpu: u32, task: Task, time: u64) {
        if let Current::Running { task: before, .. } = self.cpus[cpu as usize].current
            && before != task
        {
            self.close(before.tid, time);
            self.cpus[cpu as usize].current = Current::Running { task, since: time };
        }
    }

    pub fn close_all(&mut self, time: u64) {
        let mut tids = Vec::from_iter(self.accounts.keys().copied());
        tids.sort_unstable();
        tids.into_iter().for_each(|tid| self.close(tid, time));
    }

    /// Adds a gap for what each thread may have spent where its event cannot sample.
    pub fn settle_hidden(&mut self, time: u64) {
        self.hidden.extend(self.accounts.values_mut().filter_map(|it| it.take_switches(time)));
        let accounts = self.accounts.values_mut().filter(|_| !self.is_wide);
        self.gaps.extend(accounts.flat_map(|account| account.kernel_gaps(&self.kinds, time)));
    }

    /// The CPU time that samples and gaps stand for.
    pub fn covered_time(&self) -> u64 {
        self.run_time + self.overrun.iter().max().unwrap_or(&0)
    }

    /// A clock starts before the kernel writes PERF_RECORD_SWITCH, and stops after. What it counts
    /// there is mostly the cost of its own timer, and no part of the target's.
    pub fn without_switches(&self, count: u64) -> u64 {
        let foreign = self.switches * hidden::LONGEST_SWITCH + self.deducted;
        count.saturating_sub(foreign).max(self.run_time.min(count))
    }

    /// The mean of a value for each CPU, by the running time on each.
    pub fn mean_over_cpus(&self, values: &[f64]) -> Option<f64> {
        let times = self.cpus.iter().map(|it| it.run_time.max(1) as f64);
        let sum: f64 = times.clone().zip(values).map(|(time, value)| time * value).sum();
        (!values.is_empty()).then(|| sum / times.sum::<f64>())
    }

    /// For each living thread and CPU: the time since the latest sample, and the most that it holds.
    pub fn tails(&self, event: EventId) -> impl Iterator<Item = (u64, u64)> {
        self.accounts.values().flat_map(|account| &account.cpus).map(move |it| {
            let stream = &it.streams[event];
            (it.run_time.saturating_sub(stream.accounted), stream.tail(false).1)
        })
    }
}

impl Account {
    fn new(task: Task, period: u64) -> Self {
        let (long_period, cpus, switches, advance) = Default::default();
        Self { task, period, long_period, cpus, switches, advance }
    }

    fn take_switches(&mut self, time: u64) -> Option<Hidden> {
        let switches = Hidden::switches(self.task, time, self.switches)?;
        self.switches = 0;
        Some(switches)
    }

    fn kernel_gaps(&mut self, kinds: &IndexVec<EventId, EventKind>, time: u64) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for event in kinds.indices().filter(|&event| kinds[event].lacks_kernel) {
            let place = (self.task, event, time);
            gaps.extend(self.cpus.iter_mut().filter_map(|it| it.end_stretch(place, 1)));
        }
        gaps
    }
}

impl OnCpu {
    /// The running time since the latest estimate of the kernel's cycles, if it is at least `least`.
    fn end_stretch(
        &mut self,
        (task, event, time): (Task, EventId, u64),
        least: u64,
    ) -> Option<Gap> {
        let (since, weight) = self.streams[event].beside;
        let nanoseconds = Some(self.run_time - since).filter(|&it| it >= least)?;
        self.streams[event].beside = (self.run_time, 0);
        let extent = Extent::Beside { weight, cpu: self.cpu };
        Some(Gap { task, event, time, cause: Unsampled::Kernel, nanoseconds, extent })
    }
}
