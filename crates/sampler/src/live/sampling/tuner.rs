//! Decides when periods are shortened, and when a new generation of events is worth its cost.

use nix::errno::Errno;

use super::accounting::Accounting;
use super::events::{EventOutput, Events, RECENT, Start};
use super::inheritance::{Inheritance, ThreadEvents};
use super::period::TaskLength;
use crate::Task;
use crate::live::events::set::Generation;
use crate::live::now;
use crate::sys::EventTarget;

// Costs and gains are in nanoseconds of CPU time.

/// To open one event and close another.
const REPLACING: u64 = 40_000;

/// To be rid of a sample whose period cannot be dithered, and of one that is not needed at all.
const UNDITHERED: u64 = 2_000;
const NEEDLESS: u64 = 15_000;

/// What may be spent on the first new generation before it has been earned.
const FIRST_CREDIT: u64 = 2_000_000;

/// Events are opened for this long between two readings of the rings.
const OPENING: u64 = 2_000_000;

/// A thread's period grows to at most this part of its running time.
pub const YOUTH: u64 = 12;

/// A thread that has run for this many periods without a sample is taken to lack events.
const SILENT_PERIODS: u64 = 4;

/// In nanoseconds. It doubles with each generation that could not be opened.
const FIRST_RETRY: u64 = 1_000_000_000;

/// The nanoseconds for which the periods stay good: while no task starts, and while short ones start
/// at a steady pace. Any other start may be the first of many.
const WITHOUT_STARTS: u64 = 16_000_000;
const WITH_STEADY_STARTS: u64 = 4_000_000;

pub struct PeriodTuner {
    /// The threads that have forked since the latest [`PeriodTuner::adapt`].
    pub parents: Vec<Task>,
    /// Two generations are open.
    pub is_replacing: bool,
    /// A new one is needed whatever it costs.
    pub is_demanded: bool,
    /// So was one that is not complete yet, or has failed.
    was_demanded: bool,
    /// `None` if no event is dithered. It comes with the first one's mean period.
    task_length: Option<(TaskLength, u64)>,
    /// The period that it asked for, and the running time that it knew of then.
    period: u64,
    run_time: u64,
    cpus: usize,
    /// What a new generation would have saved since the last.
    earned: u64,
    retry_at: u64,
    retry_after: u64,
}

type Parts<'a> = (&'a mut Events, &'a mut Inheritance, &'a mut Accounting);

impl PeriodTuner {
    pub fn new(nominal: Option<u64>, cpus: usize) -> Self {
        Self {
            parents: Vec::new(),
            is_replacing: false,
            is_demanded: false,
            was_demanded: false,
            task_length: nominal.map(|nominal| (TaskLength::new(nominal), nominal)),
            period: u64::MAX,
            run_time: 0,
            cpus,
            earned: 0,
            retry_at: 0,
            retry_after: FIRST_RETRY,
        }
    }

    /// Says that a thread has had many samples with the `period` that it inherited or, without one,
    /// that two events sample it.
    pub fn note_stuck(&mut self, period: Option<u64>) {
        let is_needless = period.is_none_or(|period| period < self.period / 2);
        self.note_waste(if is_needless { NEEDLESS } else { UNDITHERED });
    }

    /// Says what a thread would have been spared with events of its own.
    pub fn note_waste(&mut self, cost: u64) {
        self.earned += if self.is_replacing { 0 } else { cost };
    }

