//! Pairs the hit at a function's entry with the one at its return.
//!
//! Nothing in the target is changed, so an exception or `longjmp` only leaves a call without its
//! pair. A call is timed only if a hit shows its own stack pointer and return address again. Where
//! other code can come to that address, probes also have to show that the call was not left.

use std::mem::take;

use rprof_profile::{StackId, ThreadId, TimedCall};
use rprof_unwind::Reg;
use rustc_hash::FxHashMap;

use super::{HitMeaning, Renumbering};
use crate::{Task, UserState};

/// Calls that never return leave their entries behind.
const MOST_OPEN: usize = 1 << 19;

/// So many of a thread's open calls are looked for in a sample.
const MOST_CHECKED: usize = 1024;

type CalleeSaved = [Option<u64>; 6];

struct OpenCall {
    start: u64,
    entry: u64,
    return_address: u64,
    /// Unless its function may change them.
    callee_saved: Option<CalleeSaved>,
    thread: ThreadId,
    stack: StackId,
    /// Whether its thread has been seen outside of it: after a `longjmp`, or on another stack.
    was_left: bool,
}

impl OpenCall {
    /// Whether a hit at its return address, which other code can come to as well, is its return. The
    /// registers tell of the jumps that no probe sees, such as `__builtin_longjmp`.
    fn has_returned(&self, user: &UserState, unleft_since: u64) -> bool {
        self.start >= unleft_since
            && !self.was_left
            && self.callee_saved.is_none_or(|saved| saved == callee_saved(user))
    }
}

#[derive(Default)]
struct ThreadCalls {
    /// By stack pointer, and not as a stack, since a thread may switch stacks. A function that jumps
    /// to another shares its stack pointer with it.
    open: FxHashMap<u64, Vec<OpenCall>>,
    /// A panic or a `longjmp` may have left those that began before.
    unleft_since: u64,
}

/// Times are since the recording began.
#[derive(Default)]
pub struct CallTimer {
    threads: FxHashMap<u32, ThreadCalls>,
    /// The thread that has open calls, by process and stack pointer. A goroutine or a fiber can
    /// begin a call on one thread and end it on another.
    owners: FxHashMap<(u32, u64), u32>,
    ended: Vec<TimedCall>,
    pub count: u64,
    /// The duration of the longest call since this was last taken.
    pub longest: u64,
}

impl CallTimer {
    pub(super) fn begin(
        &mut self,
        task: Task,
        start: u64,
        (user, restores_registers): (&UserState, bool),
        (thread, stack): (ThreadId, StackId),
    ) {
        let (entry, Some(return_address)) = (user.registers.ip(), top_word(user)) else { return };
        if self.owners.len() == MOST_OPEN {
            self.forget_all();
        }
        let sp = user.registers.sp();
        let mut calls = self.take_calls(task, sp);
        calls.retain(|call| call.entry != entry && call.return_address == return_address);
        let callee_saved = restores_registers.then(|| callee_saved(user));
        calls.push(OpenCall {
            start,
            entry,
            return_address,
            callee_saved,
            thread,
            stack,
            was_left: false,
        });
        self.owners.insert((task.pid, sp), task.tid);
        self.threads.entry(task.tid).or_default().open.insert(sp, calls);
    }

    /// Says that a call is not timed, so that its return ends none that was left before.
    pub(super) fn skip(&mut self, task: Task, sp: u64) {
        self.take_calls(task, sp);
    }

    /// Forgets the open calls at a stack pointer, and returns them if this thread began them.
    fn take_calls(&mut self, task: Task, sp: u64) -> Vec<OpenCall> {
        let owner = self.owners.remove(&(task.pid, sp));
        let calls = owner.and_then(|tid| self.threads.get_mut(&tid)?.open.remove(&sp));
        calls.filter(|_| owner == Some(task.tid)).unwrap_or_default()
    }

