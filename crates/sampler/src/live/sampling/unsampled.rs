//! Turns the running time that has no sample into rows of the profile, in each event's own unit.

use rprof_profile::{EventId, IndexVec, ThreadId, Unit, Unsampled};

use super::accounting::{Accounting, Extent, Gap, Hidden};
use super::clock_rates;
use super::kernel_cycles::Evidence;
use crate::live::events::plan::EventPlan;
use crate::live::proc::{self, CpuTime};
use crate::recorder::Renumbering;
use crate::{Hooks, Recorder};

/// A gap, with its thread unless the rules leave it out.
type Pending = (Option<ThreadId>, Gap);

#[derive(Default)]
pub struct UnsampledCost {
    /// The gaps of events that are no clocks. What they hold is known only from the events' counts.
    pending: Vec<Pending>,
    /// The highest that has been measured on rprof's own thread.
    own_clock_rate: Option<f64>,
    /// For each event: how much of its count, and how much beside its count, has been given out.
    given: IndexVec<EventId, (u64, u64)>,
    hidden: Vec<(Option<ThreadId>, Hidden)>,
    given_to_hidden: u64,
    /// Of the stretches for which that has been measured.
    measured: Basis,
    /// The CPU time of children that were not recorded.
    foreign: u64,
    /// The processes that were launched or attached to.
    roots: Vec<u32>,
    /// What the target had used at the start, how far that may be short, and what it has since.
    baseline: CpuTime,
    slack: u64,
    used: CpuTime,
    /// Whether `used` is from an earlier reading, since a process has gone.
    is_stale: bool,
    /// Whether all that those processes do is being recorded.
    pub is_whole: bool,
}

/// What hidden time grows with, in nanoseconds.
#[derive(Clone, Copy, Default)]
struct Basis {
    /// The sum of [`Hidden::usual`].
    usual: u64,
    /// See [`Accounting::covered_time`].
    covered: u64,
}

/// What the kernel has counted, read before the records up to then.
pub struct Totals {
    /// `None` for an event whose count is not known, or says nothing of its samples.
    pub counts: IndexVec<EventId, Option<u64>>,
    pub is_final: bool,
}

impl UnsampledCost {
    pub fn new(events: usize) -> Self {
        Self { given: vec![(0, 0); events].into(), ..Self::default() }
    }

    /// `running` are the processes that have used CPU time before now.
    pub fn begin(&mut self, roots: &[u32], running: &[u32], is_whole: bool) {
        (self.roots, self.is_whole) = (roots.to_vec(), is_whole);
        self.baseline = proc::cpu_time(running.iter().copied());
        self.slack = CpuTime::ROUNDING * running.len() as u64;
    }

    pub fn add(&mut self, thread: Option<ThreadId>, gap: Gap, recorder: &mut Recorder<impl Hooks>) {
        match gap.extent {
            Extent::Exact => give(recorder, thread, &gap, gap.nanoseconds),
            _ => self.pending.push((thread, gap)),
        }
    }

    pub fn add_hidden(&mut self, thread: Option<ThreadId>, mut hidden: Hidden) {
        // What an attached process takes apart, it may have built before the recording.
        hidden.most += if self.is_exit_of_root(&hidden) { self.baseline.total } else { 0 };
        self.hidden.push((thread, hidden));
    }

    fn is_exit_of_root(&self, hidden: &Hidden) -> bool {
        hidden.is_exit && self.roots.contains(&hidden.task.tid)
    }

    pub fn renumber(&mut self, ids: &mut Renumbering) {
        let threads = self.pending.iter_mut().map(|it| &mut it.0);
        let threads = threads.chain(self.hidden.iter_mut().map(|it| &mut it.0));
        threads.flatten().for_each(|thread| ids.thread(thread));
    }

    /// Asks /proc, if that is of use. `living` gives the processes, parents first.
    pub fn read_cpu_time(&mut self, plan: &EventPlan, living: impl FnOnce() -> Vec<u32>) {
        if plan.estimated_cycles().is_some() || self.is_whole {
            let others = living().into_iter().filter(|pid| !self.roots.contains(pid));
            let now = proc::cpu_time(self.roots.iter().copied().chain(others));
            let user = now.user.saturating_sub(self.baseline.user);
            let system = now.system.saturating_sub(self.baseline.system);
            let total = now.total.saturating_sub(self.baseline.total);
            // A process that a stranger has waited for takes its time with it.
            self.is_stale = total < self.used.total;
            if !self.is_stale {
                self.used = CpuTime { user, system, total };
            }
        }
    }