    /// Returns when it is next needed, in nanoseconds from now.
    pub fn adapt(
        &mut self,
        (events, inheritance, accounting): Parts,
        time: u64,
        event_output: EventOutput,
    ) -> u64 {
        let (has_starts, earlier_period) = (!accounting.starts.is_empty(), self.period);
        let at_stake = self.change_periods((events, inheritance, accounting), time, event_output);
        let silence = self.task_length.as_ref().map_or(0, |(_, nominal)| SILENT_PERIODS * nominal);
        let generation = inheritance.generation;
        inheritance.prove(|tid| match accounting.has_sample_of(tid, generation) {
            true => Some(true),
            false => (accounting.run_time_of(tid) >= silence).then_some(false),
        });
        let cost =
            (inheritance.threads().len() * self.cpus * events.plan.events.len()) as u64 * REPLACING;
        let credit = if inheritance.generation == 0 && self.earned > 0 { FIRST_CREDIT } else { 0 };
        let is_worth =
            (self.was_demanded || self.earned + credit + at_stake > cost) && time > self.retry_at;
        if self.is_replacing && inheritance.is_covered() {
            // The rings have been read since the last thread got its events, and told of no other.
            events.keep_generation(inheritance.generation, true);
            (self.is_replacing, self.was_demanded) = (false, false);
        } else if !self.is_replacing && (self.is_demanded || is_worth) {
            inheritance.begin_generation();
            self.was_demanded |= std::mem::take(&mut self.is_demanded);
            (self.is_replacing, self.earned) = (true, 0);
        }
        self.open_some((events, inheritance, accounting), time, event_output);
        let is_short =
            self.task_length.as_ref().is_none_or(|(_, nominal)| self.period < nominal / 2);
        match has_starts {
            false => WITHOUT_STARTS,
            true if is_short && self.period.abs_diff(earlier_period) < earlier_period / 4 => {
                WITH_STEADY_STARTS
            }
            true => 0,
        }
    }

    /// Returns the running time that would go unsampled without a new generation.
    fn change_periods(
        &mut self,
        (events, inheritance, accounting): Parts,
        time: u64,
        event_output: EventOutput,
    ) -> u64 {
        let (starts, ended) = (accounting.starts.len(), std::mem::take(&mut accounting.ended));
        let mut roots = inheritance
            .note_starts(self.parents.drain(..).chain(accounting.starts.drain(..)), time);
        let Some((length, nominal)) = &mut self.task_length else { return 0 };
        let (period, nominal) =
            (length.update(starts, &ended, accounting.run_time - self.run_time), *nominal);
        (self.period, self.run_time) = (period, accounting.run_time);
        if !roots.is_empty() && period < nominal {
            // The recorder may not get to run again once the periods are short.
            events.shortest_period = events.shortest_period.min(period);
            events.fast_at = time;
            events.forecast(event_output.rings, inheritance.threads().len());
        }
        roots.dedup();
        roots.into_iter().for_each(|root| events.note_start(root, time, period, nominal));
        events.dither(time, period, event_output.rings);

        let inheritors = inheritance.threads().filter(|it| it.root != it.task.tid);
        if period < nominal / 2 {
            // Each of these is about to lose half of its period, if it has not already.
            let is_slow =
                |it: &&ThreadEvents| it.period / 2 > period && time < it.started_at + RECENT;
            return inheritors.filter(is_slow).count() as u64 * nominal / 2;
        }
        if events.shortest_period < nominal && period >= nominal && !self.is_replacing {
            events.recount_periods(inheritors.map(|it| it.period));
        }
        0
    }

    fn open_some(
        &mut self,
        (events, inheritance, accounting): Parts,
        time: u64,
        event_output: EventOutput,
    ) {
        let deadline = now() + OPENING;
        while let Some(ThreadEvents { task, period, started_at, .. }) = inheritance.next_uncovered()
        {
            let own = period.max(accounting.run_time_of(task.tid) / YOUTH);
            let period = if time < started_at + RECENT { self.period } else { own };
            let generation = Generation { number: inheritance.generation, has_all: false };
            match events.open(
                (EventTarget::Thread(task.tid), generation),
                period,
                Start::Now,
                event_output,
            ) {
                Ok(()) => inheritance.opened(task, now(), true),
                Err(Errno::ESRCH) => {}
                // It has made itself undumpable, or descriptors have run out.
                Err(_) if std::mem::take(&mut self.is_replacing) => {
                    inheritance.abandon_generation();
                    events.keep_generation(inheritance.generation, false);
                    accounting.forget_event_ids();
                    (self.retry_at, self.retry_after) =
                        (time + self.retry_after, 2 * self.retry_after);
                }
                Err(_) => {}
            }
            if now() > deadline {
                break;
            }
        }
    }
}
