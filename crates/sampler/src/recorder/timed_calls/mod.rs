//! Pairs the hit at a function's entry with the one at its return.
//!
//! Nothing in the target is changed, so an exception or `longjmp` only leaves a call without its
//! pair. A call is timed only if a hit shows its own stack pointer and return address again. Where
//! other code could show the same, probes also have to prove that the call had not ended before.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::mem::take;

use rprof_address::RuntimeAddress;
use rprof_profile::{StackId, ThreadId, TimedCall};
use rprof_unwind::Reg;
use rustc_hash::FxHashMap;

use super::Renumbering;
use crate::{Task, UserState};

/// Calls that never return leave their entries behind.
const MOST_OPEN: usize = 1 << 19;

/// So many of a thread's open calls are looked for in a sample.
const MOST_CHECKED: usize = 1024;

/// What a trap at a probe costs the target, in nanoseconds.
pub const TRAP: u64 = 10_000;

/// A call with more idle hits in it than this has no time, if their traps took a tenth of it.
const FEW_IDLE_HITS: u64 = 4;

/// Go moves a stack that grows. Each is aligned to this many bytes at least.
const GO_STACK_ALIGNMENT: u64 = 2048;

/// What a hit means for timed calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimedHit {
    pub entry: Option<TimedEntry>,
    /// Without one, it may be at a return address.
    pub instruction: Option<TimedInstruction>,
    pub is_go: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimedEntry {
    /// Any number that tells it from the other timed functions.
    pub function: usize,
    /// Whether it may end in a tail call.
    pub jumps_away: bool,
    pub call_site: CallSiteKind,
}

/// What else can come to a call's return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallSiteKind {
    /// Nothing: it is a direct call.
    Sole,
    /// A jump of the caller, but no other callee.
    JumpTarget,
    Indirect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimedInstruction {
    /// A `ret`, with the timed function whose own it is.
    Return(Option<usize>),
    /// The stack pointer shows which calls an exception has left.
    Catch,
    /// A panic or a `longjmp` begins, which may leave any call of the thread.
    Jump,
}

type CalleeSaved = [Option<u64>; 6];

struct OpenCall {
    start: u64,
    entry: TimedEntry,
    return_address: u64,
    /// Its stack pointer and callee-saved registers at the entry. In Go, neither lasts.
    registers: Option<(u64, CalleeSaved)>,
    /// Its thread's [`ThreadCalls::idle_hits`] by then.
    idle_hits: u64,
    thread: ThreadId,
    stack: StackId,
    /// Whether its thread has been seen outside of it: after a `longjmp`, or on another stack.
    was_left: bool,
}

#[derive(Default)]
struct ThreadCalls {
    /// By [`slot`], and not as a stack, since a thread may switch stacks. A function that jumps to
    /// another shares its slot with it.
    open: FxHashMap<u64, Vec<OpenCall>>,
    /// When it last began a panic or a `longjmp`.
    jumped_at: u64,
    /// Those at non-local exits, and at the `ret`s of other calls.
    idle_hits: u64,
}

/// Times are since the recording began.
#[derive(Default)]
pub struct CallTimer {
    threads: FxHashMap<u32, ThreadCalls>,
    /// The thread that began the open calls, by process and slot. A goroutine or a fiber can end them
    /// on another.
    owners: FxHashMap<(u32, u64), u32>,
    ended: Vec<TimedCall>,
    /// For each function that has been called: whether any call has a time.
    has_time: BTreeMap<usize, bool>,
    pub count: u64,
    /// The duration of the longest call since this was last taken.
    pub longest: u64,
}

impl CallTimer {
    /// Takes any hit, after [`CallTimer::end`]. A call without `ids` is not timed, but still shows
    /// that the one before it is over.
    pub(super) fn begin(
        &mut self,
        task: Task,
        start: u64,
        (user, hit): (&UserState, TimedHit),
        ids: Option<(ThreadId, StackId)>,
    ) {
        let Some((entry, return_address)) = hit.entry.zip(user.top_word()) else { return };
        if self.owners.len() == MOST_OPEN {
            self.forget_all();
        }
        let sp = user.registers.sp();
        let slot = slot(user, sp, hit.is_go);
        let (_, mut calls) = self.take_calls(task, slot).unwrap_or_default();
        calls.retain(|it| {
            it.entry.jumps_away
                && it.entry.function != entry.function
                && it.return_address == return_address
        });
        let ThreadCalls { open, idle_hits, .. } = self.threads.entry(task.tid).or_default();
        if let Some((thread, stack)) = ids {
            let (registers, idle_hits) =
                ((!hit.is_go).then(|| (sp, callee_saved(user))), *idle_hits);
            calls.push(OpenCall {
                start,
                entry,
                return_address,
                registers,
                idle_hits,
                thread,
                stack,
                was_left: false,
            });
            self.has_time.entry(entry.function).or_default();
        }
        open.insert(slot, calls);
        self.owners.insert((task.pid, slot), task.tid);
        // An empty function begins with its `ret`.
        if let Some(TimedInstruction::Return(_)) = hit.instruction {
            self.end(task, start, (user, hit), |_| None);
        }
    }

    /// Forgets the open calls in a slot, and returns them with the thread that began them.
    fn take_calls(&mut self, task: Task, slot: u64) -> Option<(u32, Vec<OpenCall>)> {
        let owner = self.owners.remove(&(task.pid, slot))?;
        let mut calls = self.threads.get_mut(&owner)?.open.remove(&slot)?;
        calls.iter_mut().for_each(|call| call.was_left |= owner != task.tid);
        Some((owner, calls))
    }

