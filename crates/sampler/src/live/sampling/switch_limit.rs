//! Turns PERF_RECORD_SWITCH off while it would cost the target over 3%.
//!
//! The tracking events are disabled then, and others report the mappings. Running times come from
//! `/proc/PID/schedstat`, which knows nothing of a thread that has exited. So switches are recorded
//! whenever tasks start or end.

use std::mem::take;

use nix::errno::Errno;

use super::Sampling;
use super::timer_limit::TIMER_COST;
use crate::Task;
use crate::live::proc::{self, SchedStat};
use crate::live::rings::Rings;
use crate::recorder::ActivityTracker;
use crate::sys::Counter;

/// In nanoseconds: the two records of a switch, and opening an event.
const RECORDS: u64 = 600;
const OPENING: u64 = 40_000;

/// So many switches fill the watermark of a side-band ring, and the kernel then interrupts itself.
/// That costs about what a timer does, since both leave a virtual machine.
const SWITCHES_A_WAKEUP: u64 = 16;

/// With fewer switches in a second, their cost is not worth measuring.
const FEW_SWITCHES: f64 = 10_000.0;

const MOST_COST: f64 = 0.03;

/// The nanoseconds over which the rate is measured: at least so many, and so many for each thread.
const WINDOW: u64 = 100_000_000;
const WINDOW_A_THREAD: u64 = 1_000_000;

#[derive(Default)]
pub struct SwitchLimit {
    pub have_tasks_changed: bool,
    /// When the window began, and the switches and the running time by then.
    window: (u64, u64, u64),
    /// What switches have cost in the windows in a row in which they were too many.
    spent: u64,
    state: State,
    /// For how many nanoseconds they have been off.
    time_off: u64,
}

#[derive(Default)]
enum State {
    #[default]
    On,
    /// The other events are open. If the rings tell of no new task, every thread has them.
    Prepared(Vec<Counter>),
    Off {
        _events: Vec<Counter>,
        threads: Vec<(Task, SchedStat)>,
        /// How many ran on average in the latest window.
        running: f64,
    },
    Impossible,
}

fn cost(switches: u64, run_time: u64, elapsed: u64) -> f64 {
    let rate = switches as f64 / run_time.max(elapsed) as f64;
    if rate * 1e9 < FEW_SWITCHES { 0.0 } else { rate * switch_cost() as f64 }
}

fn switch_cost() -> u64 {
    RECORDS + *TIMER_COST / SWITCHES_A_WAKEUP
}

impl Sampling {
    pub fn has_switches(&self) -> bool {
        self.accounting.has_switches()
    }

    pub fn time_without_switches(&self) -> u64 {
        self.switch_limit.time_off
    }

    /// To be called when every record up to `time` has been read.
    pub fn limit_switches(&mut self, time: u64, rings: &Rings, activity: &mut ActivityTracker) {
        let (plan, limit) = (&self.events.plan, &mut self.switch_limit);
        if self.held_exits.is_some()
            || plan.waiting.is_some()
            || plan.has_probes
            || plan.needs_tracking_event()
        {
            return activity.advance(time);
        }
        let window = WINDOW.max(WINDOW_A_THREAD * self.inheritance.threads().len() as u64);
        let is_due = time >= limit.window.0 + window;
        match take(&mut limit.state) {
            State::Prepared(events) if !limit.have_tasks_changed => {
                self.turn_off(events, time, activity)
            }
            off @ State::Off { .. } => {
                limit.state = off;
                if limit.have_tasks_changed
                    || is_due && self.read_run_times(time, activity) < MOST_COST / 2.0
                {
                    self.record_switches(time, activity);
                }
            }
            State::On if is_due => self.end_window(time, rings),
            State::Impossible => limit.state = State::Impossible,
            State::On | State::Prepared(_) => {}
        }
        if self.accounting.has_switches() {
            activity.advance(time);
        }
    }

    /// Turns them on again, if they are off.
    pub fn record_switches(&mut self, time: u64, activity: &mut ActivityTracker) {
        if !self.accounting.has_switches() {
            self.read_run_times(time, activity);
            if let Err(errno) = self.events.set.set_tracking(true) {
                log::debug!("cannot enable the tracking events: {errno}");
            }
            self.accounting.set_switches(true, time);
            self.switch_limit.window = (time, self.accounting.switches, self.accounting.run_time);
        }
        if !matches!(self.switch_limit.state, State::Impossible) {
            self.switch_limit.state = State::On;
        }
    }

    fn end_window(&mut self, time: u64, rings: &Rings) {
        let (limit, now) =
            (&mut self.switch_limit, (time, self.accounting.switches, self.accounting.run_time));
        let then = std::mem::replace(&mut limit.window, now);
        let is_costly = cost(now.1 - then.1, now.2 - then.2, now.0 - then.0) > MOST_COST;
        let is_steady = !take(&mut limit.have_tasks_changed);
        limit.spent =
            if is_costly && is_steady { limit.spent + (now.1 - then.1) * switch_cost() } else { 0 };
        let tasks = Vec::from_iter(self.inheritance.threads().map(|thread| thread.task));
        if limit.spent > OPENING * (tasks.len() * rings.by_cpu().count()) as u64 {
            limit.state = match self.events.open_without_switches(&tasks, rings) {
                Ok(events) => State::Prepared(events),
                Err(Errno::ESRCH) => State::On,
                Err(errno) => {
                    log::debug!(
                        "recording every switch, since no other events can be had: {errno}"
                    );
                    State::Impossible
                }
            };
            limit.spent = 0;
        }
    }

    fn turn_off(&mut self, _events: Vec<Counter>, time: u64, activity: &mut ActivityTracker) {
        let threads = self.tasks().filter_map(|task| Some((task, proc::schedstat(task)?)));
        let threads = Vec::from_iter(threads);
        if threads.is_empty() {
            log::debug!("recording every switch, since /proc has no running times");
            self.switch_limit.state = State::Impossible;
            return;
        } else if threads.len() < self.tasks().len() {
            return;
        }
        if let Err(errno) = self.events.set.set_tracking(false) {
            log::debug!("cannot disable the tracking events: {errno}");
        }
        self.accounting.set_switches(false, time);
        activity.forget_threads(time);
        self.switch_limit.window.0 = time;
        self.switch_limit.state = State::Off { _events, threads, running: 1.0 };
    }

    /// Ends a window without switches. Returns what they would have cost.
    fn read_run_times(&mut self, time: u64, activity: &mut ActivityTracker) -> f64 {
        let SwitchLimit { state: State::Off { threads, running, .. }, window, time_off, .. } =
            &mut self.switch_limit
        else {
            return 0.0;
        };
        let (mut switches, mut run_time, mut has_all) = (0, 0, true);
        for (task, then) in threads {
            let now = proc::schedstat(*task).filter(|now| now.run_time >= then.run_time);
            let Some(now) = now else {
                has_all = false;
                continue;
            };
            self.accounting.note_run_time(*task, time, Some(now.run_time - then.run_time));
            run_time += now.run_time - then.run_time;
            switches += now.switches.saturating_sub(then.switches);
            *then = now;
        }
        let elapsed = time.saturating_sub(std::mem::replace(&mut window.0, time)).max(1);
        if has_all {
            *running = run_time as f64 / elapsed as f64;
        }
        activity.estimate(time, *running);
        *time_off += elapsed;
        cost(switches, run_time, elapsed)
    }
}
