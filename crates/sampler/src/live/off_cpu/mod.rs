//! Reads the stacks of blocked threads for which the kernel gave none: those that were asleep
//! when sampling began and, without the right to sample the kernel, all others too.

mod futex_probes;
mod sched_waking;
mod system_call;

pub use futex_probes::FutexProbes;
use rprof_address::RuntimeAddress;
use rprof_profile::{EventId, StackId, ThreadId, Unwinding};
use rprof_unwind::Piece;
pub use sched_waking::SchedWaking;

use super::deep_stacks::TargetMemory;
use super::host::LiveHost;
use super::target::ThreadMap;
use super::{now, proc};
use crate::recorder::Reason;
use crate::{
    Backing, Hooks, Host, Mapping, Payload, PerfRecord, RawSample, Recorder, RestOfStack, Switch,
    Task, UserState, Walk,
};

/// Most stacks are smaller, and the read has to be over before the thread wakes.
const FIRST_READ: usize = 16 << 10;

/// All that a thread has by default.
const DEEPEST: u64 = 8 << 20;

/// How often the threads are listed again while records are being lost, in nanoseconds.
const RELISTING: u64 = 500_000_000;

pub struct OffCpuStacks {
    /// `None` unless blocked time is recorded.
    event: Option<EventId>,
    pub thread_map: ThreadMap,
    unwinding: Unwinding,
    top: Vec<u8>,
    rest: BlockedStack,
    listed_at: u64,
    /// Whether records have been lost since then.
    pub has_lost: bool,
    is_paused: bool,
    /// Threads that have been found on a futex, each with its instruction.
    pub futex_waiters: Vec<(Task, RuntimeAddress)>,
}

impl OffCpuStacks {
    pub fn new(event: Option<EventId>, thread_map: ThreadMap, unwinding: Unwinding) -> Self {
        let (top, rest, listed_at, has_lost, is_paused, futex_waiters) = Default::default();
        Self {
            event,
            thread_map,
            unwinding,
            top,
            rest,
            listed_at,
            has_lost,
            is_paused,
            futex_waiters,
        }
    }

    /// To be called once the events have been switched.
    pub fn set_sampling(
        &mut self,
        on: bool,
        recorder: &mut Recorder<impl Hooks>,
        host: &mut LiveHost,
    ) {
        self.is_paused = !on;
        recorder.waits.set_watching(on, now());
        if on {
            self.list(recorder, host);
        }
    }

    fn list(&mut self, recorder: &mut Recorder<impl Hooks>, host: &mut LiveHost) {
        let Some(event) = self.event else { return };
        let time = now();
        (self.listed_at, self.has_lost) = (time, false);
        for task in self.thread_map.threads().into_iter().filter(|&task| is_blocked(task)) {
            let payload = Payload::Switch(Switch::Asleep);
            recorder.observe(PerfRecord { time, task, event, payload }, host);
        }
    }

    /// To be called when every record up to `horizon` has been observed.
    pub fn read_blocked(
        &mut self,
        horizon: u64,
        recorder: &mut Recorder<impl Hooks>,
        host: &mut LiveHost,
    ) {
        if self.event.is_none() {
            return;
        }
        // The record of a thread's falling asleep may be among the lost.
        if self.has_lost && horizon > self.listed_at + RELISTING && !self.is_paused {
            self.list(recorder, host);
        }
        for task in recorder.waits.unexplained(horizon) {
            let Some((sample, reason)) = read_sample(task, self.unwinding, &mut self.top) else {
                continue;
            };
            self.rest.read_by = now();
            recorder.synthesize(task, host);
            recorder.explain_wait(task, (&sample, reason), &mut self.rest, |rest| rest.read_by);
            self.futex_waiters.extend((reason.futex != 0).then_some((task, sample.ip)));
        }
    }

    /// The stack of a thread, if it stays blocked while that is read.
    pub fn backtrace(
        &mut self,
        task: Task,
        recorder: &mut Recorder<impl Hooks>,
        host: &mut LiveHost,
    ) -> Option<(ThreadId, StackId)> {
        let switches = || {
            ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"]
                .map(|key| proc::status_field(task.tid, key))
        };
        let before = is_blocked(task).then(switches)?;
        recorder.synthesize(task, host);
        let (sample, _) = read_sample(task, self.unwinding, &mut self.top)?;
        let backtrace = recorder.backtrace(task, &sample, &mut self.rest);
        (is_blocked(task) && switches() == before).then_some(backtrace)
    }
}

/// What a sample of a blocked thread would hold. `top` gets the top of its stack.
fn read_sample(
    task: Task,
    unwinding: Unwinding,
    top: &mut Vec<u8>,
) -> Option<(RawSample<'_>, Reason)> {
    let (registers, reason) = system_call::read(task)?;
    top.resize(FIRST_READ, 0);
    let length = proc::read_memory(task.tid, registers.sp(), top);
    let (ip, stack) = (RuntimeAddress(registers.ip()), &top[..length]);
    let user = UserState { registers, stack, stopped_early: false, in_system_call: false };
    let user = (unwinding != Unwinding::None).then_some(user);
    Some((RawSample { ip, user, ..RawSample::default() }, reason))
}

/// Reads the rest of a deep stack. It stays as it is for as long as its thread sleeps.
#[derive(Default)]
struct BlockedStack {
    parts: Vec<(u64, Vec<u8>)>,
    read_by: u64,
}

impl Host for BlockedStack {
    fn open(&mut self, _: Task, _: &Mapping) -> Backing {
        Backing::unknown()
    }

    fn rest_of_stack(&mut self, partial: &Walk) -> Option<RestOfStack<'_>> {
        let (memory, sp) = (TargetMemory::open(partial.task).ok()?, partial.user.registers.sp());
        self.parts = memory.read_present(sp..memory.mapping_at(sp)?.end.0.min(sp + DEEPEST));
        self.read_by = now();
        let pieces =
            self.parts.iter().map(|&(address, ref bytes)| Piece { address, bytes }).collect();
        Some(RestOfStack { pieces, only_through: None })
    }
}

/// Kernel threads have no program, and nobody waits for them.
fn is_blocked(task: Task) -> bool {
    matches!(proc::state(task), Some('S' | 'D' | 'T' | 't')) && proc::is_running(task)
}
