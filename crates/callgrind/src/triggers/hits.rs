//! What follows when a thread comes to a probed instruction.

use rprof_address::RuntimeAddress;
use rprof_profile::{Root, Scope};
use rprof_sampler::live::read_memory;
use rprof_sampler::{Callchain, Hit, HitMeaning, Task};
use rprof_symbols::sites::{Operand, Request};

use super::site_index::{Function, Site};
use super::timing::ProbedSince;
use super::{CLIENT_REQUEST, Call, ProbeSiteIndex, Role, Thread, Triggers, holds, returns_from};

/// Of the text of `CALLGRIND_DUMP_STATS_AT`.
const LONGEST_HINT: usize = 1024;

/// A call that has jumped away, or lies beyond the copy of the stack, has no frame to show.
fn may_be_within(hit: &Hit, call: &Call) -> bool {
    let depth = call.sp.saturating_sub(hit.user.registers.sp());
    let is_beyond_copy = hit.chain.root != Root::Whole && depth >= hit.user.stack.len() as u64;
    depth > 0 && (is_beyond_copy || returns_from(hit.chain, call))
}

impl Triggers {
    pub fn hit(&mut self, hit: &Hit, since: ProbedSince) -> HitMeaning {
        let (task, registers) = (hit.task, &hit.user.registers);
        if self.is_left_out(task.pid) {
            return HitMeaning::default();
        }
        let mut ended = self.end_calls(task, |_, call| call.sp < registers.sp());
        let ip = RuntimeAddress(registers.ip());
        let is_shared = self.shared.get(&task.pid).is_some_and(|it| it.has_return_address(ip));
        let site = self.site_index.site(hit.chain.regions, ip);
        let site = site.unwrap_or(Site { is_shared, ..Site::default() });
        let has_looped = std::mem::replace(&mut self.thread(task).is_looping, site.loops);
        let entered = site.enters.filter(|_| !has_looped);
        let counts = entered.is_some_and(|it| !self.is_paused(task.pid) && self.enter(it, hit));
        if let Some(request) = site.request {
            self.obey(request, hit);
        }
        if site.returns
            && let Some(function) = self.end_calls(task, |_, call| call.sp == registers.sp())
        {
            self.site_index.functions[function].has_seen_return = true;
            ended = Some(function);
        }
        if site.is_shared {
            self.note_shared_hit(task.pid, ip, ended.is_some());
        }
        let entered = entered.map(|function| &self.site_index.functions[function]);
        let timed = entered.filter(|it| it.roles.contains(&Role::TimeCalls)).map(|it| &*it.name);
        let timed = self.rules.has(Role::TimeCalls).then(|| self.timing.hit(hit, timed, since));
        HitMeaning { counts, timed }
    }

    fn enter(&mut self, function: usize, hit @ &Hit { task, user, chain, .. }: &Hit) -> bool {
        let Function { ref roles, is_followed, .. } = self.site_index.functions[function];
        let [dumps_before, zeroes, toggles] =
            [Role::DumpBefore, Role::ZeroBefore, Role::ToggleCollect]
                .map(|role| roles.contains(&role));
        let counts = roles.iter().any(|role| role.counts());
        let callers = Callchain { frames: &chain.frames[1..], ..chain };
        let is_on_stack = self.site_index.functions_in(callers).any(|caller| caller == function);
        let is_running = |call: &Call| call.function == function && may_be_within(hit, call);
        let is_outermost = !is_on_stack && !self.thread(task).calls.iter().any(is_running);
        if is_outermost {
            self.end_calls(task, |_, call| call.function == function);
            if dumps_before {
                self.dump_at(task, Role::DumpBefore, function);
            } else if zeroes {
                self.zero(self.scope(task));
            }
        }
        if is_followed {
            self.calls_begun += 1;
            let (serial, sp) = (self.calls_begun, user.registers.sp());
            let caller = callers.frames.first().filter(|it| holds(user.stack, it.address));
            let return_address = caller.map(|it| it.address);
            let call =
                Call { serial, function, sp, return_address, is_outermost, is_watched: false };
            let calls = &mut self.thread(task).calls;
            // The outer call may have ended unseen, and then only this one keeps the samples.
            let is_known =
                |it: &Call| (it.function, it.return_address) == (function, return_address);
            if is_outermost || (toggles && !is_on_stack && !calls.iter().any(is_known)) {
                calls.push(call);
            }
        }
        counts && self.collects(task, chain)
    }

    fn obey(&mut self, request: Request, hit: &Hit) {
        let task = hit.task;
        match request {
            Request::Dump | Request::DumpAt(None) => self.dump_on_request(task, ""),
            Request::DumpAt(Some(text)) => {
                self.dump_on_request(task, &format!(": {}", hint(text, hit, &self.site_index)));
            }
            Request::Zero => self.zero(Scope::Process(task.pid)),
            Request::ToggleCollect => self.thread(task).toggled ^= true,
            Request::StartInstrumentation => drop(self.self_paused.insert(task.pid, false)),
            Request::StopInstrumentation => drop(self.self_paused.insert(task.pid, true)),
        }
    }

    fn dump_on_request(&mut self, task: Task, hint: &str) {
        self.dump(Scope::Process(task.pid), format!("{CLIENT_REQUEST}{hint}"));
    }

    fn thread(&mut self, task: Task) -> &mut Thread {
        self.threads
            .entry(task.tid)
            .or_insert_with(|| Thread { pid: task.pid, ..Thread::default() })
    }
}

/// The program may have gone on since the hit, so its memory is the last resort.
fn hint(
    operand: Operand,
    &Hit { task, user, chain, .. }: &Hit,
    site_index: &ProbeSiteIndex,
) -> String {
    let address = match operand {
        Operand::Register(register) => user.registers.value(register).unwrap_or(0),
        Operand::Constant(address) => address,
    };
    let on_stack = user.stack.get(address.wrapping_sub(user.registers.sp()) as usize..);
    let constant = || {
        site_index.constant(
            chain.regions,
            RuntimeAddress(user.registers.ip()),
            RuntimeAddress(address),
        )
    };
    let bytes = on_stack.or_else(constant).map(Vec::from).unwrap_or_else(|| {
        let mut bytes = vec![0; LONGEST_HINT];
        read_memory(task.pid, address, &mut bytes);
        bytes
    });
    let text = bytes.iter().take(LONGEST_HINT).copied().take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&text.collect::<Vec<_>>()).into_owned()
}
