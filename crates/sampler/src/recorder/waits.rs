//! Turns the times at which threads leave and get a CPU into samples, weighted by the time between.

use rprof_profile::{EventId, Root};
use rustc_hash::FxHashMap;

use super::{Host, Located, Recorder};
use crate::{RawSample, Switch, Task};

#[derive(Default)]
pub(super) struct Waits {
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
    Leaving(Option<Located>),
    Preempted {
        since: u64,
    },
    Blocked(Wait),
}

#[derive(Clone, Copy)]
struct Wait {
    /// The time before this has been accounted for.
    since: u64,
    place: Located,
    /// A stack that was read up to this time. It is this wait's only if that lasts longer.
    candidate: Option<(Located, u64)>,
}

impl Waits {
    pub fn forget(&mut self, task: Task) {
        self.off.remove(&task.tid);
    }
}

impl Recorder {
    pub(super) fn switched(
        &mut self,
        time: u64,
        task: Task,
        event: EventId,
        switch: Switch,
        host: &mut impl Host,
    ) {
        if time < self.waits.span.0 {
            return;
        }
        let off = match (switch, self.waits.off.remove(&task.tid)) {
            (Switch::Leaving(sample), _) => Off::Leaving(
                user_side(sample).map(|sample| self.locate(time, task, event, &sample, host)),
            ),
            (Switch::Asleep, Some(known)) => known,
            (Switch::Blocked | Switch::Preempted, Some(Off::Leaving(None))) => return,
            (Switch::Preempted, _) => Off::Preempted { since: time },
            (Switch::Blocked, Some(Off::Leaving(Some(place)))) => {
                Off::Blocked(Wait { since: time, place, candidate: None })
            }
            (Switch::Blocked | Switch::Asleep, _) => {
                self.waits.unexplained.push(task);
                let mut place = self.locate(time, task, event, &RawSample::default(), host);
                place.sample.stack = Root::Unchecked.stack();
                Off::Blocked(Wait { since: time, place, candidate: None })
            }
            (Switch::Resumed, Some(Off::Blocked(mut wait))) => {
                return self.account(&mut wait, time);
            }
            (Switch::Resumed, Some(Off::Preempted { since })) => {
                self.tallies[event].preempted += time.saturating_sub(since);
                return;
            }
            (Switch::Resumed, _) => return,
        };
        self.waits.off.insert(task.tid, off);
    }

    fn account(&mut self, wait: &mut Wait, until: u64) {
        if let Some((place, _)) = wait.candidate.take_if(|&mut (_, read_by)| read_by < until) {
            wait.place = place;
        }
        if until > wait.since {
            let mut located = wait.place;
            located.sample.time = until.saturating_sub(self.clock_start);
            located.sample.weight = until - std::mem::replace(&mut wait.since, until);
            self.keep(located);
        }
    }

    /// For an edge, before which every switch has been seen.
    pub fn settle_waits_until(&mut self, time: u64) {
        self.waits.horizon = self.waits.horizon.max(time);
        self.settle_waits();
    }

    /// Accounts for the waits that are still going on, so that no file or part lacks them.
    pub(super) fn settle_waits(&mut self) {
        let Waits { horizon, span: (_, end), .. } = self.waits;
        let until = end.map_or(horizon, |end| end.min(horizon));
        let mut off = std::mem::take(&mut self.waits.off);
        for (&tid, off) in &mut off {
            // A stack is worth the delay until the next flush, if there is to be one.
            let is_awaited = |wait: &Wait| match wait.candidate {
                Some((_, read_by)) => read_by >= until,
                None => self.waits.unexplained.iter().any(|task| task.tid == tid),
            };
            if let Off::Blocked(wait) = off
                && (end.is_some() || !is_awaited(wait))
            {
                self.account(wait, until);
            }
        }
        if Some(until) != end {
            self.waits.off = off;
        }
    }

    /// Says that sampling began or ended at `time`. Switches are not reported in between.
    pub fn set_watching_waits(&mut self, on: bool, time: u64) {
        match (on, self.waits.span.1) {
            (true, Some(end)) => {
                self.waits.horizon = end;
                self.settle_waits();
                self.waits.span = (time, None);
            }
            (false, None) => self.waits.span.1 = Some(time),
            _ => {}
        }
    }

    /// Says that all observations up to `horizon` have been given. Returns the threads that are
    /// blocked with an unknown stack, each once.
    pub fn unexplained_waits(&mut self, horizon: u64) -> Vec<Task> {
        self.waits.horizon = horizon;
        let mut tasks = std::mem::take(&mut self.waits.unexplained);
        tasks.sort_unstable_by_key(|task| task.tid);
        tasks.dedup();
        tasks.retain(|task| matches!(self.waits.off.get(&task.tid), Some(Off::Blocked(_))));
        tasks
    }

    /// Offers the stack of a blocked thread. `read_by` tells when `host` last read any of it.
    pub fn explain_wait<H: Host>(
        &mut self,
        task: Task,
        sample: &RawSample,
        host: &mut H,
        read_by: impl FnOnce(&H) -> u64,
    ) {
        let Some(&Off::Blocked(mut wait)) = self.waits.off.get(&task.tid) else { return };
        let place = self.locate(wait.since, task, wait.place.sample.event, sample, host);
        wait.candidate = Some((place, read_by(host)));
        self.waits.off.insert(task.tid, Off::Blocked(wait));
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
    use crate::{Backing, Mapping, Payload, PerfRecord};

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
        recorder.unexplained_waits(horizon);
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
            assert_eq!(recorder.unexplained_waits(start + 12), [THREAD]);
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
        recorder.set_watching_waits(false, 30);
        recorder.set_watching_waits(true, 80);
        replay(recorder, [(25, Switch::Blocked), (90, Switch::Resumed)]);
        assert_eq!(flushed(recorder, 100), [(20, true)]);
    }
}