    /// Takes the stack pointer of a sample or a wait, and what was copied from there.
    pub(super) fn see(&mut self, tid: u32, sp: u64, stack: &[u8]) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        for (&slot, calls) in thread.open.iter_mut().take(MOST_CHECKED) {
            // Four bytes serve both word sizes.
            let held = slot.checked_sub(sp).and_then(|at| stack.get(at as usize..)?.first_chunk());
            // Between a return and its hit, the stack pointer is a word above the slot.
            let is_above = sp.saturating_sub(slot) > size_of::<u64>() as u64;
            for call in calls {
                let expected = (call.return_address as u32).to_le_bytes();
                call.was_left |= is_above || held.is_some_and(|&it| it != expected);
            }
        }
    }

    /// Takes any hit. A call from before `probed_since` may have passed its return address unseen.
    pub(super) fn end(
        &mut self,
        task: Task,
        [probed_since, time]: [u64; 2],
        user: &UserState,
        meaning: HitMeaning,
    ) {
        let (ip, sp) = (user.registers.ip(), user.registers.sp());
        // It may be in a `catch`.
        if meaning.exits_probed_since.is_some() {
            self.see(task.tid, sp, user.stack);
        }
        let Some(thread) = self.threads.get_mut(&task.tid) else { return };
        if meaning.may_leave_calls {
            thread.unleft_since = time;
        }
        let unleft_since = meaning.exits_probed_since.unwrap_or(u64::MAX).max(thread.unleft_since);
        let returned = self.take_calls(task, sp.wrapping_sub(user.registers.word.bytes()));
        let returned = returned
            .into_iter()
            .filter(|it| it.return_address == ip && it.start >= probed_since)
            .filter(|it| meaning.is_sole_return || it.has_returned(user, unleft_since));
        let returning = meaning.returns.then(|| self.take_calls(task, sp)).into_iter().flatten();
        for call in returned.chain(returning.filter(|it| Some(it.return_address) == top_word(user)))
        {
            let OpenCall { start, thread, stack, .. } = call;
            let duration = time.saturating_sub(start);
            self.ended.push(TimedCall { start, duration, stack, thread });
            self.longest = self.longest.max(duration);
            self.count += 1;
        }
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

/// Those that every convention of C, C++ and Rust preserves. i386 has only the first two.
fn callee_saved(user: &UserState) -> CalleeSaved {
    [Reg::Bx, Reg::Bp, Reg::R12, Reg::R13, Reg::R14, Reg::R15].map(|it| user.registers.value(it))
}

fn top_word(user: &UserState) -> Option<u64> {
    let bytes = user.stack.get(..user.registers.word.bytes() as usize)?;
    Some(bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
}

#[cfg(test)]
mod tests {
    use rprof_unwind::{Registers, WordSize};

    use super::*;

    const F: u64 = 0x100;
    const G: u64 = 0x200;
    const RET: u64 = 0x300;
    const CATCH: u64 = 0x400;
    const LONGJMP: u64 = 0x500;
    /// A return address that no jump leads to.
    const SOLE: u64 = 0x600;
    /// Added to an address: the hit is on a second thread.
    const ELSEWHERE: u64 = 1 << 32;
    /// In place of an address: this is no hit.
    const SAMPLE: u64 = 0;

    /// The start and duration of each call, from hits a nanosecond apart: ip, sp and the top word.
    fn timed(hits: &[(u64, u64, u64)], probed_since: u64) -> Vec<(u64, u64)> {
        timed_with(hits, probed_since, Some(0))
    }

    fn timed_with(
        hits: &[(u64, u64, u64)],
        probed_since: u64,
        exits_probed_since: Option<u64>,
    ) -> Vec<(u64, u64)> {
        let mut timer = CallTimer::default();
        for (time, &(ip, sp, top)) in (0..).zip(hits) {
            let (task, ip) = (Task { pid: 1, tid: 1 + (ip / ELSEWHERE) as u32 }, ip % ELSEWHERE);
            let (registers, stack) = (Registers::new(WordSize::Bits64, ip, sp), &top.to_le_bytes());
            if ip == SAMPLE {
                timer.see(1, sp, stack);
                continue;
            }
            let user = UserState { registers, stack, stopped_early: false, in_system_call: false };
            if [F, G].contains(&ip) {
                timer.begin(task, time, (&user, true), (0.into(), 0.into()));
            }
            let meaning = HitMeaning {
                returns: ip == RET,
                is_sole_return: ip == SOLE,
                may_leave_calls: ip == LONGJMP,
                exits_probed_since,
                ..HitMeaning::default()
            };
            timer.end(task, [probed_since, time], &user, meaning);
        }
        timer.take().iter().map(|call| (call.start, call.duration)).collect()
    }

    #[test]
    fn recursive_calls_and_tail_calls_end_at_their_own_returns() {
        assert_eq!(
            timed(&[(F, 80, 7), (F, 64, 9), (RET, 64, 9), (RET, 80, 7)], 0),
            [(1, 1), (0, 3)]
        );
        assert_eq!(timed(&[(F, 80, 7), (G, 80, 7), (RET, 80, 7)], 0), [(0, 2), (1, 1)]);
        assert_eq!(timed(&[(F, 80, 7), (RET, 48, 5), (7, 88, 0)], 0), [(0, 2)]);
    }

    #[test]
    fn a_call_that_was_left_unseen_gets_no_time() {
        assert_eq!(timed(&[(F, 80, 7), (F, 80, 7), (RET, 80, 7)], 0), [(1, 1)]);
        assert_eq!(timed(&[(F, 80, 7), (RET, 80, 8)], 0), []);
        assert_eq!(timed(&[(F, 80, 7), (7, 88, 0)], 1), []);
    }

    #[test]
    fn a_return_address_ends_no_call_that_its_thread_was_seen_outside_of() {
        let (entry, back) = ((F, 80, 7), (7, 88, 0));
        for inside in [(SAMPLE, 64, 0), (SAMPLE, 80, 7), (SAMPLE, 88, 0)] {
            assert_eq!(timed(&[entry, inside, back], 0), [(0, 2)]);
        }
        for outside in [(SAMPLE, 120, 0), (SAMPLE, 80, 9)] {
            assert_eq!(timed(&[entry, outside, back], 0), []);
            assert_eq!(timed(&[entry, outside, entry, back], 0), [(2, 1)]);
            // A `ret` is proof enough, and the thread may have been on another stack.
            assert_eq!(timed(&[entry, outside, (RET, 80, 7)], 0), [(0, 2)]);
        }
    }

    #[test]
    fn a_catch_leaves_only_the_calls_below_it() {
        let (entry, back) = ((F, 80, 7), (7, 88, 0));
        assert_eq!(timed(&[entry, (CATCH, 48, 9), back], 0), [(0, 2)]);
        assert_eq!(timed(&[entry, (CATCH, 80, 9), back], 0), []);
        assert_eq!(timed(&[entry, (CATCH, 112, 9), back], 0), []);
    }

    #[test]
    fn after_a_longjmp_or_without_its_probe_only_a_sure_return_counts() {
        let (jump, other) = ((LONGJMP, 48, 9), (SAMPLE, 48, 9));
        for (between, exits_probed_since) in [(jump, Some(0)), (other, Some(1)), (other, None)] {
            let timed = |entry, end| timed_with(&[entry, between, end], 0, exits_probed_since);
            assert_eq!(timed((F, 80, 7), (7, 88, 0)), []);
            assert_eq!(timed((F, 80, 7), (RET, 80, 7)), [(0, 2)]);
            assert_eq!(timed((F, 80, SOLE), (SOLE, 88, 0)), [(0, 2)]);
        }
        assert_eq!(timed(&[jump, (F, 80, 7), (7, 88, 0)], 0), [(1, 1)]);
    }

    #[test]
    fn a_fiber_that_changes_threads_ends_no_earlier_call() {
        let there_and_back =
            [(F, 80, 7), (RET + ELSEWHERE, 80, 7), (F + ELSEWHERE, 80, 7), (RET, 80, 7)];
        assert_eq!(timed(&there_and_back, 0), []);
    }
}
