//! The open events: one for each thread, CPU and event, inherited by whatever the thread starts.

mod siblings;

use std::sync::Arc;

use rprof_profile::{EventId, Unit};
use rustc_hash::FxHashMap;

use super::accounting::Overflow;
use super::clock_rates;
use super::period::{self, Dither};
use super::stackless::SAFE_PERIOD;
use crate::live::deep_stacks::{DeepStacks, SHORT_COPY, SampleProgram};
use crate::live::events::attrs;
use crate::live::events::plan::{self, EventPlan};
use crate::live::events::set::{EventSet, Generation};
use crate::live::now;
use crate::live::off_cpu::SchedWaking;
use crate::live::rings::Rings;
use crate::sys::{Counter, EventTarget};
use crate::{RawSample, Task};

/// How often the clock rate of a CPU is measured, in nanoseconds.
const MEASURING: u64 = 100_000_000;

/// In events a nanosecond. A lower rate mostly says that the target was idle, or in the kernel.
const SLOWEST_CLOCK: f64 = 0.4;

/// Short tasks are given one period for at most this many nanoseconds.
const LONGEST_SHORT_PERIOD: u64 = 5_000_000;

/// How many changes of period in a row may be put off.
const MOST_DEFERRALS: u8 = 3;

/// A family of threads is taken to have short tasks for this long after one started.
pub const RECENT: u64 = 200_000_000;

/// Where the records of new events go, and what runs at each of their samples.
#[derive(Clone, Copy)]
pub struct EventOutput<'a> {
    pub rings: &'a Rings,
    pub program: Option<SampleProgram<'a>>,
    /// See [`DeepStacks::needs_long_copies`].
    pub needs_long_copies: bool,
}

impl<'a> EventOutput<'a> {
    pub fn new(rings: &'a Rings, deep: &'a DeepStacks) -> Self {
        Self { rings, program: deep.program(), needs_long_copies: deep.needs_long_copies }
    }
}

/// When new events begin to count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    WhenEnabled,
    AtExec,
    Now,
}

/// What an id in a record stands for. Inherited copies of an event share its id.
#[derive(Default)]
struct EventInfo {
    /// `None` for the tracking event.
    event: Option<EventId>,
    generation: u32,
    /// Whether it goes with its generation.
    is_replaceable: bool,
    dithered: Option<Dithered>,
    /// If it is stackless, the id of the event whose lost samples it stands in for.
    leader: Option<u64>,
}

/// An event whose period rprof keeps changing.
struct Dithered {
    /// `None` once it is closed.
    counter: Option<Arc<Counter>>,
    stackless: Option<Counter>,
    cpu: u32,
    /// The thread on which it was opened. `None` if it belongs to the CPU.
    tid: Option<u32>,
    /// The mean period that was asked for, in nanoseconds.
    nominal: u64,
    /// The one that it has now.
    mean: u64,
    /// Before `changed_at`, and since.
    periods: [u64; 2],
    changed_at: u64,
    /// Since then, with those of its copies.
    samples: u32,
    /// How many more changes are put off, unless its own thread gets a sample.
    deferrals: u8,
    /// Its count and running time when its CPU's rate was last measured.
    reading: [u64; 2],
}

/// A thread on which a generation was opened.
struct ParentThread {
    ids: Vec<u64>,
    /// What its periods are spread around, unless an event was asked to have shorter ones.
    period: u64,
    /// What they were spread around before, and until when.
    earlier: (u64, u64),
    dithered_at: u64,
    /// When a thread that has its events last started on a CPU.
    started_at: u64,
    /// See [`EventPlan::prevents_swaps`]. An event that is not inherited does the same for its thread.
    _swap_blockers: Vec<Counter>,
}

