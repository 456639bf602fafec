//! Turns the times at which threads leave and get a CPU into samples, weighted by the time between,
//! and into waits, with what each was for and who ended it.

mod futex_wakes;
mod kernel_path;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::mem::{replace, take};

use futex_wakes::FutexWakes;
pub use kernel_path::KernelPaths;
use rprof_profile::{EventId, Root, WaitKind, Waker};
use rustc_hash::FxHashMap;

use super::Renumbering;
use super::stack::Unwound;
use crate::{RawSample, Switch, Task, Wakee};

/// Times are on the clock of the samples.
#[derive(Default)]
pub struct Waits {
    /// The waits, or parts of waits, that are ready for the profile.
    pub(super) samples: VecDeque<Unwound>,
    pub(super) ended: Vec<rprof_profile::Wait>,
    futex_wakes: FutexWakes,
    /// By thread id.
    off: FxHashMap<u32, Off>,
    /// Those that have blocked without a stack since anyone asked.
    unexplained: Vec<Task>,
    /// Every switch up to this time has been seen.
    horizon: u64,
    /// When sampling last began, and when it ended if it has.
    span: (u64, Option<u64>),
}

/// What a thread waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reason {
    pub kind: WaitKind,
    /// Its address, or 0.
    pub futex: u64,
    pub has_timeout: bool,
    /// The stack pointer that was read from `/proc`, or 0.
    pub sp: u64,
}

/// A thread that has no CPU.
enum Off {
    /// `None` if it has no user side: it is a kernel thread, or is exiting.
    Leaving(Option<Wait>),
    Preempted {
        since: u64,
    },
    Blocked(Wait),
}

#[derive(Clone, Copy)]
struct Wait {
    start: u64,
    /// The time before this has been accounted for.
    since: u64,
    unwound: Unwound,
    reason: Reason,
    /// What was read of it up to this time. That is this wait's only if it lasts longer.
    candidate: Option<(Unwound, Reason, u64)>,
    waker: Option<Waker>,
}

impl Wait {
    fn new(start: u64, (unwound, reason): (Unwound, Reason)) -> Self {
        Wait { start, since: start, unwound, reason, candidate: None, waker: None }
    }

    /// The sample for the time from `since` to `until`.
    fn account(&mut self, until: u64) -> Option<Unwound> {
        if let Some((unwound, reason, _)) =
            self.candidate.take_if(|&mut (.., read_by)| read_by < until)
        {
            (self.unwound, self.reason) = (unwound, reason);
        }
        (until > self.since).then(|| {
            let mut unwound = self.unwound;
            unwound.sample.time = until;
            unwound.sample.weight = until - replace(&mut self.since, until);
            unwound
        })
    }

    /// All that has been accounted for.
    fn whole(&self) -> Option<rprof_profile::Wait> {
        let Wait { start, since: end, reason: Reason { kind, futex, .. }, waker, .. } = *self;
        let thread = self.unwound.sample.thread;
        (self.unwound.counts && start < end).then_some(rprof_profile::Wait {
            start,
            end,
            thread,
            kind,
            futex,
            waker,
        })
    }
}

impl Waits {
    /// Says that sampling began or ended at `time`. Switches are not reported in between.
    pub fn set_watching(&mut self, on: bool, time: u64) {
        match (on, self.span.1) {
            (true, Some(end)) => {
                self.horizon = end;
                self.settle(end);
                self.span = (time, None);
            }
            (false, None) => self.span.1 = Some(time),
            _ => {}
        }
    }

    /// Says that all records up to `horizon` have been given. Returns the threads that are blocked
    /// with an unknown stack, each once.
    pub fn unexplained(&mut self, horizon: u64) -> Vec<Task> {
        self.horizon = horizon;
        let mut tasks = take(&mut self.unexplained);
        tasks.sort_unstable_by_key(|task| task.tid);
        tasks.dedup();
        tasks.retain(|&task| self.blocked(task).is_some());
        tasks
    }

    pub(super) fn is_watching(&self, time: u64) -> bool {
        time >= self.span.0
    }

    pub(super) fn forget(&mut self, task: Task) {
        self.off.remove(&task.tid);
    }

