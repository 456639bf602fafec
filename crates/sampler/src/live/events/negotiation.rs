//! Finds the form in which the kernel accepts an event, by opening it.

use nix::errno::Errno;
use perf_event_open_sys::bindings::*;
use rprof_profile::{Event, Rate, Unsampled};

use super::attrs;
use super::pmu_check::{self, PmuFault};
use crate::live::Error;
use crate::spec::EventSpec;
use crate::sys::{Counter, EventTarget};

/// An event that the kernel has accepted.
pub struct EventConfig {
    pub event: Event,
    pub spec: EventSpec,
    /// One for each PMU that counts it.
    pub variants: Vec<Variant>,
    /// Whether its total has to be that of the CPU time, with estimates for what it does not count.
    pub covers_cpu_time: bool,
}

pub struct Variant {
    pub attr: perf_event_attr,
    cpus: Option<Vec<u32>>,
}

impl EventConfig {
    /// For what all variants have in common.
    pub fn attr(&self) -> &perf_event_attr {
        &self.variants[0].attr
    }

    pub fn attrs(&mut self) -> impl Iterator<Item = &mut perf_event_attr> {
        self.variants.iter_mut().map(|variant| &mut variant.attr)
    }

    /// What a stretch in which it should have taken a sample, and did not, stands for. `None` if
    /// the user asked to leave such stretches out.
    pub fn missed_samples(&self) -> Option<Unsampled> {
        let attr = self.attr();
        match (attr.exclude_kernel(), attr.exclude_user()) {
            (0, 0) => Some(Unsampled::Missed),
            _ => (!self.spec.modifiers.choose_levels()).then_some(Unsampled::Kernel),
        }
    }

    /// Whether it counts cycles, and was not allowed to count those of the kernel.
    pub fn lacks_kernel_cycles(&self) -> bool {
        self.covers_cpu_time
            && self.spec.is_hardware()
            && self.missed_samples() == Some(Unsampled::Kernel)
    }

    /// The same number for the CPUs of one PMU. It is an index of `variants`.
    pub fn core_type(&self, cpu: u32) -> usize {
        let has_it = |it: &Variant| it.cpus.as_ref().is_some_and(|own| own.contains(&cpu));
        self.variants.iter().position(has_it).unwrap_or(0)
    }

    pub fn variants_on(&self, cpu: u32) -> impl Iterator<Item = &Variant> {
        self.variants.iter().filter(move |it| it.cpus.as_ref().is_none_or(|own| own.contains(&cpu)))
    }
}

/// Where events are tried. They stay disabled, and are closed at once.
pub struct Negotiator<'a> {
    pub scope: EventTarget<'a>,
    pub cpus: &'a [u32],
}

