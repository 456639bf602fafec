//! Counts events without sampling them.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use perf_event_open_sys::bindings::perf_event_attr;
use rprof_profile::EventId;

use super::events::attrs;
use super::events::negotiation::{EventConfig, Negotiator};
use super::events::plan::EventPlan;
use super::events::pmu_check::{self, PmuFault};
use super::events::set::{EventSet, Reading};
use super::target::{self, Child, Target, ThreadMap};
use super::{Error, now, proc};
use crate::Task;
use crate::spec::{Encoding, EventSpec, SLOTS};
use crate::sys::EventTarget;

/// What became of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    Read {
        reading: Reading,
        /// The kernel was left out, though the event did not ask for that.
        user_only: bool,
        /// If only one type of core counts it: the first of those CPUs.
        only_on: Option<u32>,
    },
    Unsupported,
    /// It needs the right to watch the kernel.
    Forbidden,
}

#[derive(Default)]
pub struct StatSession {
    /// What is counted, in words.
    pub subject: String,
    plan: EventPlan,
    event_set: EventSet,
    /// For each event that was asked for.
    outcomes: Vec<Result<EventId, Counted>>,
    /// Each becomes readable when a process exits. Counting ends with the last.
    exits: Vec<OwnedFd>,
    /// Or with the last of these.
    threads: Vec<Task>,
    is_endless: bool,
    no_inherit: bool,
    started_at: u64,
}

impl StatSession {
    /// Also returns the command that it started, with which the counting ends.
    pub fn start(
        target: Target,
        specs: &[EventSpec],
        no_inherit: bool,
    ) -> Result<(StatSession, Option<Child>), Error> {
        let (cpus, mut stat) =
            (target.cpus()?, StatSession { no_inherit, ..StatSession::default() });
        let timer = match target {
            Target::Command(command) => {
                stat.subject = format!("'{}'", target::words(&command).join(" "));
                stat.plan_for(
                    specs,
                    &Negotiator { scope: EventTarget::CallingThread, cpus: &cpus },
                )?;
                let places = (&cpus[..], stat.plan.has_partial_events());
                let open = |pid| {
                    let opened =
                        stat.event_set.open(&stat.plan, EventTarget::Thread(pid), places, true);
                    opened.map_err(Error::of_opening)?;
                    stat.started_at = now();
                    Ok(())
                };
                let child = target::spawn_with_events(command, open)?;
                return stat.ending_with(child);
            }
            Target::Running { pids, tids, timer } => {
                stat.plan_for(
                    specs,
                    &Negotiator { scope: EventTarget::CallingThread, cpus: &cpus },
                )?;
                stat.attach(&pids, &tids, (&cpus, stat.plan.has_partial_events()))?;
                timer
            }
            Target::SystemWide { wide, timer } => {
                (stat.subject, stat.is_endless) = (format!("'{wide}'"), true);
                let wide = wide.open()?;
                stat.plan_for(specs, &Negotiator { scope: wide.scope(), cpus: &cpus })?;
                let opened = stat.event_set.open(&stat.plan, wide.scope(), (&cpus, true), false);
                opened.map_err(Error::of_cpu)?;
                timer
            }
        };
        stat.started_at = now();
        stat.event_set.set_enabled(true).map_err(Error::system("switch the events"))?;
        match timer {
            Some(mut timer) => stat.ending_with(target::spawn(&mut timer)?),
            None => Ok((stat, None)),
        }
    }

    fn plan_for(&mut self, specs: &[EventSpec], negotiator: &Negotiator) -> Result<(), Error> {
        let only_threads = self.no_inherit && !negotiator.scope.is_wide();
        let ask = |attr: &mut perf_event_attr| {
            attrs::ask_for_counts(attr);
            attr.set_inherit_thread(only_threads.into());
        };
        let uses_pmu = specs.iter().any(EventSpec::is_on_core_pmu);
        let is_dead = uses_pmu && pmu_check::check(false) == Err(PmuFault::Dead);
        for group in specs.chunk_by(|_, next| next.follows) {
            let leader = self.plan.events.next_idx();
            for spec in group {
                self.outcomes.push(match negotiate(negotiator, spec, &group[0], ask) {
                    Ok(_) if is_dead && spec.is_on_core_pmu() => Err(Counted::Unsupported),
                    Ok(mut config) => {
                        config.spec.follows = self.plan.events.next_idx() != leader;
                        Ok(self.plan.events.push(config))
                    }
                    Err(Error::Unsupported(_)) => Err(Counted::Unsupported),
                    Err(Error::Pmu { .. }) => Err(Counted::Read {
                        reading: Reading::default(),
                        user_only: false,
                        only_on: None,
                    }),
                    Err(Error::Paranoid { level: 2, needed: 1 }) => Err(Counted::Forbidden),
                    Err(error) => return Err(error),
                });
            }
        }
        if !negotiator.scope.is_wide() && self.plan.needs_tracking_event() {
            ask(self.plan.tracking.insert(attrs::dummy()));
        }
        negotiator.check_groups(&mut self.plan.events.raw)
    }

