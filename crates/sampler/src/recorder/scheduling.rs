//! The recorder's handling of threads that block and wake one another.

use std::mem::take;

use rprof_profile::{EventId, Wait, WaitKind, Waker};
use rprof_unwind::{Reg, WordSize};

use super::waits::{self, Reason};
use super::{Hooks, Host, Recorder};
use crate::{RawSample, Switch, Task, Wakee};

impl<H: Hooks> Recorder<H> {
    pub(super) fn switch(
        &mut self,
        time: u64,
        task: Task,
        event: EventId,
        switch: Switch,
        host: &mut impl Host,
    ) {
        if self.waits.is_watching(time) {
            let reason = match &switch {
                Switch::Leaving(sample) => self.reason(sample, host),
                _ => Reason::default(),
            };
            if let Switch::Leaving(RawSample { user: Some(user), .. }) = &switch {
                self.timer.see(task.tid, user.registers.sp(), user.stack);
            } else if let Switch::Resumed = switch
                && let Some(sp) = self.waits.stack_pointer(task, time)
            {
                self.timer.see(task.tid, sp, &[]);
            }
            let sample = self.waits.sample_for(task, &switch);
            let found =
                sample.map(|sample| (self.unwind(time, task, event, &sample, host), reason));
            self.tallies[event].preempted += self.waits.switch(time, task, &switch, found);
            self.keep_waits();
        }
    }

    fn reason(&mut self, sample: &RawSample, host: &mut impl Host) -> Reason {
        let kind = self.kernel_paths.kind(sample, host);
        let is_futex = kind == WaitKind::Lock && self.kernel_paths.is_in_futex_call(sample, host);
        let registers = sample.user.as_ref().map(|user| &user.registers);
        let registers = registers.filter(|it| is_futex && it.word == WordSize::Bits64);
        let argument = |reg| registers.and_then(|it| it.value(reg)).unwrap_or(0);
        Reason { kind, futex: argument(Reg::Di), has_timeout: argument(Reg::R10) != 0, sp: 0 }
    }

    pub(super) fn wakeup(
        &mut self,
        time: u64,
        task: Task,
        wakee: Wakee,
        sample: RawSample,
        host: &mut impl Host,
    ) {
        let in_softirq = matches!(wakee, Wakee::Thread { in_softirq: true, .. });
        if self.waits.awaits(wakee)
            && self.kernel_paths.is_own_wakeup(&sample, in_softirq, host)
            && let Some(sample) = waits::user_side(sample)
        {
            let unwound = self.unwind(time, task, EventId::new(0), &sample, host);
            let waker = Waker { time, thread: unwound.sample.thread, stack: unwound.sample.stack };
            if unwound.counts {
                self.waits.wake(task.pid, wakee, waker);
            }
        }
    }

    /// Offers the stack of a blocked thread, and what it waits for. `read_by` tells when `host` last
    /// read any of that.
    pub(crate) fn explain_wait<S: Host>(
        &mut self,
        task: Task,
        (sample, reason): (&RawSample, Reason),
        host: &mut S,
        read_by: impl FnOnce(&S) -> u64,
    ) {
        if let Some((since, event)) = self.waits.blocked(task) {
            let unwound = self.unwind(since, task, event, sample, host);
            self.waits.offer(task, unwound, reason, read_by(host));
        }
    }

    pub(super) fn keep_waits(&mut self) {
        while let Some(wait) = self.waits.samples.pop_front() {
            self.keep(wait);
        }
    }

    pub(super) fn take_waits(&mut self) -> Vec<Wait> {
        let mut waits = take(&mut self.waits.ended);
        for Wait { start, end, waker, .. } in &mut waits {
            for time in [start, end].into_iter().chain(waker.as_mut().map(|it| &mut it.time)) {
                *time = self.since_start(*time);
            }
        }
        waits
    }
}