    pub fn settle(
        &mut self,
        plan: &EventPlan,
        accounting: &Accounting,
        totals: &Totals,
        recorder: &mut Recorder<impl Hooks>,
    ) {
        self.settle_hidden(plan, accounting, totals, recorder);
        let rates = self.clock_rates(plan, accounting);
        for (event, count) in totals.counts.iter_enumerated() {
            if let Some(count) = count.map(|it| it.saturating_sub(accounting.dropped[event])) {
                self.settle_count((event, count), (accounting, &rates), totals.is_final, recorder);
            }
        }
    }

    /// By CPU. The samples of a target that is mostly in the kernel may not show them.
    fn clock_rates(&mut self, plan: &EventPlan, accounting: &Accounting) -> Vec<f64> {
        let is_hidden = self.used.system > self.used.user || accounting.clock_rates.is_empty();
        let cycles = plan.estimated_cycles().filter(|_| is_hidden);
        let measured = cycles.and_then(clock_rates::measure_own);
        self.own_clock_rate = self.own_clock_rate.into_iter().chain(measured).reduce(f64::max);
        accounting.clock_rates.by_cpu(self.own_clock_rate.filter(|_| is_hidden))
    }

    fn settle_count(
        &mut self,
        (event, count): (EventId, u64),
        (accounting, clock_rates): (&Accounting, &[f64]),
        is_final: bool,
        recorder: &mut Recorder<impl Hooks>,
    ) {
        let (stretches, gaps): (Vec<_>, Vec<_>) = (self.pending)
            .extract_if(.., |(_, gap)| gap.event == event)
            .partition(|(_, gap)| matches!(gap.extent, Extent::Beside { .. }));
        let clock_rate = accounting.mean_over_cpus(clock_rates);
        let evidence = Evidence {
            user_cycles: count as f64,
            clock_rate,
            time: (accounting.run_time + self.given_to_hidden) as f64,
            tickless_time: (accounting.short_run_time + self.given_to_hidden) as f64,
            used: self.used,
        };
        let (kernel, run_time) = (evidence.kernel_cycles(), accounting.run_time.max(1) as f64);
        let (rate, rate_with_kernel) =
            (count as f64 / run_time, (count as f64 + kernel) / run_time);

        let size = |nanoseconds: u64, most: u64| (nanoseconds as f64 * rate).min(most as f64);
        let sizes = sized(&gaps, |gap| match gap.extent {
            Extent::AtMost(most) => size(gap.nanoseconds, most),
            _ => 0.0,
        });
        // Living threads are on their way to their next samples.
        let own: f64 = sizes.iter().map(|it| it.2).sum();
        let living: f64 = accounting.tails(event).map(|(time, most)| size(time, most)).sum();
        let mut left = count.saturating_sub(accounting.sampled[event] + self.given[event].0) as f64;

        // What no sample stands for in each stretch.
        let rooms = sized(&stretches, |gap| {
            let Extent::Beside { weight, cpu } = gap.extent else { return 0.0 };
            let speed = clock_rate.map_or(1.0, |mean| clock_rates[cpu as usize] / mean);
            gap.nanoseconds as f64 * rate_with_kernel * speed - weight as f64
        });
        self.given[event].1 += spread(recorder, kernel - self.given[event].1 as f64, &rooms);

        // A sample that the kernel has dropped leaves no gap where it cannot be told from time in the
        // kernel. It is among what the gaps cannot hold.
        let mut dropped = rooms;
        dropped.iter_mut().for_each(|(_, gap, _)| gap.cause = Unsampled::Missed);
        let excess = left - 2.0 * (own + living) * rate_with_kernel / rate;
        let excess = spread(recorder, excess, &dropped);
        left -= excess as f64;
        let amount = if is_final { left } else { (left * own / (own + living)).min(2.0 * own) };
        self.given[event].0 += excess + spread(recorder, amount, &sizes);
    }

