//! Turns the times at which threads leave and get a CPU into samples, weighted by the time between.

use std::collections::VecDeque;
use std::mem::{replace, take};

use rprof_profile::{EventId, Root};
use rustc_hash::FxHashMap;

use super::stack::Unwound;
use crate::{RawSample, Switch, Task};

#[derive(Default)]
pub struct Waits {
    /// The waits, or parts of waits, that are ready for the profile.
    pub(super) samples: VecDeque<Unwound>,
    /// By thread id.
    off: FxHashMap<u32, Off>,
    /// Those that have blocked without a stack since anyone asked.
    unexplained: Vec<Task>,
    /// Every switch up to this time has been seen.
    horizon: u64,
    /// When sampling last began, and when it ended if it has.
    span: (u64, Option<u64>),
}

/// A thread that has no CPU.
enum Off {
    /// `None` if it has no user side: it is a kernel thread, or is exiting.
    Leaving(Option<Unwound>),
    Preempted {
        since: u64,
    },
    Blocked(Wait),
}

#[derive(Clone, Copy)]
struct Wait {
    /// The time before this has been accounted for.
    since: u64,
    unwound: Unwound,
    /// A stack that was read up to this time. It is this wait's only if that lasts longer.
    candidate: Option<(Unwound, u64)>,
}

impl Wait {
    /// The sample for the time from `since` to `until`.
    fn account(&mut self, until: u64) -> Option<Unwound> {
        if let Some((unwound, _)) = self.candidate.take_if(|&mut (_, read_by)| read_by < until) {
            self.unwound = unwound;
        }
        (until > self.since).then(|| {
            let mut unwound = self.unwound;
            unwound.sample.time = until;
            unwound.sample.weight = until - replace(&mut self.since, until);
            unwound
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
        unwound: Option<Unwound>,
    ) -> u64 {
        let blocked = |unwound| Off::Blocked(Wait { since: time, unwound, candidate: None });
        let off = match (switch, self.off.remove(&task.tid), unwound) {
            (Switch::Leaving(_), ..) => Off::Leaving(unwound),
            (Switch::Blocked | Switch::Asleep, _, Some(mut empty)) => {
                self.unexplained.push(task);
                empty.sample.stack = Root::Unchecked.stack();
                blocked(empty)
            }
            (Switch::Asleep, Some(known), _) => known,
            (Switch::Blocked, Some(Off::Leaving(Some(unwound))), _) => blocked(unwound),
            (Switch::Preempted, Some(Off::Leaving(None)), _) => return 0,
            (Switch::Preempted, ..) => Off::Preempted { since: time },
            (Switch::Resumed, Some(Off::Blocked(mut wait)), _) => {
                self.samples.extend(wait.account(time));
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

    pub(super) fn offer(&mut self, task: Task, stack: Unwound, read_by: u64) {
        if let Some(Off::Blocked(wait)) = self.off.get_mut(&task.tid) {
            wait.candidate = Some((stack, read_by));
        }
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
                Some((_, read_by)) => read_by >= until,
                None => self.unexplained.iter().any(|task| task.tid == tid),
            };
            if let Off::Blocked(wait) = off
                && (end.is_some() || !is_awaited(wait))
            {
                self.samples.extend(wait.account(until));
            }
        }
        if Some(until) == end {
            self.off.clear();
        }
    }
}

/// The sample without the scheduler's own address.
fn user_side(mut sample: RawSample) -> Option<RawSample> {
    sample.in_kernel = false;
    let has_stack = sample.user.as_ref().is_some_and(|user| !user.stack.is_empty());
    (has_stack || !sample.chain.is_empty()).then_some(sample)
}

#[cfg(test)]
mod tests {
    use rprof_profile::{Record, Stacks, Unwinding};

    use super::*;
    use crate::{Backing, Host, Mapping, Payload, PerfRecord, Recorder};

    const THREAD: Task = Task { pid: 7, tid: 8 };

    struct Nowhere;

    impl Host for Nowhere {
        fn open(&mut self, _: Task, _: &Mapping) -> Backing {
            Backing::unknown()
        }
    }

    fn sample() -> RawSample<'static> {
        RawSample { chain: &[[1, 0, 0, 0, 0, 0, 0, 0]], ..RawSample::default() }
    }

    fn replay<const N: usize>(recorder: &mut Recorder, switches: [(u64, Switch); N]) {
        for (time, switch) in switches {
            let (event, payload) = (EventId::new(0), Payload::Switch(switch));
            recorder.observe(PerfRecord { time, task: THREAD, event, payload }, &mut Nowhere);
        }
    }

    /// The weight of each new sample, and whether its stack is known.
    fn flushed(recorder: &mut Recorder, horizon: u64) -> Vec<(u64, bool)> {
        recorder.waits.unexplained(horizon);
        let Some(Record::Samples(samples)) = recorder.flush().records.pop() else { return vec![] };
        samples.iter().map(|it| (it.weight, it.stack.index() >= Stacks::ROOTS)).collect()
    }

    #[test]
    fn blocked_time_is_charged_to_the_stack_that_left() {
        use Switch::*;
        let recorder = &mut Recorder::new(Unwinding::FramePointer, 1, 0);
        replay(recorder, [(9, Leaving(sample())), (10, Blocked), (40, Resumed)]);
        replay(recorder, [(49, Leaving(sample())), (50, Preempted), (57, Resumed)]);
        replay(recorder, [(59, Leaving(sample())), (60, Blocked), (70, Asleep)]);
        assert_eq!(flushed(recorder, 100), [(30, true), (40, true)]);
        assert_eq!(recorder.tallies[0].preempted, 7);
        // A thread that has exited leaves for good, and has no stack by then.
        replay(recorder, [(105, Resumed), (109, Leaving(RawSample::default())), (110, Blocked)]);
        assert_eq!(flushed(recorder, 200), [(5, true)]);
    }

    #[test]
    fn a_stack_that_was_read_afterwards_counts_only_if_the_thread_slept_on() {
        let recorder = &mut Recorder::new(Unwinding::FramePointer, 1, 0);
        for (start, resumed, is_known) in [(0, 15, false), (100, 125, true)] {
            replay(recorder, [(start + 10, Switch::Blocked)]);
            assert_eq!(recorder.waits.unexplained(start + 12), [THREAD]);
            recorder.explain_wait(THREAD, &sample(), &mut Nowhere, |_| start + 20);
            assert_eq!(flushed(recorder, start + 12), []);
            replay(recorder, [(resumed, Switch::Resumed)]);
            assert_eq!(flushed(recorder, start + 50), [(resumed - start - 10, is_known)]);
        }
    }

    #[test]
    fn a_pause_ends_every_wait() {
        let recorder = &mut Recorder::new(Unwinding::FramePointer, 1, 0);
        replay(recorder, [(9, Switch::Leaving(sample())), (10, Switch::Blocked)]);
        recorder.waits.set_watching(false, 30);
        recorder.waits.set_watching(true, 80);
        replay(recorder, [(25, Switch::Blocked), (90, Switch::Resumed)]);
        assert_eq!(flushed(recorder, 100), [(20, true)]);
    }
}
