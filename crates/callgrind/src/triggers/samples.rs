//! Which samples count.

use rprof_profile::{FrameKind, Root, Scope};
use rprof_sampler::{Callchain, RawSample, Task};

use super::{Role, Triggers, returns_from};

const LONGEST_INSTRUCTION: u64 = 15;

impl Triggers {
    /// Spares the walk of a sample's stack.
    pub fn ignores(&mut self, task: Task) -> bool {
        let is_left_out = self.is_left_out(task.pid);
        self.in_other_programs += u64::from(is_left_out);
        is_left_out || self.is_paused(task.pid)
    }

    /// Whether the sample counts. Its stack may also show that a call has ended unseen, as by an
    /// exception.
    pub fn admits(&mut self, task: Task, sample: &RawSample, chain: Callchain) -> bool {
        if self.is_left_out(task.pid) || self.is_paused(task.pid) {
            return false;
        }
        if self.site_index.is_empty() && !self.rules.starts_uncollected {
            return true;
        }
        self.timing.see(chain);
        if chain.root == Root::Whole {
            self.end_calls(task, |site_index, call| {
                !returns_from(chain, call)
                    && !site_index.functions_in(chain).any(|it| it == call.function)
            });
        }
        self.collects(task, chain) && !self.is_probe_cost(task, sample, chain)
    }

    /// To be told the weight of each recorded sample of the first event.
    pub fn gathered(&mut self, weight: u64) {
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
    /// missing from a truncated stack is unknown, so that is kept and shows as truncated.
    pub(super) fn collects(&self, task: Task, chain: Callchain) -> bool {
        let Triggers { site_index, rules, .. } = self;
        let is_toggled =
            |&it: &usize| site_index.functions[it].roles.contains(&Role::ToggleCollect);
        let thread = self.threads.get(&task.tid);
        let calls = thread.iter().flat_map(|thread| &thread.calls);
        let calls = calls.filter(|call| returns_from(chain, call)).map(|call| call.function);
        let (mut toggled, mut callee) = (Vec::from_iter(calls.filter(is_toggled)), None);
        toggled.sort_unstable();
        toggled.dedup();
        for frame in chain.frames {
            let is_return = frame.kind == FrameKind::Return && callee.is_none();
            let jumped_away =
                is_return.then(|| site_index.toggled_callee(chain.regions, frame.address));
            callee = site_index.function_at(chain.regions, frame.inside()).filter(is_toggled);
            for function in jumped_away.flatten().into_iter().chain(callee) {
                if !toggled.contains(&function) {
                    toggled.push(function);
                }
            }
        }
        let has_toggles = rules.has(Role::ToggleCollect);
        let by_request = thread.is_some_and(|thread| thread.toggled);
        (has_toggles && toggled.is_empty() && matches!(chain.root, Root::Truncated(_)))
            || rules.starts_uncollected == (by_request ^ (toggled.len() % 2 == 1))
    }

    /// The time of a trap is rprof's. It shows at the probed instruction or, when the kernel runs
    /// that instruction for the program, just after it.
    fn is_probe_cost(&self, task: Task, sample: &RawSample, chain: Callchain) -> bool {
        let Some(ip) = chain.frames.iter().find(|frame| !frame.in_kernel) else {
            return false;
        };
        if self.stepping_areas.iter().any(|area| area.contains(&ip.address)) {
            return true;
        }
        let in_trap = sample.in_kernel && !sample.user.as_ref().is_some_and(|it| it.in_system_call);
        let bounds = if in_trap { LONGEST_INSTRUCTION } else { 0 };
        let shared = self.shared.get(&task.pid);
        let is_probed = |address| {
            (self.site_index.site(chain.regions, address).is_some()
                || shared.is_some_and(|it| it.has_return_address(address)))
                && !shared.is_some_and(|it| it.is_withdrawn(address))
                || self.timing.may_probe(chain.regions, address)
        };
        (0..=bounds).any(|back| is_probed(ip.address - back))
    }
}