    /// What has to be unwound for [`Waits::switch`]. A wait whose stack is unknown has an empty one.
    pub(super) fn sample_for<'a>(&self, task: Task, switch: &Switch<'a>) -> Option<RawSample<'a>> {
        match (switch, self.off.get(&task.tid)) {
            (Switch::Leaving(sample), _) => user_side(sample.clone()),
            (Switch::Asleep, Some(_)) | (Switch::Blocked, Some(Off::Leaving(_))) => None,
            (Switch::Asleep | Switch::Blocked, _) => Some(RawSample::default()),
            (Switch::Preempted | Switch::Resumed, _) => None,
        }
    }

    /// Returns for how long the thread had been preempted, if that ends here.
    pub(super) fn switch(
        &mut self,
        time: u64,
        task: Task,
        switch: &Switch,
        found: Option<(Unwound, Reason)>,
    ) -> u64 {
        let new = found.map(|found| Wait::new(time, found));
        let off = match (switch, self.off.remove(&task.tid), new) {
            (Switch::Leaving(_), ..) => Off::Leaving(new),
            (Switch::Blocked | Switch::Asleep, _, Some(mut empty)) => {
                self.unexplained.push(task);
                empty.unwound.sample.stack = Root::Unchecked.stack();
                Off::Blocked(empty)
            }
            (Switch::Asleep, Some(known), _) => known,
            (Switch::Blocked, Some(Off::Leaving(Some(wait))), _) => {
                Off::Blocked(Wait { start: time, since: time, ..wait })
            }
            (Switch::Preempted, Some(Off::Leaving(None)), _) => return 0,
            (Switch::Preempted, ..) => Off::Preempted { since: time },
            (Switch::Resumed, Some(Off::Blocked(mut wait)), _) => {
                self.samples.extend(wait.account(time));
                let Reason { futex, has_timeout, .. } = wait.reason;
                let claim =
                    || self.futex_wakes.claim((task.pid, futex), (wait.start, time), has_timeout);
                wait.waker = wait.waker.or_else(claim);
                self.ended.extend(wait.whole());
                return 0;
            }
            (Switch::Resumed, Some(Off::Preempted { since }), _) => {
                return time.saturating_sub(since);
            }
            (Switch::Blocked | Switch::Asleep | Switch::Resumed, ..) => return 0,
        };
        self.off.insert(task.tid, off);
        0
    }

    /// Since when a thread's wait has not been accounted for, and its event.
    pub(super) fn blocked(&self, task: Task) -> Option<(u64, EventId)> {
        let Off::Blocked(wait) = self.off.get(&task.tid)? else { return None };
        Some((wait.since, wait.unwound.sample.event))
    }

    /// The stack pointer of a wait that ends at `time`, as far as it is proved.
    pub(super) fn stack_pointer(&self, task: Task, time: u64) -> Option<u64> {
        let Off::Blocked(wait) = self.off.get(&task.tid)? else { return None };
        let read = wait.candidate.filter(|&(.., read_by)| read_by < time);
        Some(read.map_or(wait.reason, |(_, reason, _)| reason).sp)
    }

    pub(super) fn offer(&mut self, task: Task, stack: Unwound, reason: Reason, read_by: u64) {
        if let Some(Off::Blocked(wait)) = self.off.get_mut(&task.tid) {
            wait.candidate = Some((stack, reason, read_by));
        }
    }

    /// Whether a wakeup is worth unwinding. Most are of threads outside the target.
    pub(super) fn awaits(&self, wakee: Wakee) -> bool {
        match wakee {
            Wakee::Thread { tid, .. } => self.off.contains_key(&tid),
            Wakee::Futex { .. } => true,
        }
    }

    pub(super) fn wake(&mut self, pid: u32, wakee: Wakee, waker: Waker) {
        match wakee {
            Wakee::Futex { address, count } => self.futex_wakes.add((pid, address), waker, count),
            Wakee::Thread { tid, .. } => {
                if let Some(Off::Blocked(wait) | Off::Leaving(Some(wait))) = self.off.get_mut(&tid)
                {
                    wait.waker = Some(waker);
                }
            }
        }
    }

    /// Has the profile say what the waits that go on are for. They are written again when they end.
    pub(super) fn describe_unfinished(&mut self) {
        self.settle(0);
        for off in self.off.values() {
            if let Off::Blocked(wait) = off {
                self.ended.extend(wait.whole());
            }
        }
    }

    pub(super) fn renumber(&mut self, ids: &mut Renumbering) {
        for off in self.off.values_mut() {
            if let Off::Blocked(wait) | Off::Leaving(Some(wait)) = off {
                ids.sample(&mut wait.unwound.sample);
                wait.candidate.iter_mut().for_each(|(unwound, ..)| ids.sample(&mut unwound.sample));
                wait.waker.iter_mut().for_each(|waker| ids.waker(waker));
            }
        }
        self.futex_wakes.wakers().for_each(|waker| ids.waker(waker));
    }

    /// Accounts for the waits that are still going on, so that no file or part lacks them. Every
    /// switch up to `time` has been seen, and perhaps later ones too.
    pub(super) fn settle(&mut self, time: u64) {
        self.horizon = self.horizon.max(time);
        let end = self.span.1;
        let until = end.map_or(self.horizon, |end| end.min(self.horizon));
        for (&tid, off) in &mut self.off {
            // A stack is worth the delay until the next flush, if there is to be one.
            let is_awaited = |wait: &Wait| match wait.candidate {
                Some((.., read_by)) => read_by >= until,
                None => self.unexplained.iter().any(|task| task.tid == tid),
            };
            if let Off::Blocked(wait) = off
                && (end.is_some() || !is_awaited(wait))
            {
                self.samples.extend(wait.account(until));
            }
        }
        self.futex_wakes.forget_stale(until);
        if Some(until) == end {
            for (_, off) in self.off.drain() {
                if let Off::Blocked(wait) = off {
                    self.ended.extend(wait.whole());
                }
            }
        }
    }
}

/// The sample without the kernel's frames. Every wait and wakeup ends in the scheduler, and what tells
/// them apart is the call that was made.
pub(super) fn user_side(mut sample: RawSample) -> Option<RawSample> {
    (sample.in_kernel, sample.chain) = (false, kernel_path::split(sample.chain).1);
    let has_stack = sample.user.as_ref().is_some_and(|user| !user.stack.is_empty());
    (has_stack || !sample.chain.is_empty()).then_some(sample)
}
