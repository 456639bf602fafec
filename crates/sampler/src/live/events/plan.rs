//! Settles what to ask of the kernel, by trying each event on rprof itself.

use perf_event_open_sys::bindings::*;
use rprof_profile::{Event, EventId, IndexVec, RUNNING, Rate, Unit, Unwinding, WAITING};

use super::attrs::{self, ask_for_records, ask_for_samples, ask_for_side_band, dummy};
use super::branches::{BranchRequest, NoBranches};
use super::negotiation::{EventConfig, Negotiator, is_scheduled_with_stackless};
use super::pmu_check::{self, PmuFault};
use crate::decode::{FIRST_FIELDS_SIZE, Layout, MAX_BRANCH_STACK};
use crate::live::off_cpu::SchedWaking;
use crate::live::{Diagnostic, Error, Options, proc};
use crate::spec::{self, EventSpec};
use crate::sys::EventTarget;

/// The clock events' timer runs no faster.
pub const SHORTEST_TIMER: u64 = 10_000;

#[derive(Default)]
pub struct EventPlan {
    pub events: IndexVec<EventId, EventConfig>,
    /// Writes the side-band records. It also tells how long the target was on each CPU, if events
    /// may run for only a part of that. Their own time enabled cannot: that of a child that has
    /// exited comes out too short.
    pub tracking: Option<perf_event_attr>,
    /// The event whose samples are stacks at which a thread left its CPU.
    pub waiting: Option<EventId>,
    /// The last event, if its samples are stacks that wake a thread. It is no event of the profile.
    pub waking: Option<(EventId, SchedWaking)>,
    /// Whether the hits of probes are among the samples.
    pub has_probes: bool,
    /// Why the default event is cpu-clock, and not cycles.
    pub pmu_fault: Option<PmuFault>,
    pub diagnostics: Vec<Diagnostic>,
}

impl EventPlan {
    /// The events are tried on `target`.
    pub fn new(options: &Options, target: EventTarget, cpus: &[u32]) -> Result<EventPlan, Error> {
        let mut plan = EventPlan::default();
        let negotiator = Negotiator { scope: target, cpus };
        if options.off_cpu {
            let running = EventSpec { name: RUNNING.into(), ..spec::generic("cpu-clock") };
            plan.add(&running, options, &negotiator)?;
            plan.add_waiting(options, &negotiator)?;
        } else if options.events.is_empty() {
            plan.add_default(options, &negotiator)?;
        }
        if let Some(spec) = options.events.iter().find(|spec| spec.is_on_core_pmu())
            && let Err(fault @ (PmuFault::Busy | PmuFault::Dead | PmuFault::NoInterrupts)) =
                pmu_check::check(true)
        {
            return Err(Error::Pmu { event: spec.name.clone(), fault });
        }
        options.events.iter().try_for_each(|spec| plan.add(spec, options, &negotiator))?;
        if let Some(request) = options.branches {
            plan.add_branches(request, &negotiator)?;
        }
        if options.off_cpu && !plan.reads_blocked_stacks() {
            plan.add_waking(options.unwinding, &negotiator);
        }
        negotiator.check_groups(&mut plan.events.raw)?;
        // Estimated cycles would have no instructions to go with them, and so would lower the IPC.
        if options.events.iter().any(|spec| spec.is("instructions")) {
            let cycles = plan.events.iter_mut().filter(|config| config.spec.is("cycles"));
            cycles.for_each(|config| config.covers_cpu_time = false);
        }

        let tracking = plan.tracking.insert(dummy());
        ask_for_records(tracking);
        ask_for_side_band(tracking);
        plan.ask_for_newer_features(options);
        Ok(plan)
    }

    fn add_default(&mut self, options: &Options, negotiator: &Negotiator) -> Result<(), Error> {
        let fault = match pmu_check::check(true)
            .map(|()| self.add(&spec::generic("cycles"), options, negotiator))
        {
            Ok(Err(Error::Unsupported(_))) => PmuFault::Absent,
            Ok(outcome) => return outcome,
            Err(fault) => fault,
        };
        self.pmu_fault = Some(fault);
        self.note(format!("{fault}, so sampling cpu-clock"));
        self.add(&spec::generic("cpu-clock"), options, negotiator)
    }

    fn add(
        &mut self,
        spec: &EventSpec,
        options: &Options,
        negotiator: &Negotiator,
    ) -> Result<(), Error> {
        let rate = self.allowed(spec.rate.unwrap_or(options.rate), spec.unit());
        let period = mean_period(spec, rate);
        let mut config = negotiator.run(spec, |attr| {
            ask_for_samples(attr, period.map_or(rate, Rate::Period), options.unwinding);
            attr.sample_type |= u64::from(period.map_or(0, |_| PERF_SAMPLE_PERIOD));
        })?;
        config.event.rate = rate;
        if let Some(cpus) = config.event.cpus.as_ref().filter(|_| spec.encodings.len() > 1) {
            let pmu = spec::Machine::default().pmu_of(cpus[0]).unwrap_or("PMU").to_owned();
            self.note(format!(
                "only this machine's {pmu} cores can count '{}'; to divide it by another event, give \
                 that as {pmu}/EVENT/",
                spec.name
            ));
        }
        self.events.push(config);
        Ok(())
    }