pub struct Events {
    pub plan: EventPlan,
    pub set: EventSet,
    /// The shortest mean period that a living thread may have.
    pub shortest_period: u64,
    /// By thread: a mean period in place of the usual one, if it is longer.
    pub long_periods: FxHashMap<u32, u64>,
    /// When a sample last came much faster than was asked for.
    pub fast_at: u64,
    /// Whether any event has been given the BPF program.
    pub has_run_program: bool,
    /// New events copy no more than [`SHORT_COPY`].
    pub has_short_copies: bool,
    /// There were too few descriptors for some stackless sibling.
    pub lacks_siblings: bool,
    /// Events with a shorter mean period get a stackless sibling.
    stackless_below: u64,
    by_id: FxHashMap<u64, EventInfo>,
    ids_without_switches: Vec<u64>,
    /// By generation and thread.
    roots: FxHashMap<(u32, u32), ParentThread>,
    /// By CPU and event: the events in a nanosecond, and when that was measured.
    rates: FxHashMap<(u32, EventId), (f64, u64)>,
    dither: Dither,
    samples: u64,
    /// The events that have had enough samples with their period.
    due: Vec<u64>,
}

impl Events {
    pub fn new(plan: EventPlan) -> Self {
        let (set, by_id, roots, rates, due) = Default::default();
        let (dither, shortest_period) = (Dither::new(now()), u64::MAX);
        Self {
            plan,
            set,
            shortest_period,
            long_periods: FxHashMap::default(),
            fast_at: now(),
            has_run_program: false,
            has_short_copies: false,
            lacks_siblings: false,
            stackless_below: SAFE_PERIOD,
            by_id,
            ids_without_switches: Vec::new(),
            roots,
            rates,
            dither,
            samples: 0,
            due,
        }
    }

    /// `period` is the longest mean period that suits the thread's tasks.
    pub fn open(
        &mut self,
        (scope, generation): (EventTarget, Generation),
        period: u64,
        start: Start,
        event_output: EventOutput,
    ) -> nix::Result<()> {
        let tid = if let EventTarget::Thread(tid) = scope { Some(tid) } else { None };
        let _swap_blockers = tid.map_or(Vec::new(), |tid| swap_blockers(&self.plan, tid));
        let cpus: Vec<u32> = event_output.rings.by_cpu().map(|(cpu, _)| cpu).collect();
        let Self { plan, set, rates, dither, by_id, long_periods, has_short_copies, .. } = self;
        let least = least_mean(long_periods, tid);
        let mut periods = FxHashMap::default();
        let places = (&cpus[..], true);
        let new = set.open_generation(plan, scope, places, generation, |event, cpu, attr| {
            attr.set_enable_on_exec((start == Start::AtExec).into());
            attr.set_disabled((start != Start::Now).into());
            if *has_short_copies {
                attr.sample_stack_user = attr.sample_stack_user.min(SHORT_COPY);
            }
            // Tracepoints take another kind of program, and do without.
            if let Some(program) = event_output.program
                && event.is_some_and(|it| !plan.events[it].spec.is_traced())
            {
                attr.sample_stack_user = attr.sample_stack_user.min(program.kernel_copy);
            }
            if let Some((event, nominal)) = event.and_then(|it| Some((it, nominal(plan, it)?))) {
                let nanoseconds = dither.next(dither.mean(nominal, period).max(least));
                attr.sample_period = in_events(nanoseconds, rates.get(&(cpu, event)));
                periods.insert((cpu, event), (attr.sample_period, nominal));
            }
        })?;
        let (mut ids, generation) = (Vec::new(), generation.number);
        for opened in new {
            let cpu = opened.cpu.expect("each is on one CPU");
            opened.counter.write_to(event_output.rings.for_event(cpu, opened.event.is_some()))?;
            if plan.waking.is_some_and(|(event, _)| opened.event == Some(event))
                && let Err(errno) = opened.counter.set_filter(SchedWaking::FILTER)
            {
                log::debug!("PERF_EVENT_IOC_SET_FILTER failed: {errno}");
            }
            match opened.event.and(event_output.program).map(|it| opened.counter.run_program(it.fd))
            {
                Some(Ok(())) => self.has_run_program = true,
                Some(Err(errno)) => log::debug!("PERF_EVENT_IOC_SET_BPF failed: {errno}"),
                None => {}
            }
            let first = opened.event.and_then(|event| periods.get(&(cpu, event)));
            let dithered = first.map(|&(first_period, nominal)| Dithered {
                nominal,
                counter: Some(opened.counter.clone()),
                stackless: None,
                cpu,
                tid,
                periods: [first_period; 2],
                changed_at: 0,
                samples: 0,
                mean: dither.mean(nominal, period).max(least),
                deferrals: 0,
                reading: [0; 2],
            });
            let (id, is_replaceable) = (opened.counter.id()?, opened.generation.is_some());
            ids.extend(dithered.is_some().then_some(id));
            by_id.insert(
                id,
                EventInfo {
                    event: opened.event,
                    generation,
                    is_replaceable,
                    dithered,
                    leader: None,
                },
            );
        }
        ids.iter().for_each(|&id| _ = self.suit_sibling(id, event_output.rings));
        self.shortest_period = self.shortest_period.min(period);
        if let Some(tid) = tid {
            self.roots.insert(
                (generation, tid),
                ParentThread {
                    ids,
                    period,
                    earlier: (period, 0),
                    dithered_at: 0,
                    started_at: 0,
                    _swap_blockers,
                },
            );
        }
        Ok(())
    }

