//! Which samples count.

use rprof_profile::{FrameKind, Root, Scope};

use super::{Role, Trace, Triggers};
use crate::{RawSample, Task};

const LONGEST_INSTRUCTION: u64 = 15;

impl Triggers {
    /// Spares the walk of a sample's stack.
    pub(in crate::recorder) fn ignores(&mut self, task: Task) -> bool {
        let is_left_out = self.is_left_out(task.pid);
        let ignores = is_left_out || self.is_paused(task.pid);
        self.in_other_programs += u64::from(is_left_out);
        self.dropped += u64::from(ignores);
        ignores
    }

    /// Whether the sample counts. Its stack may also show that a call has ended unseen, as by an
    /// exception.
    pub(in crate::recorder) fn admits(
        &mut self,
        task: Task,
        sample: &RawSample,
        trace: Trace,
    ) -> bool {
        if self.is_left_out(task.pid) || self.is_paused(task.pid) {
            return false;
        }
        if self.site_index.is_empty() && !self.rules.starts_uncollected {
            return true;
        }
        if trace.root == Root::Whole {
            self.end_calls(task, |site_index, call| {
                !trace.returns_from(call)
                    && !trace.functions(site_index).any(|it| it == call.function)
            });
        }
        self.collects(task, trace) && !self.is_probe_cost(task, sample, trace)
    }

    /// To be told the weight of each recorded sample of the first event.
    pub(in crate::recorder) fn gathered(&mut self, weight: u64) {
        if let (Some((interval, gathered)), Some(rule)) =
            (&mut self.interval, self.rules.dump_every)
        {
            *gathered = gathered.saturating_add(weight);
            if *gathered >= *interval {
                *gathered = 0;
                self.dump(Scope::All, rule.to_string());
            }
        }
    }

    /// Each toggled function on the stack flips the collection, however often it is there. What is
    /// missing from a cut stack is unknown, so that is kept and shows as cut.
    pub(super) fn collects(&self, task: Task, trace: Trace) -> bool {
        let Triggers { site_index, rules, .. } = self;
        let is_toggled =
            |&it: &usize| site_index.functions[it].roles.contains(&Role::ToggleCollect);
        let thread = self.threads.get(&task.tid);
        let calls = thread.iter().flat_map(|thread| &thread.calls);
        let calls = calls.filter(|call| trace.returns_from(call)).map(|call| call.function);
        let (mut toggled, mut callee) = (Vec::from_iter(calls.filter(is_toggled)), None);
        toggled.sort_unstable();
        toggled.dedup();
        for address in trace.addresses {
            let is_return = address.kind == FrameKind::Return && callee.is_none();
            let jumped_away =
                is_return.then(|| site_index.toggled_callee(trace.regions, address.value));
            callee = site_index.function_at(trace.regions, address.inside()).filter(is_toggled);
            for function in jumped_away.flatten().into_iter().chain(callee) {
                if !toggled.contains(&function) {
                    toggled.push(function);
                }
            }
        }
        let has_toggles = rules.has(Role::ToggleCollect);
        let by_request = thread.is_some_and(|thread| thread.toggled);
        (has_toggles && toggled.is_empty() && matches!(trace.root, Root::Truncated(_)))
            || rules.starts_uncollected == (by_request ^ (toggled.len() % 2 == 1))
    }

    /// The time of a trap is rprof's. It shows at the probed instruction or, when the kernel runs
    /// that instruction for the program, just after it.
    fn is_probe_cost(&self, task: Task, sample: &RawSample, trace: Trace) -> bool {
        let Some(ip) = trace.addresses.iter().find(|address| !address.in_kernel) else {
            return false;
        };
        if self.stepping_areas.iter().any(|&(start, end)| (start..end).contains(&ip.value)) {
            return true;
        }
        let in_trap = sample.in_kernel && !sample.user.as_ref().is_some_and(|it| it.in_system_call);
        let bounds = if in_trap { LONGEST_INSTRUCTION } else { 0 };
        let shared = self.shared.get(&task.pid);
        let is_probed = |address| {
            (self.site_index.site(trace.regions, address).is_some()
                || shared.is_some_and(|it| it.has_return_address(address)))
                && !shared.is_some_and(|it| it.is_withdrawn(address))
        };
        (0..=bounds).any(|back| is_probed(ip.value.wrapping_sub(back)))
    }
}