    /// Without the right to sample the kernel, it still tells when threads leave and come back.
    fn add_waiting(&mut self, options: &Options, negotiator: &Negotiator) -> Result<(), Error> {
        let ask = |attr: &mut _| attrs::ask_for_every_stack(attr, options.unwinding);
        let attempt = |name| negotiator.run(&spec::generic(name), ask);
        let mut config = attempt("context-switches").or_else(|_| attempt("context-switches:u"))?;
        config.event = Event { name: WAITING.into(), unit: Unit::Nanoseconds, ..config.event };
        self.waiting = Some(self.events.push(config));
        Ok(())
    }

    fn add_waking(&mut self, unwinding: Unwinding, negotiator: &Negotiator) {
        let Some((spec, tracepoint)) = SchedWaking::find() else { return };
        let ask = |attr: &mut perf_event_attr| {
            attrs::ask_for_every_stack(attr, unwinding);
            attr.sample_type |= u64::from(PERF_SAMPLE_RAW);
        };
        self.waking = negotiator.run(&spec, ask).ok().map(|it| (self.events.push(it), tracepoint));
    }

    /// The events that the profile has.
    pub fn recorded(&self) -> &[EventConfig] {
        &self.events.raw[..self.events.len() - usize::from(self.waking.is_some())]
    }

    fn add_branches(
        &mut self,
        request: BranchRequest,
        negotiator: &Negotiator,
    ) -> Result<(), Error> {
        let first = || NoBranches::Event(self.events[0].event.name.clone());
        let mut lack = self.pmu_fault.map_or_else(first, NoBranches::Pmu);
        for config in self.events.iter_mut().filter(|config| config.spec.is_on_core_pmu()) {
            match negotiator.extend(config, |attr| request.filter().ask(attr)) {
                Ok(()) => {}
                Err(Error::Unsupported(name)) => lack = NoBranches::Refused(name),
                Err(error) => return Err(error),
            }
        }
        match request {
            _ if self.branch_stack_size() > 0 => {}
            BranchRequest::Required(_) => return Err(Error::Branches(lack)),
            BranchRequest::IfPossible => {
                self.diagnostics
                    .push(Diagnostic::warning(format!("ignoring --collect-jumps: {lack}")));
            }
        }
        Ok(())
    }

    /// The most bytes that branch records add to a sample.
    fn branch_stack_size(&self) -> usize {
        let has_branches = self.events.iter().any(|it| it.attr().branch_sample_type != 0);
        if has_branches { MAX_BRANCH_STACK } else { 0 }
    }

    fn note(&mut self, message: String) {
        let notice = Diagnostic::notice(message);
        if !self.diagnostics.contains(&notice) {
            self.diagnostics.push(notice);
        }
    }

    fn allowed(&mut self, rate: Rate, unit: Unit) -> Rate {
        let limit = max_sample_rate();
        match (rate, limit) {
            (Rate::Frequency(asked), Some(limit)) if asked > limit => {
                self.note(format!(
                    "sampling at {limit} Hz, since kernel.perf_event_max_sample_rate says so"
                ));
                Rate::Frequency(limit)
            }
            (Rate::Period(period), _) if unit == Unit::Nanoseconds => {
                Rate::Period(period.max(SHORTEST_TIMER))
            }
            _ => rate,
        }
    }