    /// Takes the stack pointer of a sample or a wait, and what was copied from there.
    pub(super) fn see(&mut self, tid: u32, sp: u64, stack: &[u8]) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        for call in thread.open.values_mut().flatten().take(MOST_CHECKED) {
            let Some((slot, _)) = call.registers else { continue };
            // Four bytes serve both word sizes.
            let held = slot.checked_sub(sp).and_then(|at| stack.get(at as usize..)?.first_chunk());
            let expected = (call.return_address as u32).to_le_bytes();
            // Between a return and its hit, the stack pointer is a word above the slot.
            let is_above = sp.saturating_sub(slot) > size_of::<u64>() as u64;
            call.was_left |= is_above || held.is_some_and(|&it| it != expected);
        }
    }

    /// Takes any hit. See [`Hooks::watched_since`](super::Hooks::watched_since).
    pub(super) fn end(
        &mut self,
        task: Task,
        time: u64,
        (user, hit): (&UserState, TimedHit),
        watched_since: impl Fn((usize, RuntimeAddress)) -> Option<u64>,
    ) {
        let (ip, sp) = (user.registers.ip(), user.registers.sp());
        let (slot_address, return_address) = match hit.instruction {
            Some(TimedInstruction::Return(_)) => (sp, user.top_word()),
            Some(exit) => return self.leave(task.tid, time, user, exit),
            None if hit.entry.is_some() => return,
            None => (sp.wrapping_sub(user.registers.word.bytes()), Some(ip)),
        };
        let Some((owner, calls)) = self.take_calls(task, slot(user, slot_address, hit.is_go))
        else {
            let is_idle = hit.instruction == Some(TimedInstruction::Return(None));
            self.threads.entry(task.tid).and_modify(|it| it.idle_hits += u64::from(is_idle));
            return;
        };
        let ThreadCalls { jumped_at, idle_hits, .. } = self.threads[&owner];
        for call in calls.into_iter().filter(|it| Some(it.return_address) == return_address) {
            let OpenCall {
                start,
                entry: TimedEntry { function, call_site, .. },
                thread,
                stack,
                ..
            } = call;
            let is_certain = match (hit.instruction, call_site) {
                (_, CallSiteKind::Sole) | (Some(_), CallSiteKind::JumpTarget) => true,
                (instruction, _) => instruction == Some(TimedInstruction::Return(Some(function))),
            };
            // The registers tell of the jumps that no probe sees, such as `__builtin_longjmp`.
            let is_proved = || {
                !call.was_left
                    && jumped_at <= start
                    && call.registers.is_none_or(|(_, saved)| saved == callee_saved(user))
                    && watched_since((function, RuntimeAddress(call.return_address)))
                        .is_some_and(|it| it <= start)
            };
            let (duration, traps) =
                (time.saturating_sub(start), idle_hits.saturating_sub(call.idle_hits));
            if (is_certain || is_proved())
                && (traps <= FEW_IDLE_HITS || traps * TRAP < duration / 10)
            {
                self.ended.push(TimedCall { start, duration, stack, thread });
                self.has_time.insert(function, true);
                self.longest = self.longest.max(duration);
                self.count += 1;
            }
        }
    }

    fn leave(&mut self, tid: u32, time: u64, user: &UserState, exit: TimedInstruction) {
        self.see(tid, user.registers.sp(), user.stack);
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.idle_hits += 1;
            thread.jumped_at = if exit == TimedInstruction::Jump { time } else { thread.jumped_at };
        }
    }

    /// The functions that have been called, and have no call with a time.
    pub fn untimed(&self) -> impl Iterator<Item = usize> {
        self.has_time.iter().filter(|(_, has_time)| !**has_time).map(|(&function, _)| function)
    }

    pub(super) fn forget_thread(&mut self, task: Task) {
        for slot in self.threads.remove(&task.tid).into_iter().flat_map(|it| it.open.into_keys()) {
            self.owners.remove(&(task.pid, slot));
        }
    }

    /// For when hits may have been lost: the next return might be that of a later call.
    pub fn forget_all(&mut self) {
        self.threads.clear();
        self.owners.clear();
    }

    pub(super) fn renumber(&mut self, ids: &mut Renumbering) {
        for call in self.threads.values_mut().flat_map(|it| it.open.values_mut()).flatten() {
            ids.stack_of(&mut call.thread, &mut call.stack);
        }
    }

    pub(super) fn take(&mut self) -> Vec<TimedCall> {
        take(&mut self.ended)
    }
}

/// What tells a call from the others of its process: the `address` of its return address or, in Go,
/// its goroutine with the bits of that address which stay the same.
fn slot(user: &UserState, address: u64, is_go: bool) -> u64 {
    let goroutine = user.registers.value(Reg::R14).filter(|_| is_go);
    goroutine
        .map_or(address, |it| it.wrapping_mul(GO_STACK_ALIGNMENT) + address % GO_STACK_ALIGNMENT)
}

/// Those that every convention of C, C++ and Rust preserves. i386 has only the first two.
fn callee_saved(user: &UserState) -> CalleeSaved {
    [Reg::Bx, Reg::Bp, Reg::R12, Reg::R13, Reg::R14, Reg::R15].map(|it| user.registers.value(it))
}
