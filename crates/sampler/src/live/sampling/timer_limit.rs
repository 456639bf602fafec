//! Gives long periods to the threads that a clock's timer would slow down.
//!
//! The timer is started and stopped with its thread. While it is the CPU's next timer, each of those
//! programs the hardware, which in a virtual machine costs more than the context switch itself. With
//! a period of several ticks, the scheduler's timer mostly comes first.

use std::mem::{replace, take};
use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::timerfd::{self, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use nix::time::ClockId;
use rprof_profile::{Rate, Unit};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Sampling;
use super::tuner::YOUTH;
use crate::live::events::plan::EventPlan;
use crate::live::proc::{self, SchedStat};
use crate::live::{DEFAULT_FREQUENCY, now};

/// The part that the timer must take of a thread's running time, and of one CPU in all such threads.
/// It is less where waits are recorded, since those cost time too and are what the user is after.
const HARMFUL: f64 = 0.4;
const HARMFUL_WITH_WAITS: f64 = 0.25;

/// No timer costs a switch more nanoseconds than this.
const COSTLIEST: u64 = 20_000;

/// The nanoseconds over which that is measured: at least so many, and so many for each thread.
const WINDOW: u64 = 40_000_000;
const WINDOW_A_THREAD: u64 = 2_000_000;

const TICKS: u64 = 4;

/// What the timer adds to a switch, in nanoseconds.
pub static TIMER_COST: LazyLock<u64> = LazyLock::new(|| measure_timer().unwrap_or(0));

#[derive(Default)]
pub struct TimerLimit {
    /// When the window began, and the switches that had been recorded by then.
    window: (u64, u64),
    readings: FxHashMap<u32, SchedStat>,
    /// They have passed a long period on to a child.
    pub parents: FxHashSet<u32>,
    has_acted: bool,
}

impl TimerLimit {
    /// What the timer has cost each thread that it slows, or would have with a usual period. There
    /// are none unless the sum is a `harmful` part of the `elapsed` time.
    fn costs_since(
        &self,
        earlier: &FxHashMap<u32, SchedStat>,
        elapsed: u64,
        timer_cost: u64,
        harmful: f64,
        has_long_period: impl Fn(u32) -> bool,
    ) -> FxHashMap<u32, u64> {
        let cost = |(&tid, now): (&u32, &SchedStat)| {
            let then = earlier.get(&tid).filter(|_| !self.parents.contains(&tid))?;
            let cost = now.switches.checked_sub(then.switches)? * timer_cost;
            let ran = now.run_time.checked_sub(then.run_time)?;
            // Each change of period throws away a part of one, so it must not go back and forth.
            let share = if has_long_period(tid) { harmful / 2.0 } else { harmful };
            (cost as f64 > share * ran as f64).then_some((tid, cost))
        };
        let costs = FxHashMap::from_iter(self.readings.iter().filter_map(cost));
        let is_harmful = costs.values().sum::<u64>() as f64 >= harmful * elapsed as f64;
        if is_harmful { costs } else { FxHashMap::default() }
    }
}

/// Any other rate is the user's choice, and breakpoints are for looking closely.
fn may_lengthen(plan: &EventPlan) -> bool {
    let clock = &plan.events[0].event;
    clock.unit == Unit::Nanoseconds
        && clock.rate == Rate::Frequency(DEFAULT_FREQUENCY)
        && plan.recorded().len() == 1 + usize::from(plan.waiting.is_some())
        && !plan.has_probes
}

/// The median of what it takes to start and stop a timer that is due next, over one that is not.
fn measure_timer() -> nix::Result<u64> {
    let timer = TimerFd::new(timerfd::ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
    let time = |after: Duration| {
        let began = now();
        timer.set(Expiration::OneShot(after.into()), TimerSetTimeFlags::empty())?;
        timer.unset().map(|()| now() - began)
    };
    // Another timer may be due sooner, but not for half of this long.
    let mut costs = [0; 127];
    for cost in &mut costs {
        *cost = time(Duration::from_micros(25))?.saturating_sub(time(Duration::from_secs(100))?);
    }
    Ok(*costs.select_nth_unstable(63).1)
}

/// The coarse clock advances once a tick.
fn longest_period() -> u64 {
    let tick = ClockId::CLOCK_MONOTONIC_COARSE.res().expect("Linux has this clock");
    TICKS * Duration::from(tick).as_nanos() as u64
}

impl Sampling {
    /// Whether any thread has had a long period.
    pub fn has_limited_timers(&self) -> bool {
        self.timer_limit.has_acted
    }

    /// How long the rings may be left unread. Children inherit a long period until their births are
    /// read, and a few of those fill no watermark.
    pub fn longest_wait(&self) -> Duration {
        if self.events.long_periods.is_empty() { Duration::MAX } else { Duration::from_millis(5) }
    }

    /// To be called when every record up to `time` has been read.
    pub fn limit_timers(&mut self, time: u64) {
        let (began, switches) = self.timer_limit.window;
        let window = WINDOW.max(WINDOW_A_THREAD * self.inheritance.threads().len() as u64);
        if time < began + window || self.held_exits.is_some() || !may_lengthen(self.plan()) {
            return;
        }
        self.timer_limit.window = (time, self.accounting.switches);
        let (earlier, elapsed) = (take(&mut self.timer_limit.readings), time - began);
        let harmful = if self.plan().waiting.is_some() { HARMFUL_WITH_WAITS } else { HARMFUL };
        let most_cost = ((self.accounting.switches - switches) * COSTLIEST) as f64;
        if most_cost < harmful * elapsed as f64
            && self.has_switches()
            && self.events.long_periods.is_empty()
        {
            return;
        }
        let readings = self.tasks().filter_map(|task| Some((task.tid, proc::schedstat(task)?)));
        self.timer_limit.readings = readings.collect();
        let is_long = |tid| self.events.long_periods.contains_key(&tid);
        let costs = self.timer_limit.costs_since(&earlier, elapsed, *TIMER_COST, harmful, is_long);
        self.lengthen_periods(costs);
    }

    fn lengthen_periods(&mut self, costs: FxHashMap<u32, u64>) {
        let mut periods = FxHashMap::default();
        for thread in self.inheritance.threads() {
            let tid = thread.task.tid;
            let Some(&cost) = costs.get(&tid) else { continue };
            // On each CPU, the time since its last sample will have none. Doubling makes few changes.
            let most = (self.accounting.run_time_a_cpu(tid) / YOUTH).max(1);
            let period = longest_period().min(1 << most.ilog2());
            periods.insert(tid, period);
            self.timer_limit.has_acted = true;
            if thread.root != tid {
                self.tuner.note_waste(cost);
            }
        }
        let earlier = replace(&mut self.events.long_periods, periods);
        let has_changed = |tid: &&u32| earlier.get(tid) != self.events.long_periods.get(tid);
        let tids = earlier.keys().chain(self.events.long_periods.keys());
        for tid in Vec::from_iter(tids.filter(has_changed).copied()) {
            self.apply_period(tid);
        }
    }

    fn apply_period(&mut self, tid: u32) {
        self.accounting
            .set_long_period(tid, self.events.long_periods.get(&tid).copied().unwrap_or(0));
        self.events.change_period_soon((self.inheritance.generation, tid));
    }

    /// Says that a new thread has inherited the events that were opened on `parent`.
    pub(super) fn end_long_period(&mut self, parent: u32) {
        if self.events.long_periods.remove(&parent).is_some() {
            self.timer_limit.parents.insert(parent);
            self.apply_period(parent);
            self.tuner.is_demanded = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Threads 1 to 3 run for 20 ms each, with 10, 40 and 1,000 us between two switches.
    fn slowed(limit: TimerLimit, timer_cost: u64, long: u32) -> Vec<u32> {
        let threads = [(1, 2000_u64), (2, 500), (3, 20)];
        let earlier = threads.map(|(tid, _)| (tid, SchedStat { run_time: 7, switches: 7 }));
        let now = |(tid, count)| (tid, SchedStat { run_time: 20_000_007, switches: count + 7 });
        let limit = TimerLimit { readings: threads.map(now).into_iter().collect(), ..limit };
        let earlier = FxHashMap::from_iter(earlier);
        let costs = limit.costs_since(&earlier, 40_000_000, timer_cost, HARMFUL, |it| it == long);
        (1..=3).filter(|tid| costs.contains_key(tid)).collect()
    }

    #[test]
    fn only_threads_that_the_timer_slows_get_a_long_period() {
        assert_eq!(slowed(TimerLimit::default(), 12_000, 0), [1]);
        assert_eq!(slowed(TimerLimit::default(), 12_000, 2), [1, 2]);
        assert_eq!(slowed(TimerLimit::default(), 500, 0), [0_u32; 0]);
        // It takes 45% of the first, but too little of a CPU.
        assert_eq!(slowed(TimerLimit::default(), 4500, 0), [0_u32; 0]);
        let parents = FxHashSet::from_iter([1]);
        assert_eq!(slowed(TimerLimit { parents, ..TimerLimit::default() }, 12_000, 0), [0_u32; 0]);
    }
}