    fn ask_for_newer_features(&mut self, options: &Options) {
        // Linux 6.12, 6.0, 5.12 and 5.13.
        type Feature = (&'static str, fn(&mut perf_event_attr));
        let features: [Feature; 4] = [
            ("inherited PERF_SAMPLE_READ", |attr| attr.sample_type |= u64::from(PERF_SAMPLE_READ)),
            ("PERF_FORMAT_LOST", |attr| attr.read_format |= u64::from(PERF_FORMAT_LOST)),
            ("build ids in PERF_RECORD_MMAP2", |attr| attr.set_build_id(attr.mmap2())),
            ("inherit_thread", |attr| attr.set_inherit_thread(1)),
        ];
        for (name, add) in features.into_iter().take(if options.no_inherit { 4 } else { 3 }) {
            if attrs::is_supported(name, add) {
                self.attrs().for_each(add);
            }
        }
    }

    /// PERF_RECORD_SWITCH tells how long each thread has run, and when it blocks.
    pub fn ask_for_switches(&mut self) {
        if let Some(attr) = &mut self.tracking {
            attr.set_context_switch(1);
        }
    }

    fn attrs(&mut self) -> impl Iterator<Item = &mut perf_event_attr> {
        self.events.iter_mut().flat_map(EventConfig::attrs).chain(&mut self.tracking)
    }

    /// Whether an event may count for only a part of the time that the target runs.
    pub fn needs_tracking_event(&self) -> bool {
        let mut hardware = self.events.iter().filter(|config| config.spec.is_hardware());
        // A pinned event that finds no counter reads as nothing at all.
        let is_pinned = hardware.next().is_some_and(|first| first.attr().pinned() != 0);
        is_pinned || hardware.next().is_some() || self.has_partial_events()
    }

    /// Whether the kernel may leave an event out for a time: it takes a counter, or is in a group
    /// with one that does.
    pub fn can_be_multiplexed(&self, event: EventId) -> bool {
        let mut end = 0;
        let mut groups = self.events.raw.chunk_by(|_, next| next.spec.follows);
        let group = groups.find(|group| {
            end += group.len();
            event < end
        });
        group.is_some_and(|group| group.iter().any(|it| it.spec.is_hardware()))
    }

    /// Whether some CPUs lack one of the events.
    pub fn has_partial_events(&self) -> bool {
        self.events.iter().any(|config| config.event.cpus.is_some())
    }

    /// The first event whose cycles in the kernel have to be estimated.
    pub fn estimated_cycles(&self) -> Option<&EventConfig> {
        self.events.iter().find(|config| config.lacks_kernel_cycles())
    }

    pub fn layouts(&self) -> IndexVec<EventId, Layout> {
        let layout = |it: &EventConfig| Layout::of(it.attr()).with_event_name(&it.event.name);
        self.events.iter().map(layout).collect()
    }

    pub fn stack_copy(&self) -> u32 {
        self.events[0].attr().sample_stack_user
    }

    /// The most bytes of a sample that come before its stack copy, if it ends with one.
    pub fn bytes_before_stack(&self) -> Option<usize> {
        const FIXED_FIELDS: usize = 320;
        let has_chain = self.events.iter().any(|it| it.attr().exclude_callchain_kernel() == 0);
        let frames = || proc::kernel_setting("perf_event_max_stack").unwrap_or(1 << 13) as usize;
        let mut variants = self.events.iter().flat_map(|config| &config.variants);
        (self.stack_copy() > 0 && variants.all(|it| attrs::ends_with_stack(&it.attr))).then(|| {
            FIXED_FIELDS + self.branch_stack_size() + if has_chain { 8 * frames() } else { 0 }
        })
    }

    /// The bytes of a sample that tell its thread and period, if any sample may stand in for others.
    pub fn stub_size(&self) -> Option<usize> {
        let is_random = |it: &EventConfig| mean_period(&it.spec, it.event.rate).is_some();
        (self.events.iter().all(is_random) && !self.has_probes).then_some(FIRST_FIELDS_SIZE)
    }

    /// Whether a sample without a stack can stand in for any that is lost.
    pub fn allows_stackless(&self) -> bool {
        self.events.len() == 1
            && self.stack_copy() > 0
            && self.stub_size().is_some()
            && is_scheduled_with_stackless(&self.events[0])
    }

    /// On a busy CPU. Where the rate is no frequency, it is a guess.
    pub fn samples_a_second(&self) -> u64 {
        let rates = self.events.iter().map(|config| match config.event.rate {
            Rate::Frequency(frequency) => frequency.min(100_000),
            Rate::Period(1) => 30_000,
            Rate::Period(_) => 10_000,
        });
        rates.sum()
    }

    pub fn set_stack_copy(&mut self, bytes: u32) {
        // The kernel would shorten the copy to fit the record, and deep stacks count on its size.
        let bytes = bytes.min(attrs::MAX_STACK_COPY - self.branch_stack_size() as u32);
        for attr in self.attrs().filter(|attr| attr.sample_stack_user > 0) {
            attr.sample_stack_user =
                if attrs::ends_with_stack(attr) { bytes } else { bytes.min(60 << 10) };
        }
    }

    /// When a parent and its short-lived children take turns on a CPU, the kernel swaps their
    /// events, and the parent's progress towards its next sample dies with each child. Samples
    /// that carry their count, possible since Linux 6.12, turn that off.
    pub fn prevents_swaps(&self) -> bool {
        self.events[0].attr().sample_type & u64::from(PERF_SAMPLE_READ) != 0
    }

    /// Whether the stack of a thread that blocks has to be read before it wakes.
    pub fn reads_blocked_stacks(&self) -> bool {
        self.waiting.is_some_and(|event| self.events[event].event.user_only)
    }
}

pub fn max_sample_rate() -> Option<u64> {
    proc::kernel_setting("perf_event_max_sample_rate").map(|limit| limit as u64)
}

/// The nanoseconds between samples, if rprof and not the kernel turns the rate into periods. It
/// does for the events that measure time, since a steady period can lock to the program's rhythm.
pub fn mean_period(spec: &EventSpec, rate: Rate) -> Option<u64> {
    let Rate::Frequency(frequency) = rate else { return None };
    // Instructions have to be sampled as cycles are, for the ratio of the two to hold.
    (spec.measures_time() || spec.is("instructions"))
        .then(|| (1_000_000_000 / frequency).max(SHORTEST_TIMER))
}
