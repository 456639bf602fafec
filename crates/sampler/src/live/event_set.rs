//! The open events of a plan, and what they have counted.

use rprof_profile::{EventId, IndexVec};
use rustc_hash::{FxHashMap, FxHashSet};

use super::event_probe;
use super::plan::Plan;
use crate::sys::{Counter, Scope};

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
    /// Counters are not all read at one moment, so a smaller gap says nothing.
    const WHOLE: f64 = 0.995;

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

pub struct Opened {
    /// `None` for the plan's witness.
    pub event: Option<EventId>,
    pub counter: Counter,
    pub cpu: Option<u32>,
    /// It is not switched on and off by the leader of a group.
    leads: bool,
    /// A thread's event is enabled while it runs on any CPU, so only one of them tells that time.
    tells_time: bool,
}

#[derive(Default)]
pub struct EventSet {
    open: Vec<Opened>,
    is_wide: bool,
    /// For each event: whether it can be multiplexed, and [`event_probe::EventConfig::cpus`].
    kinds: IndexVec<EventId, (bool, Option<Vec<u32>>)>,
}

impl EventSet {
    /// Opens disabled events on each of `cpus`, which exec enables if `on_exec`. If not
    /// `separately`, they follow the thread to any CPU. Returns the new ones.
    pub fn open(
        &mut self,
        plan: &Plan,
        scope: Scope,
        (cpus, separately): (&[u32], bool),
        on_exec: bool,
    ) -> nix::Result<&[Opened]> {
        if self.kinds.is_empty() {
            self.is_wide = scope.is_wide();
            let cpus = |it: &event_probe::EventConfig| it.cpus.clone().filter(|_| !scope.is_wide());
            self.kinds = plan.events.iter().map(|it| (it.spec.is_hardware(), cpus(it))).collect();
        }
        let (known, mut first) = (self.open.len(), EventId::new(0));
        for group in plan.events.raw.chunk_by(|_, next| next.spec.follows) {
            let (mut timed, mut types_of_core) = (FxHashSet::default(), FxHashSet::default());
            for &like in cpus {
                let variants = group.iter().flat_map(|planned| planned.variants_on(like));
                if !separately
                    && !types_of_core.insert(Vec::from_iter(variants.map(std::ptr::from_ref)))
                {
                    continue;
                }
                let cpu = separately.then_some(like);
                let opened = event_probe::open_group(group, scope, cpu, like, on_exec)?;
                for (index, (place, counter)) in opened.into_iter().enumerate() {
                    let (event, leads) = (Some(first + place), index == 0 || place == 0);
                    let tells_time = timed.insert(place) || scope.is_wide();
                    self.open.push(Opened { event, counter, cpu, leads, tells_time });
                }
            }
            first += group.len();
        }
        if let Some(mut attr) = plan.tracking {
            attr.set_enable_on_exec(on_exec.into());
            attr.set_inherit((!scope.is_wide()).into());
            let places =
                if separately { cpus.iter().copied().map(Some).collect() } else { vec![None] };
            for cpu in places {
                let counter = Counter::open(&attr, scope, cpu)?;
                self.open.push(Opened {
                    event: None,
                    counter,
                    cpu,
                    leads: true,
                    tells_time: false,
                });
            }
        }
        Ok(&self.open[known..])
    }

    pub fn set_enabled(&self, enabled: bool) -> nix::Result<()> {
        // A task that is being born copies its parent's state before it can be reached.
        let passes = [&self.open, &self.open].into_iter().flatten();
        passes.filter(|it| it.leads).try_for_each(|it| it.counter.set_enabled(enabled))
    }

    pub fn descriptors(&self) -> usize {
        self.open.len()
    }

    pub fn hardware_events(&self) -> usize {
        self.kinds.iter().filter(|(is_hardware, _)| *is_hardware).count()
    }

    /// What the kernel counted, in the threads' descendants too.
    pub fn read(&self) -> IndexVec<EventId, Reading> {
        let mut readings = IndexVec::from_vec(vec![Reading::default(); self.kinds.len()]);
        let mut time_on: FxHashMap<Option<u32>, u64> = FxHashMap::default();
        for opened in &self.open {
            let [count, enabled, running, lost] = opened.counter.read().unwrap_or_default();
            let Some(event) = opened.event else {
                *time_on.entry(opened.cpu).or_default() += running;
                continue;
            };
            let reading: &mut Reading = &mut readings[event];
            reading.count += count;
            reading.lost += lost;
            reading.running += running;
            reading.available += if opened.tells_time { enabled } else { 0 };
        }
        for (reading, kind) in readings.iter_mut().zip(&self.kinds) {
            reading.available = match kind {
                (false, _) => reading.running,
                (true, Some(cpus)) => cpus.iter().filter_map(|&cpu| time_on.get(&Some(cpu))).sum(),
                (true, None) if self.is_wide || time_on.is_empty() => reading.available,
                (true, None) => time_on.values().sum(),
            };
        }
        readings
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::super::{Options, proc, target};
    use super::*;

    /// A software event never takes turns. So with one in place of a hardware event, this checks
    /// what is assumed of the kernel's times, through threads that move, fork and exit.
    #[test]
    fn an_event_that_always_has_its_counter_is_not_taken_for_multiplexed() {
        let cpus = proc::online_cpus().unwrap();
        let options =
            Options { events: crate::spec::parse("faults,faults").unwrap(), ..Options::default() };
        let Ok(mut plan) = Plan::new(&options, &cpus) else {
            return eprintln!("SKIPPED: no events");
        };
        // The second is as if of one type of core.
        let encoding = crate::spec::Encoding {
            cpus: Some(vec![cpus[0]]),
            ..options.events[1].encodings[0].clone()
        };
        let spec =
            crate::spec::EventSpec { encodings: vec![encoding], ..options.events[1].clone() };
        let event_probe = event_probe::EventProbe { scope: Scope::CallingThread, cpus: &cpus };
        plan.events[1] = event_probe.run(&spec, event_probe::ask_for_counts).unwrap();
        event_probe::ask_for_counts(plan.tracking.insert(super::super::plan::dummy()));

        let mut command = Command::new("sh");
        command.args([
            "-c",
            "for i in $(seq 40); do seq 50000 >/dev/null & seq 9 >/dev/null; done; wait",
        ]);
        let mut event_set = EventSet::default();
        let open = |scope: Scope| event_set.open(&plan, scope, (&cpus, true), true).map(drop);
        target::spawn_inheriting(command, open).unwrap().0.wait().unwrap();
        event_set.kinds.iter_mut().for_each(|(is_hardware, _)| *is_hardware = true);
        let readings = event_set.read();
        assert!(readings[0].running > 0);
        for reading in readings {
            assert!(
                reading.available.abs_diff(reading.running) <= reading.running / 20 + 2_000_000,
                "{reading:?}"
            );
        }
    }
}