    /// Opens tracking events that write no PERF_RECORD_SWITCH. The records of any earlier ones must
    /// have been read.
    pub fn open_without_switches(
        &mut self,
        tasks: &[Task],
        rings: &Rings,
    ) -> nix::Result<Vec<Counter>> {
        self.ids_without_switches.drain(..).for_each(|id| _ = self.by_id.remove(&id));
        let mut attr = self.plan.tracking.expect("a recording has a tracking event");
        attr.set_context_switch(0);
        attr.set_disabled(0);
        let open = |(tid, cpu)| {
            let counter = Counter::open(&attr, EventTarget::Thread(tid), Some(cpu))?;
            counter.write_to(rings.for_event(cpu, false))?;
            let id = counter.id()?;
            self.by_id.insert(id, EventInfo::default());
            self.ids_without_switches.push(id);
            Ok(counter)
        };
        let on_each_cpu = |&Task { tid, .. }| rings.by_cpu().map(move |(cpu, _)| (tid, cpu));
        tasks.iter().flat_map(on_each_cpu).map(open).collect()
    }

    /// Closes the other generation. `is_successor` if the kept one is the newer.
    pub fn keep_generation(&mut self, kept: u32, is_successor: bool) {
        self.set.keep_generation(kept, is_successor);
        self.roots.retain(|&(generation, _), _| generation == kept);
        // The rings still hold samples of the one that has just been closed.
        let known = kept.saturating_sub(1)..=kept + 1;
        self.by_id.retain(|_, it| !it.is_replaceable || known.contains(&it.generation));
        let closed =
            self.by_id.values_mut().filter(|it| it.is_replaceable && it.generation != kept);
        closed
            .flat_map(|it| &mut it.dithered)
            .for_each(|it| (it.counter, it.stackless) = (None, None));
    }

    /// `None` for an id of somebody else's, and `Some(None)` for the tracking event.
    pub fn event(&self, id: u64) -> Option<Option<EventId>> {
        self.by_id.get(&id).map(|info| info.event)
    }

    /// Describes a sample of the event `id`, which thread `tid` took at `time`.
    pub fn overflow(
        &mut self,
        id: u64,
        tid: u32,
        time: u64,
        sample: &RawSample,
    ) -> Option<Overflow> {
        let info = self.by_id.get_mut(&id)?;
        let (event, generation, count) = (info.event?, info.generation, sample.count);
        let is_clock = self.plan.events[event].event.unit == Unit::Nanoseconds;
        let (period, rate) = (sample.weight.max(1), is_clock.then_some(1.0));
        let mut overflow = Overflow {
            event,
            id,
            generation,
            period,
            count,
            rate,
            is_inherited: false,
            is_stackless: sample.is_stackless,
        };
        let Some(dithered) = &mut info.dithered else { return Some(overflow) };
        overflow.is_inherited = dithered.tid.is_some_and(|root| root != tid);
        if !is_clock {
            overflow.rate = Some(self.rates.get(&(dithered.cpu, event)).map_or(1.0, |it| it.0));
        } else if !overflow.is_inherited {
            let set = dithered.periods[usize::from(time >= dithered.changed_at)];
            overflow.period = period::of_clock_sample(period, set);
        }
        if (overflow.period as f64) < overflow.rate.unwrap_or(1.0) * dithered.nominal as f64 / 2.0 {
            self.fast_at = time;
        }
        self.samples += 1;
        dithered.samples += 1;
        dithered.deferrals *= u8::from(overflow.is_inherited);
        let is_growing = !overflow.is_inherited && dithered.mean < dithered.nominal;
        let enough = if is_growing {
            period::FEWEST_SAMPLES
        } else {
            period::samples_a_period(self.samples)
        };
        if dithered.samples >= enough {
            dithered.samples = 0;
            self.due.push(id);
        }
        Some(overflow)
    }