impl Negotiator<'_> {
    /// `ask` adds what is wanted of the event.
    pub fn run(
        &self,
        spec: &EventSpec,
        ask: impl Fn(&mut perf_event_attr),
    ) -> Result<EventConfig, Error> {
        let (mut variants, mut refusal) = (Vec::new(), Error::Unsupported(spec.name.clone()));
        for encoding in &spec.encodings {
            let has_pmu = |cpu: &&u32| encoding.cpus.as_ref().is_none_or(|own| own.contains(cpu));
            let Some(&cpu) = self.cpus.iter().find(has_pmu) else { continue };
            let mut attr = spec.attr(encoding);
            ask(&mut attr);
            match negotiate(spec, attr, |attr| Counter::open(attr, self.scope, Some(cpu)).map(drop))
            {
                Ok(mut attr) => {
                    attrs::ask_for_precise_registers(&mut attr);
                    variants.push(Variant { attr, cpus: encoding.cpus.clone() });
                }
                Err(errno) => {
                    log::debug!("perf_event_open refused {} on CPU {cpu}: {errno}", spec.name);
                    refusal = self.explain(errno, spec, &attr);
                }
            }
        }
        let user_only = variants.first().ok_or(refusal)?.attr.exclude_kernel() != 0;
        let (name, unit, rate) = (spec.name.clone(), spec.unit(), Rate::Period(1));
        let event = Event { name, unit, rate, user_only, cpus: None };
        let mut config = EventConfig {
            event,
            spec: spec.clone(),
            variants,
            covers_cpu_time: spec.measures_time(),
        };
        let mut cpus = self.cpus.to_vec();
        cpus.retain(|&cpu| config.variants_on(cpu).next().is_some());
        config.event.cpus = (cpus.len() < self.cpus.len()).then_some(cpus);
        Ok(config)
    }

    /// Asks for more of an event that has been accepted. If any PMU refuses, nothing changes.
    pub fn extend(
        &self,
        config: &mut EventConfig,
        ask: impl Fn(&mut perf_event_attr),
    ) -> Result<(), Error> {
        for Variant { attr, cpus } in &config.variants {
            let cpu =
                self.cpus.iter().find(|cpu| cpus.as_ref().is_none_or(|own| own.contains(cpu)));
            let mut attr = *attr;
            ask(&mut attr);
            Counter::open(&attr, self.scope, cpu.copied()).map_err(|errno| match errno {
                // It was accepted before, so what it now asks for is the kernel's.
                Errno::EACCES => Error::of_event(errno, &config.spec.name, false),
                _ => self.explain(errno, &config.spec, &attr),
            })?;
        }
        config.attrs().for_each(ask);
        Ok(())
    }

    fn explain(&self, errno: Errno, spec: &EventSpec, attr: &perf_event_attr) -> Error {
        let needs_kernel = spec.is_only_in_kernel() || spec.modifiers.choose_levels();
        match errno {
            _ if self.scope.is_wide() && errno == Errno::EACCES => Error::of_cpu(errno),
            Errno::EINVAL if attr.type_ == PERF_TYPE_BREAKPOINT => {
                Error::Breakpoint(spec.name.clone())
            }
            Errno::EBUSY => Error::Pmu { event: spec.name.clone(), fault: PmuFault::Busy },
            // A PMU answers so to a cache event that it lacks, or if it cannot sample.
            Errno::EINVAL if spec.is_hardware() => Error::Unsupported(spec.name.clone()),
            _ => Error::of_event(errno, &spec.name, !needs_kernel || attr.exclude_kernel() != 0),
        }
    }

    /// A group has to fit the PMU all at once. A weak one that does not is taken apart.
    pub fn check_groups(&self, events: &mut [EventConfig]) -> Result<(), Error> {
        for group in events.chunk_by_mut(|_, next| next.spec.follows).filter(|it| it.len() > 1) {
            let variants = group.iter().flat_map(|config| &config.variants);
            let firsts = variants.map(|it| it.cpus.as_ref().map_or(self.cpus[0], |cpus| cpus[0]));
            let mut cpus: Vec<u32> = firsts.collect();
            cpus.sort_unstable();
            cpus.dedup();
            let fits = |&cpu| open_group(group, self.scope, Some(cpu), cpu, |_, _| {}).is_ok();
            if cpus.iter().all(fits) && is_scheduled(group) {
                continue;
            }
            if !group.iter().any(|config| config.spec.modifiers.are_weak()) {
                let names: Vec<_> = group.iter().map(|it| it.event.name.as_str()).collect();
                return Err(Error::Group(names.join(",")));
            }
            group.iter_mut().for_each(|config| config.spec.follows = false);
        }
        Ok(())
    }
}

/// Whether a group that the kernel accepts also gets its counters, on the caller's type of core.
fn is_scheduled(group: &[EventConfig]) -> bool {
    let cpu = || nix::sched::sched_getcpu().map_or(0, |cpu| cpu as u32);
    let before = cpu();
    let runs = |opened: Vec<(usize, Counter)>| {
        opened.first().is_none_or(|it| pmu_check::gets_counters(&it.1))
    };
    !group.iter().any(|config| config.spec.is_on_core_pmu())
        || open_group(group, EventTarget::CallingThread, None, before, |_, _| {}).map_or(true, runs)
        || cpu() != before
            && group.iter().any(|config| config.variants.iter().any(|it| it.cpus.is_some()))
}

/// Whether an event still gets its counter with a stackless sibling, on the caller's type of core.
pub fn is_scheduled_with_stackless(config: &EventConfig) -> bool {
    let runs = || {
        let cpu = nix::sched::sched_getcpu().ok()? as u32;
        let attr = &config.variants_on(cpu).next()?.attr;
        let leader = Counter::open(attr, EventTarget::CallingThread, None).ok()?;
        let sibling = attrs::stackless_sibling_of(attr, attr.sample_period);
        let _sibling =
            Counter::open_in_group(&sibling, EventTarget::CallingThread, None, Some(&leader))
                .ok()?;
        Some(pmu_check::gets_counters(&leader))
    };
    !config.spec.is_hardware() || runs() == Some(true)
}

