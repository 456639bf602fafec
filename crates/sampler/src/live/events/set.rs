//! The open events of a plan, and what they have counted.

use std::sync::Arc;

use perf_event_open_sys::bindings::perf_event_attr;
use rprof_profile::{EventId, IndexVec, Rate};
use rustc_hash::{FxHashMap, FxHashSet};

use super::negotiation::{self, EventConfig};
use super::plan::EventPlan;
use crate::sys::{Counter, EventTarget};

/// How much an event counted, and for how long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub count: u64,
    pub lost: u64,
    /// Nanoseconds for which the target ran on CPUs that have the event.
    pub available: u64,
    /// The part of that in which the event had one of the PMU's counters.
    pub running: u64,
}

impl Reading {
    /// Events are not all switched and read at one moment, so a smaller gap says nothing. Taking
    /// turns leaves a larger one on any PMU with fewer than 19 counters.
    const WHOLE: f64 = 0.95;

    pub fn since(&self, earlier: &Reading) -> Reading {
        Reading {
            count: self.count.saturating_sub(earlier.count),
            lost: self.lost.saturating_sub(earlier.lost),
            available: self.available.saturating_sub(earlier.available),
            running: self.running.saturating_sub(earlier.running),
        }
    }

    /// The share of the time that it was counting, if it had to take turns with other events.
    pub fn multiplexed(&self) -> Option<f64> {
        let share = self.running as f64 / self.available as f64;
        (share < Self::WHOLE).then_some(share)
    }

    /// What `count` would have been with a counter all the time.
    pub fn scale(&self, count: u64) -> u64 {
        let share = self.multiplexed().filter(|&share| share > 0.0);
        share.map_or(count, |share| (count as f64 / share).round() as u64)
    }
}

impl std::ops::Add for Reading {
    type Output = Reading;

    fn add(self, other: Reading) -> Reading {
        Reading {
            count: self.count + other.count,
            lost: self.lost + other.lost,
            available: self.available + other.available,
            running: self.running + other.running,
        }
    }
}

pub struct Opened {
    /// `None` for the plan's tracking event.
    pub event: Option<EventId>,
    pub counter: Arc<Counter>,
    pub cpu: Option<u32>,
    /// `None` if it stays open for good.
    pub generation: Option<u32>,
    /// It is not switched on and off by the leader of a group.
    leads: bool,
    /// A thread's event is enabled while it runs on any CPU, so only one of them tells that time.
    tells_time: bool,
}

#[derive(Default)]
pub struct EventSet {
    open: Vec<Opened>,
    /// Whether the tracking event is what tells for how long the others could have counted.
    asks_tracking: bool,
    /// For each event: whether it can be multiplexed, and the CPUs that have it.
    kinds: IndexVec<EventId, (bool, Option<Vec<u32>>)>,
    /// What closed events counted, and what their successors had counted as well by then.
    closed: IndexVec<EventId, Option<Reading>>,
    overlap: IndexVec<EventId, Option<Reading>>,
}

/// The events that are opened together, and later closed together.
#[derive(Clone, Copy)]
pub struct Generation {
    pub number: u32,
    /// Whether the thread also needs the events that are never replaced.
    pub has_all: bool,
}

/// Whether a group can be closed and opened again. One that samples every occurrence would miss or
/// double some.
pub fn is_replaceable(group: &[EventConfig]) -> bool {
    group.iter().all(|it| it.event.rate != Rate::Period(1) && !it.spec.is_traced())
}

impl EventSet {
    /// Opens disabled events on each of `cpus`, which exec enables if `on_exec`. If not
    /// `separately`, they follow the thread to any CPU.
    pub fn open(
        &mut self,
        plan: &EventPlan,
        scope: EventTarget,
        places: (&[u32], bool),
        on_exec: bool,
    ) -> nix::Result<&[Opened]> {
        self.open_generation(
            plan,
            scope,
            places,
            Generation { number: 0, has_all: true },
            |_, _, attr| {
                attr.set_enable_on_exec(on_exec.into());
            },
        )
    }

