//! What follows when a thread comes to a probed instruction.

use rprof_profile::{Action, Scope};
use rprof_symbols::sites::{Operand, Request};

use super::site_index::Function;
use super::{Call, ProbeSiteIndex, Role, Thread, Trace, Triggers};
use crate::recorder::Host;
use crate::{Task, UserState};

/// Of the text of `CALLGRIND_DUMP_STATS_AT`.
const LONGEST_HINT: usize = 1024;

pub struct Hit<'a> {
    pub task: Task,
    pub user: &'a UserState<'a>,
    /// It goes as far as the hit's copy of the stack.
    pub trace: Trace<'a>,
}

impl Triggers {
    /// Returns whether the hit is a call to count.
    pub(in crate::recorder) fn hit(&mut self, hit: &Hit, host: &mut impl Host) -> bool {
        let (task, registers) = (hit.task, &hit.user.registers);
        let site = self.site_index.site(hit.trace.regions, registers.ip());
        let Some(site) = site.filter(|_| !self.is_left_out(task.pid)) else { return false };
        self.end_calls(task, |_, call| call.sp < registers.sp());
        let has_looped = std::mem::replace(&mut self.thread(task).is_looping, site.loops);
        let entered = site.enters.filter(|_| !has_looped && !self.is_paused(task.pid));
        let counts = entered.is_some_and(|function| self.enter(function, hit));
        if let Some(request) = site.request {
            self.obey(request, hit, host);
        }
        if site.returns {
            self.end_calls(task, |_, call| call.sp == registers.sp());
        }
        counts
    }

    fn enter(&mut self, function: usize, &Hit { task, user, trace }: &Hit) -> bool {
        let Function { ref roles, is_followed, .. } = self.site_index.functions[function];
        let [dumps_before, zeroes, counts] = [Role::DumpBefore, Role::ZeroBefore, Role::CountCalls]
            .map(|role| roles.contains(&role));
        let callers = Trace { addresses: &trace.addresses[1..], ..trace };
        if !callers.functions(&self.site_index).any(|caller| caller == function) {
            self.end_calls(task, |_, call| call.function == function);
            if dumps_before {
                self.dump_at(task, Role::DumpBefore, function);
            } else if zeroes {
                self.boundaries.push((self.scope(task), Action::Zero));
            }
            if is_followed {
                let return_address = callers.addresses.first().map_or(0, |it| it.value);
                let call = Call { function, sp: user.registers.sp(), return_address };
                self.thread(task).calls.push(call);
            }
        }
        counts && self.collects(task, trace)
    }

    fn obey(&mut self, request: Request, hit: &Hit, host: &mut impl Host) {
        let task = hit.task;
        match request {
            Request::Dump | Request::DumpAt(None) => self.dump_on_request(task, ""),
            Request::DumpAt(Some(text)) => {
                self.dump_on_request(
                    task,
                    &format!(": {}", hint(text, hit, &self.site_index, host)),
                );
            }
            Request::Zero => self.boundaries.push((Scope::Process(task.pid), Action::Zero)),
            Request::ToggleCollect => self.thread(task).toggled ^= true,
            Request::StartInstrumentation => drop(self.self_paused.insert(task.pid, false)),
            Request::StopInstrumentation => drop(self.self_paused.insert(task.pid, true)),
        }
    }

    fn dump_on_request(&mut self, task: Task, hint: &str) {
        let trigger = format!("Client Request{hint}");
        self.boundaries.push((Scope::Process(task.pid), Action::Dump { trigger }));
    }

    fn thread(&mut self, task: Task) -> &mut Thread {
        self.threads
            .entry(task.tid)
            .or_insert_with(|| Thread { pid: task.pid, ..Thread::default() })
    }
}

/// The program has gone on since the hit, so its memory is the last resort.
fn hint(
    operand: Operand,
    &Hit { task, user, trace }: &Hit,
    site_index: &ProbeSiteIndex,
    host: &mut impl Host,
) -> String {
    let address = match operand {
        Operand::Register(register) => user.registers.value(register).unwrap_or(0),
        Operand::Constant(address) => address,
    };
    let on_stack = user.stack.get(address.wrapping_sub(user.registers.sp()) as usize..);
    let constant = || site_index.constant(trace.regions, user.registers.ip(), address);
    let bytes = on_stack.or_else(constant).map(Vec::from).unwrap_or_else(|| {
        let mut bytes = vec![0; LONGEST_HINT];
        host.code_reader(task)(address, &mut bytes);
        bytes
    });
    let text = bytes.iter().take(LONGEST_HINT).copied().take_while(|&byte| byte != 0);
    String::from_utf8_lossy(&text.collect::<Vec<_>>()).into_owned()
}