/// Opens the variants that `like` has, on `cpu` or else on all. The first is the leader, and
/// each comes with its place in `group`. `adjust` gets that place, and has the last word on a leader.
pub fn open_group(
    group: &[EventConfig],
    scope: EventTarget,
    cpu: Option<u32>,
    like: u32,
    mut adjust: impl FnMut(usize, &mut perf_event_attr),
) -> nix::Result<Vec<(usize, Counter)>> {
    let mut opened: Vec<(usize, Counter)> = Vec::new();
    for (place, config) in group.iter().enumerate() {
        for &Variant { mut attr, .. } in config.variants_on(like) {
            attr.set_inherit((!scope.is_wide()).into());
            adjust(place, &mut attr);
            let leader = opened.first().filter(|_| place > 0).map(|(_, leader)| leader);
            if leader.is_some() {
                attrs::follow_leader(&mut attr);
            }
            opened.push((place, Counter::open_in_group(&attr, scope, cpu, leader)?));
        }
    }
    Ok(opened)
}

/// Gives up, if it is refused, whatever the event's modifiers leave open.
fn negotiate(
    spec: &EventSpec,
    mut attr: perf_event_attr,
    open: impl Fn(&perf_event_attr) -> nix::Result<()>,
) -> nix::Result<perf_event_attr> {
    let modifiers = &spec.modifiers;
    let lowest = if modifiers.want_best_precision() { 0 } else { attr.precise_ip() };
    let mut refusal = None;
    for precision in (lowest..=attr.precise_ip()).rev() {
        // Some PMUs cannot tell guests from the host.
        for with_guests in
            [false, true].into_iter().take(2 - usize::from(modifiers.choose_guests()))
        {
            let mut attempt = attr;
            attempt.set_precise_ip(precision);
            attempt.set_exclude_guest(attr.exclude_guest() & u64::from(!with_guests));
            match open(&attempt) {
                Ok(()) => return Ok(attempt),
                Err(errno) => refusal = refusal.or(Some(errno)),
            }
        }
    }
    let may_leave_kernel = !modifiers.choose_levels() && !spec.is_only_in_kernel();
    if refusal == Some(Errno::EACCES) && may_leave_kernel && attr.exclude_kernel() == 0 {
        log::debug!("leaving the kernel out of {}: EACCES", spec.name);
        attr.set_exclude_kernel(1);
        attr.set_exclude_hv(1);
        attr.set_exclude_callchain_kernel(1);
        return negotiate(spec, attr, open);
    }
    Err(refusal.unwrap_or(Errno::EINVAL))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::generic;

    /// The precision, and whether the kernel and guests are left out, that `kernel` ends up with.
    fn outcome(name: &str, kernel: fn(&perf_event_attr) -> Option<Errno>) -> nix::Result<[u64; 3]> {
        let spec = generic(name);
        let open = |attr: &perf_event_attr| kernel(attr).map_or(Ok(()), Err);
        let attr = negotiate(&spec, spec.attr(&spec.encodings[0]), open)?;
        Ok([attr.precise_ip(), attr.exclude_kernel(), attr.exclude_guest()])
    }

    #[test]
    fn only_what_was_left_open_is_given_up() {
        let paranoid = |attr: &perf_event_attr| match attr.precise_ip() {
            _ if attr.exclude_kernel() == 0 => Some(Errno::EACCES),
            3 => Some(Errno::EOPNOTSUPP),
            _ => None,
        };
        assert_eq!(outcome("cycles:P", paranoid), Ok([2, 1, 1]));
        assert_eq!(outcome("cycles:ppp", paranoid), Err(Errno::EOPNOTSUPP));
        assert_eq!(outcome("cycles:uk", paranoid), Err(Errno::EACCES));
        assert_eq!(outcome("context-switches", paranoid), Err(Errno::EACCES));

        let blind = |attr: &perf_event_attr| (attr.exclude_guest() == 1).then_some(Errno::EINVAL);
        assert_eq!(outcome("cycles:pp", blind), Ok([2, 0, 0]));
        assert_eq!(outcome("cycles:H", blind), Err(Errno::EINVAL));
    }
}