    /// `adjust` gets each event, its CPU and its attribute. Returns the new ones.
    pub fn open_generation(
        &mut self,
        plan: &EventPlan,
        scope: EventTarget,
        (cpus, separately): (&[u32], bool),
        Generation { number, has_all }: Generation,
        mut adjust: impl FnMut(Option<EventId>, u32, &mut perf_event_attr),
    ) -> nix::Result<&[Opened]> {
        if self.kinds.is_empty() {
            self.asks_tracking = !scope.is_wide() && plan.needs_tracking_event();
            let cpus = |it: &EventConfig| it.event.cpus.clone().filter(|_| !scope.is_wide());
            self.kinds = plan
                .events
                .iter_enumerated()
                .map(|(id, it)| (plan.can_be_multiplexed(id), cpus(it)))
                .collect();
            self.closed.resize(plan.events.len(), Some(Reading::default()));
            self.overlap = self.closed.clone();
        }
        let (mut new, mut next) = (Vec::new(), EventId::new(0));
        for group in plan.events.raw.chunk_by(|_, next| next.spec.follows) {
            let first = next;
            next += group.len();
            if !has_all && !is_replaceable(group) {
                continue;
            }
            let generation = is_replaceable(group).then_some(number);
            let (mut timed, mut types_of_core) = (FxHashSet::default(), FxHashSet::default());
            for &like in cpus {
                let variants = group.iter().flat_map(|config| config.variants_on(like));
                if !separately
                    && !types_of_core.insert(Vec::from_iter(variants.map(std::ptr::from_ref)))
                {
                    continue;
                }
                let cpu = separately.then_some(like);
                let adjust = |place, attr: &mut _| adjust(Some(first + place), like, attr);
                let opened = negotiation::open_group(group, scope, cpu, like, adjust)?;
                for (index, (place, counter)) in opened.into_iter().enumerate() {
                    let (event, leads) = (Some(first + place), index == 0 || place == 0);
                    let (counter, tells_time) =
                        (Arc::new(counter), timed.insert(place) || scope.is_wide());
                    new.push(Opened { event, counter, cpu, generation, leads, tells_time });
                }
            }
        }
        if let Some(mut attr) = plan.tracking.filter(|_| has_all) {
            attr.set_inherit((!scope.is_wide()).into());
            for &like in cpus.iter().take(if separately { cpus.len() } else { 1 }) {
                adjust(None, like, &mut attr);
                let cpu = separately.then_some(like);
                let counter = Arc::new(Counter::open(&attr, scope, cpu)?);
                let (event, generation) = (None, None);
                new.push(Opened {
                    event,
                    counter,
                    cpu,
                    generation,
                    leads: true,
                    tells_time: false,
                });
            }
        }
        let known = self.open.len();
        self.open.extend(new);
        Ok(&self.open[known..])
    }

    /// Closes the replaceable events of the other generation, and with them their inherited copies.
    /// `is_successor` if the kept one is the newer.
    pub fn keep_generation(&mut self, kept: u32, is_successor: bool) {
        for opened in &self.open {
            let (Some(event), Some(generation)) = (opened.event, opened.generation) else {
                continue;
            };
            // If it is the successor that goes, all that it counted was counted twice.
            let sum = match (generation == kept, is_successor) {
                (true, true) => &mut self.overlap[event],
                (false, true) => &mut self.closed[event],
                (_, false) => continue,
            };
            add(sum, opened.read());
        }
        self.open.retain(|opened| opened.generation.is_none_or(|it| it == kept));
    }

    pub fn set_enabled(&self, enabled: bool) -> nix::Result<()> {
        self.switch(enabled, |it| it.leads)
    }

    /// The same for the tracking events alone.
    pub fn set_tracking(&self, enabled: bool) -> nix::Result<()> {
        self.switch(enabled, |it| it.event.is_none())
    }

    fn switch(&self, enabled: bool, is_meant: fn(&&Opened) -> bool) -> nix::Result<()> {
        // A task that is being born copies its parent's state before it can be reached.
        let passes = [&self.open, &self.open].into_iter().flatten();
        passes.filter(is_meant).try_for_each(|it| it.counter.set_enabled(enabled))
    }

    pub fn descriptors(&self) -> usize {
        self.open.len()
    }