    /// The scheduler charges a task for more than its records show: the kernel closes its events
    /// before it has taken it apart, and writes PERF_RECORD_SWITCH late in a switch. That time is in
    /// what /proc gives for the target as a whole.
    fn settle_hidden(
        &mut self,
        plan: &EventPlan,
        accounting: &Accounting,
        totals: &Totals,
        recorder: &mut Recorder<impl Hooks>,
    ) {
        let lacks_count = |event: EventId| {
            totals.counts[event].is_none() && plan.events[event].spec.is_hardware()
        };
        if plan.events.indices().any(lacks_count) {
            return;
        }
        let hidden = std::mem::take(&mut self.hidden);
        let covered = accounting.covered_time();
        let known = covered + self.given_to_hidden + self.foreign + self.slack;
        let usual: u64 = hidden.iter().map(|(_, hidden)| hidden.usual).sum();
        let total = Basis { usual: self.measured.usual + usual, covered };
        let before = std::mem::replace(&mut self.measured, total);
        if !self.is_whole || hidden.is_empty() {
            return;
        }
        let mut unseen = self.used.total.saturating_sub(known);
        if self.is_stale && totals.is_final {
            let last = Basis { usual, covered: covered.saturating_sub(before.covered) };
            unseen = unseen.max(estimate_hidden(self.given_to_hidden, before, last));
        }
        // Any more is what a parent has learned by waiting for a child that rprof could not follow.
        let most: u64 = hidden.iter().map(|(_, hidden)| hidden.most).sum();
        self.foreign += unseen.saturating_sub(most);
        let unseen = unseen.min(most);
        self.given_to_hidden += unseen;
        // Such an exit may still be under way.
        self.hidden =
            Vec::from_iter(hidden.iter().copied().filter(|it| self.is_exit_of_root(&it.1)));
        for (_, exit) in &mut self.hidden {
            (exit.usual, exit.most) = (0, exit.most.saturating_sub(unseen));
        }
        for (event, config) in plan.events.iter_enumerated() {
            let rate = match (config.event.unit, totals.counts[event]) {
                _ if !config.covers_cpu_time
                    || Some(event) == plan.waiting
                    || config.lacks_kernel_cycles() =>
                {
                    continue;
                }
                (Unit::Nanoseconds, _) => 1.0,
                (Unit::Count, count) => {
                    count.unwrap_or(0) as f64 / accounting.run_time.max(1) as f64
                }
            };
            let Some(cause) = config.missed_samples() else { continue };
            let sizes =
                Vec::from_iter(hidden.iter().map(|&(thread, Hidden { task, time, usual, .. })| {
                    let gap =
                        Gap { task, event, time, cause, nanoseconds: 0, extent: Extent::Exact };
                    (thread, gap, usual.max(1) as f64)
                }));
            spread(recorder, unseen as f64 * rate, &sizes);
        }
    }
}

/// The hidden time of a last stretch that /proc no longer tells of, from that which was `measured`
/// before. Each `Basis` alone can mislead: a few early exits are given all that was unseen by then, and
/// a program can stop switching and go on running.
fn estimate_hidden(measured: u64, before: Basis, last: Basis) -> u64 {
    let by = |part: fn(Basis) -> u64| part(last) as f64 / part(before).max(1) as f64;
    (measured as f64 * by(|it| it.usual).min(by(|it| it.covered))) as u64
}

fn sized(gaps: &[Pending], size: impl Fn(&Gap) -> f64) -> Vec<(Option<ThreadId>, Gap, f64)> {
    gaps.iter().map(|&(thread, gap)| (thread, gap, size(&gap))).filter(|it| it.2 > 0.0).collect()
}

/// Divides `amount` among gaps in proportion to their sizes. Returns how much was given.
fn spread(
    recorder: &mut Recorder<impl Hooks>,
    amount: f64,
    gaps: &[(Option<ThreadId>, Gap, f64)],
) -> u64 {
    let total: f64 = gaps.iter().map(|it| it.2).sum();
    let (mut passed, mut given) = (0.0, 0);
    for (thread, gap, size) in gaps {
        passed += size;
        let weight = ((amount * passed / total).round() as u64).saturating_sub(given);
        give(recorder, *thread, gap, weight);
        given += weight;
    }
    given
}

fn give(recorder: &mut Recorder<impl Hooks>, thread: Option<ThreadId>, gap: &Gap, weight: u64) {
    let Gap { task, event, cause, time, .. } = *gap;
    if let Some(thread) = thread.filter(|_| weight > 0) {
        recorder.add_unsampled((task, thread), (event, time), cause, weight);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_stretch_is_like_the_earlier_ones_unless_only_one_measure_has_grown() {
        let before = Basis { usual: 80, covered: 4_000_000 };
        let estimate = |usual, covered| estimate_hidden(8_000, before, Basis { usual, covered });
        assert_eq!(estimate(40, 2_000_000), 4_000);
        // One thread of a thousand had exited.
        assert_eq!(estimate(79_920, 4_000_000), 8_000);
        assert_eq!(estimate(1, 4_000_000), 100);
    }
}