    /// Lists the threads only once, since a count cannot tell that it holds a thread twice.
    fn attach(&mut self, pids: &[u32], tids: &[u32], places: (&[u32], bool)) -> Result<(), Error> {
        let (kind, ids) = if pids.is_empty() { ("thread", tids) } else { ("process", pids) };
        let ids: Vec<_> = ids.iter().map(u32::to_string).collect();
        self.subject = format!("{kind} id '{}'", ids.join(","));
        let thread_map = ThreadMap::of(pids, tids, !self.no_inherit)?;
        self.threads.clone_from(&thread_map.threads);
        for &pid in &thread_map.processes {
            self.exits.push(target::watch_exit(pid)?);
        }
        for task in thread_map.threads() {
            match self.event_set.open(&self.plan, EventTarget::Thread(task.tid), places, false) {
                Ok(_) | Err(Errno::ESRCH) => {}
                Err(errno) => return Err(Error::of_task(errno, task)),
            }
        }
        Ok(())
    }

    fn ending_with(self, child: Child) -> Result<(StatSession, Option<Child>), Error> {
        let exits = vec![target::watch_exit(child.id())?];
        Ok((StatSession { exits, threads: Vec::new(), is_endless: false, ..self }, Some(child)))
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(now() - self.started_at)
    }

    /// Waits for at most `limit`, or until `waker` is readable. Returns whether the target is gone.
    pub fn wait(&mut self, waker: BorrowedFd, limit: Duration) -> bool {
        // The exit of a thread cannot be waited for.
        let longest = Duration::from_millis(if self.threads.is_empty() { 60_000 } else { 10 });
        let fds = self.exits.iter().map(OwnedFd::as_fd).chain([waker]);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        ppoll(&mut fds, Some(limit.min(longest).into()), None).ok();
        let mut exited = Vec::from_iter(fds.iter().map(|fd| fd.any() == Some(true))).into_iter();
        self.exits.retain(|_| exited.next() == Some(false));
        self.threads.retain(|&task| proc::is_running(task));
        !self.is_endless && self.exits.is_empty() && self.threads.is_empty()
    }

    /// One for each event that was asked for.
    pub fn read(&self) -> Vec<Counted> {
        let readings = self.event_set.read();
        let read = |event: EventId| {
            let config = &self.plan.events[event];
            let user_only = config.event.user_only && !config.spec.modifiers.choose_levels();
            // One that never ran is shown as not counted.
            Counted::Read {
                reading: readings.get(event).copied().flatten().unwrap_or_default(),
                user_only,
                only_on: config.event.cpus.as_ref().map(|cpus| cpus[0]),
            }
        };
        self.outcomes.iter().map(|outcome| outcome.map_or_else(|refusal| refusal, read)).collect()
    }
}

/// An event is tried alone, which a perf metric cannot be. Its leader, `slots`, stands in for it
/// until the whole group is tried.
fn negotiate(
    negotiator: &Negotiator,
    spec: &EventSpec,
    leader: &EventSpec,
    ask: impl Fn(&mut perf_event_attr),
) -> Result<EventConfig, Error> {
    let has_slots = leader.encodings.iter().any(Encoding::is_slots);
    let Some(metric) = spec.encodings.iter().find(|it| has_slots && it.is_perf_metric()) else {
        return negotiator.run(spec, ask);
    };
    let set = |attr: &mut perf_event_attr, config| {
        if attr.type_ == metric.kind {
            attr.config = config;
        }
    };
    let mut config = negotiator.run(spec, |attr| {
        ask(attr);
        set(attr, SLOTS);
    })?;
    config.attrs().for_each(|attr| set(attr, metric.config[0]));
    Ok(config)
}