    pub fn multiplexable_events(&self) -> usize {
        self.kinds.iter().filter(|(can_be_multiplexed, _)| *can_be_multiplexed).count()
    }

    /// What the kernel counted, in the threads' descendants too. `None` if a descriptor of the event
    /// could not be read.
    pub fn read(&self) -> IndexVec<EventId, Option<Reading>> {
        let mut readings = self.closed.clone();
        let mut time_on: FxHashMap<Option<u32>, u64> = FxHashMap::default();
        // While two generations are open, the older counts everything.
        let oldest = self.open.iter().filter_map(|opened| opened.generation).min();
        for opened in
            self.open.iter().filter(|it| it.generation.is_none() || it.generation == oldest)
        {
            match opened.event {
                Some(event) => add(&mut readings[event], opened.read()),
                None if self.asks_tracking => {
                    *time_on.entry(opened.cpu).or_default() +=
                        opened.read().map_or(0, |it| it.running);
                }
                None => {}
            }
        }
        for ((reading, overlap), kind) in readings.iter_mut().zip(&self.overlap).zip(&self.kinds) {
            reading.take_if(|_| overlap.is_none());
            let (Some(reading), Some(overlap)) = (reading, overlap) else { continue };
            *reading = Reading { lost: reading.lost, ..reading.since(overlap) };
            reading.available = match kind {
                (false, _) => reading.running,
                (true, Some(cpus)) => cpus.iter().filter_map(|&cpu| time_on.get(&Some(cpu))).sum(),
                (true, None) if time_on.is_empty() => reading.available,
                (true, None) => time_on.values().sum(),
            };
        }
        readings
    }
}

fn add(sum: &mut Option<Reading>, term: Option<Reading>) {
    *sum = sum.zip(term).map(|(sum, term)| sum + term);
}

impl Opened {
    fn read(&self) -> Option<Reading> {
        let log =
            |errno: &_| log::debug!("cannot read the count of event {:?}: {errno}", self.event);
        let [count, enabled, running, lost] = self.counter.read().inspect_err(log).ok()?;
        Some(Reading { count, lost, running, available: if self.tells_time { enabled } else { 0 } })
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::live::events::attrs;
    use crate::live::{Options, proc, target};

    /// A software event never takes turns. So with one in place of a hardware event, this checks
    /// what is assumed of the kernel's times, through threads that move, fork and exit.
    #[test]
    fn an_event_that_always_has_its_counter_is_not_taken_for_multiplexed() {
        let cpus = proc::online_cpus().unwrap();
        let options =
            Options { events: crate::spec::parse("faults,faults").unwrap(), ..Options::default() };
        let Ok(mut plan) = EventPlan::new(&options, EventTarget::CallingThread, &cpus) else {
            return eprintln!("SKIPPED: no events");
        };
        // The second is as if of one type of core.
        let encoding = crate::spec::Encoding {
            cpus: Some(vec![cpus[0]]),
            ..options.events[1].encodings[0].clone()
        };
        let spec =
            crate::spec::EventSpec { encodings: vec![encoding], ..options.events[1].clone() };
        let negotiator = negotiation::Negotiator { scope: EventTarget::CallingThread, cpus: &cpus };
        plan.events[1] = negotiator.run(&spec, attrs::ask_for_counts).unwrap();
        attrs::ask_for_counts(plan.tracking.insert(attrs::dummy()));

        let mut command = Command::new("sh");
        command.args([
            "-c",
            "for i in $(seq 40); do seq 50000 >/dev/null & seq 9 >/dev/null; done; wait",
        ]);
        let mut event_set = EventSet::default();
        let open = |pid| {
            event_set.open(&plan, EventTarget::Thread(pid), (&cpus, true), true).unwrap();
            Ok(())
        };
        target::spawn_with_events(command, open).unwrap().wait().unwrap();
        event_set.kinds.iter_mut().for_each(|(can_be_multiplexed, _)| *can_be_multiplexed = true);
        let readings = Vec::from_iter(event_set.read().into_iter().map(Option::unwrap));
        assert!(readings[0].running > 0);
        for reading in readings {
            assert!(
                reading.available.abs_diff(reading.running) <= reading.running / 20 + 2_000_000,
                "{reading:?}"
            );
        }
    }
}
