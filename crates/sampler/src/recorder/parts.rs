//! The recorder's part in dumps, zeroing and counted calls.

use std::mem::take;

use rprof_profile::{Action, CallCount, FrameKind, PartBoundary, Root, Scope, StackId, ThreadId};
use rprof_unwind::{End, Piece, Walker};
use rustc_hash::{FxHashMap, FxHashSet};

use super::interning::{Address, LatestStack};
use super::libraries::Code;
use super::triggers::{EndedCall, Hit, ProbeRequest, Trace};
use super::{Batch, Host, Recorder};
use crate::{Task, UserState};

pub struct PartTracker {
    /// The batches that an edge has ended.
    ended: Vec<(Batch, PartBoundary)>,
    /// The scopes that have had an edge since the latest sample or call.
    empty: FxHashSet<Scope>,
    /// Since the latest flush.
    calls: FxHashMap<(ThreadId, StackId), CallCount>,
    walker: Walker,
    addresses: Vec<Address>,
    latest_call: LatestStack,
}

impl PartTracker {
    pub fn new() -> Self {
        let (ended, empty, calls, addresses, latest_call) = Default::default();
        Self { ended, empty, calls, walker: Walker::new(true), addresses, latest_call }
    }

    pub fn note_cost(&mut self) {
        self.empty.clear();
    }

    pub fn take_calls(&mut self) -> Vec<CallCount> {
        let mut calls: Vec<CallCount> = self.calls.drain().map(|(_, call)| call).collect();
        calls.sort_unstable_by_key(|call| call.time);
        calls
    }

    /// Finds the addresses of a hit's stack.
    fn walk(&mut self, user: &UserState, code: &mut Code) -> Root {
        let copy = Piece { address: user.registers.sp(), bytes: user.stack };
        let end = self.walker.walk(&user.registers, &[copy], code);
        self.addresses.clear();
        self.addresses.extend(self.walker.frames().iter().map(|frame| Address {
            value: frame.address,
            kind: if frame.after_call { FrameKind::Return } else { FrameKind::Interrupted },
            in_kernel: false,
        }));
        if end == End::Outermost {
            Root::Whole
        } else {
            Root::Truncated(rprof_profile::Truncation::TooDeep)
        }
    }
}

impl Recorder {
    /// A thread is about to run a probed instruction. Hits come in order of time, among the
    /// observations.
    pub fn hit(&mut self, time: u64, task: Task, user: &UserState, host: &mut impl Host) {
        self.meet(task, host);
        let thread = self.thread_id(task, host);
        let Recorder { parts, libraries, .. } = self;
        let regions = &self.processes.of(task, host).regions;
        let root = parts.walk(user, &mut Code::new(regions, libraries));
        let trace = Trace { root, addresses: &parts.addresses, regions };
        let stack = self.triggers.hit(&Hit { task, user, trace }, host).then(|| {
            let call = &parts.addresses[..parts.addresses.len().min(2)];
            // Generations count the changes of one process only.
            parts.latest_call.forget();
            self.interner.intern(Root::Unchecked, call, &mut parts.latest_call, regions, libraries)
        });
        self.apply_boundaries(time);
        if let Some(stack) = stack {
            let time = time.saturating_sub(self.clock_start);
            let first = CallCount { time, count: 0, stack, thread, costs: None };
            self.parts.calls.entry((thread, stack)).or_insert(first).count += 1;
            self.parts.note_cost();
        }
    }

    /// Ends those of `calls` that nothing observed up to `time` has ended.
    pub fn end_calls(&mut self, time: u64, calls: Vec<EndedCall>) {
        calls.into_iter().for_each(|call| self.triggers.end_call(call));
        self.apply_boundaries(time);
    }

    pub(super) fn apply_boundaries(&mut self, time: u64) {
        for (scope, action) in take(&mut self.triggers.boundaries) {
            self.end_part(time, scope, action);
        }
    }

    /// Has an edge claim what has been observed so far.
    pub fn end_part(&mut self, time: u64, scope: Scope, action: Action) {
        self.settle_waits_until(time);
        let has_costs = self.parts.empty.insert(scope);
        if has_costs || action != Action::Zero {
            let boundary =
                PartBoundary { time: time.saturating_sub(self.clock_start), scope, action };
            let batch = self.flush();
            self.parts.ended.push((batch, boundary));
        }
    }

    /// Whether nothing has been recorded since the latest edge for all processes.
    pub fn is_part_empty(&self) -> bool {
        self.sample_count == 0 || self.parts.empty.contains(&Scope::All)
    }

    /// Each batch goes before its edge, and all go before the next [`Recorder::flush`].
    pub fn take_ended(&mut self) -> Vec<(Batch, PartBoundary)> {
        take(&mut self.parts.ended)
    }

    pub fn probe_requests(&self, pid: u32) -> Vec<ProbeRequest> {
        let regions = self.processes.get(pid).map(|process| &process.regions);
        regions.map_or(Vec::new(), |regions| self.triggers.probe_requests(pid, regions))
    }

    pub fn knows(&self, pid: u32) -> bool {
        self.processes.get(pid).is_some()
    }

    pub fn is_last_thread(&self, task: Task) -> bool {
        self.processes.get(task.pid).is_none_or(|it| it.threads.keys().all(|&tid| tid == task.tid))
    }

    /// The stack of each living thread's latest sample.
    pub fn latest_stacks(&mut self) -> Vec<(ThreadId, StackId)> {
        let threads = self.processes.all().flat_map(|process| process.threads.values());
        let mut stacks: Vec<_> = threads.filter_map(|it| it.id.zip(it.latest.stack())).collect();
        stacks.sort_unstable();
        stacks
    }
}