    /// How many samples an event takes with one period by now.
    pub fn samples_a_period(&self) -> u32 {
        period::samples_a_period(self.samples)
    }

    /// Says that a thread has exited. One that execs can take over its id, with a copy of its events.
    pub fn exited(&mut self, generation: u32, tid: u32) {
        let roots = [generation.wrapping_sub(1), generation].map(|it| self.roots.get(&(it, tid)));
        for id in roots.into_iter().flatten().flat_map(|root| &root.ids) {
            if let Some(EventInfo { dithered: Some(dithered), .. }) = self.by_id.get_mut(id) {
                (dithered.tid, dithered.counter) = (Some(0), None);
            }
        }
    }

    /// The first dithered event's mean period in a thread whose tasks need `period`.
    pub fn mean(&self, period: u64) -> u64 {
        nominals(&self.plan).next().map_or(u64::MAX, |nominal| self.dither.mean(nominal, period))
    }

    /// The mean period that a child born at `time` has from `root`.
    pub fn period_of(&self, root: (u32, u32), time: u64) -> Option<u64> {
        let ParentThread { period, earlier: (earlier, until), .. } = *self.roots.get(&root)?;
        Some(if time < until { earlier } else { period })
    }

    /// Says that a thread with the events of `root` has started, and that such tasks need `period`.
    pub fn note_start(
        &mut self,
        (generation, root): (u32, u32),
        time: u64,
        period: u64,
        nominal: u64,
    ) {
        let Some(root) = self.roots.get_mut(&(generation, root)) else { return };
        root.started_at = time;
        let current = root.period.min(nominal);
        // Tasks that are too short for their period give no samples to make it due.
        let is_old = period < nominal && time > root.dithered_at + LONGEST_SHORT_PERIOD;
        if period < current / 3 * 2 || is_old {
            self.due.extend(&root.ids);
        }
    }

    /// Makes the events of `root` due, and not to be put off.
    pub fn change_period_soon(&mut self, root: (u32, u32)) {
        for id in self.roots.get(&root).into_iter().flat_map(|root| &root.ids) {
            if let Some(EventInfo { dithered: Some(dithered), .. }) = self.by_id.get_mut(id) {
                dithered.deferrals = 0;
                self.due.push(*id);
            }
        }
    }

    /// Gives new periods to the events that are due. `period` is for families with short tasks.
    pub fn dither(&mut self, time: u64, period: u64, rings: &Rings) {
        self.due.sort_unstable();
        self.due.dedup();
        for id in std::mem::take(&mut self.due) {
            let Some(EventInfo {
                event: Some(event), generation, dithered: Some(dithered), ..
            }) = self.by_id.get_mut(&id)
            else {
                continue;
            };
            let (Some(counter), nominal) = (&dithered.counter, dithered.nominal) else { continue };
            let root = dithered.tid.and_then(|tid| self.roots.get_mut(&(*generation, tid)));
            let wanted = root.map_or(u64::MAX, |root| {
                root.dithered_at = time;
                // A thread that has only just begun is as likely to end soon.
                let longer = root.period.saturating_mul(2);
                let wanted =
                    if time < root.started_at + RECENT { period.min(longer) } else { longer };
                if wanted != root.period {
                    (root.earlier, root.period) = ((root.period, now()), wanted);
                }
                wanted
            });
            self.shortest_period = self.shortest_period.min(wanted);
            // A change throws away what the thread has done towards its next sample, and one that
            // only starts others does little.
            let least = least_mean(&self.long_periods, dithered.tid);
            let mean = self.dither.mean(nominal, wanted).max(least);
            if dithered.deferrals > 0 && dithered.mean / 3 * 2 <= mean {
                dithered.deferrals -= 1;
                continue;
            }
            (dithered.mean, dithered.deferrals) = (mean, MOST_DEFERRALS);
            let key = (dithered.cpu, *event);
            if self.plan.events[*event].event.unit == Unit::Count
                && self.rates.get(&key).is_none_or(|&(_, at)| time > at + MEASURING)
                && let Some(rate) = clock_rates::measure(counter, &mut dithered.reading)
            {
                self.rates.insert(key, (rate, time));
            }
            let nanoseconds = self.dither.next(mean);
            let (old, new) = (dithered.periods[1], in_events(nanoseconds, self.rates.get(&key)));
            let changed_at = now();
            if new != old && counter.set_period(new).is_ok() {
                (dithered.periods, dithered.changed_at) = ([old, new], changed_at);
                dithered.samples = 0;
                self.suit_sibling(id, rings);
            }
        }
    }

    /// Finds the shortest period anew, given those of the living threads that inherited theirs.
    pub fn recount_periods(&mut self, inherited: impl Iterator<Item = u64>) {
        let periods = self.roots.values().map(|it| it.period).chain(inherited);
        self.shortest_period = periods.min().unwrap_or(u64::MAX);
    }

    /// Whether a living thread may take twice the samples that were asked for.
    pub fn has_short_periods(&self) -> bool {
        nominals(&self.plan).any(|it| self.dither.mean(it, self.shortest_period) <= it / 2)
    }

    /// Tells the rings how fast they can fill, and how many `threads` there are.
    pub fn forecast(&self, rings: &Rings, threads: usize) {
        let rate = |period| 1_000_000_000 / period;
        let extra = nominals(&self.plan)
            .map(|it| rate(self.dither.mean(it, self.shortest_period)) - rate(it));
        let usual = self.plan.samples_a_second();
        // While events are replaced, two generations sample at once.
        let rates = [usual + 2 * extra.sum::<u64>(), usual];
        let bytes = u64::from(self.plan.stack_copy()).max(512);
        // Short tasks that wait for a CPU give no samples for a while, and then go on as fast.
        rings.expect(rates.map(|it| it * bytes), now() < self.fast_at + RECENT, threads);
    }
}

/// The mean period that was asked for, in nanoseconds, if the event is dithered.
pub fn nominal(plan: &EventPlan, event: EventId) -> Option<u64> {
    plan::mean_period(&plan.events[event].spec, plan.events[event].event.rate)
}

/// Those of all dithered events.
pub fn nominals(plan: &EventPlan) -> impl Iterator<Item = u64> {
    plan.events.indices().filter_map(|event| nominal(plan, event))
}

fn least_mean(long_periods: &FxHashMap<u32, u64>, tid: Option<u32>) -> u64 {
    tid.and_then(|tid| long_periods.get(&tid).copied()).unwrap_or(0)
}

/// Until a CPU's rate has been measured, an event is taken for a nanosecond.
fn in_events(nanoseconds: u64, rate: Option<&(f64, u64)>) -> u64 {
    (nanoseconds as f64 * rate.map_or(1.0, |it| it.0.max(SLOWEST_CLOCK))) as u64
}

/// Before Linux 6.2, hardware and software events have a context each.
fn swap_blockers(plan: &EventPlan, tid: u32) -> Vec<Counter> {
    if plan.prevents_swaps() {
        return Vec::new();
    }
    let hardware = plan.events.iter().find(|it| it.spec.is_hardware()).map(|it| {
        let mut attr = attrs::counter_of(it.attr());
        attr.set_disabled(1);
        attr
    });
    let attrs = hardware.into_iter().chain([attrs::dummy()]);
    attrs.flat_map(|attr| Counter::open(&attr, EventTarget::Thread(tid), None)).collect()
}
