//! Pairs the hit at a function's entry with the one at its return.
//!
//! Nothing in the target is changed, so an exception or `longjmp` only leaves a call without its
//! pair. A call is timed only if a hit shows its own stack pointer and return address again. Other
//! code can come to a return address, so a hit there also has to show the callee-saved registers.

use std::mem::take;

use rprof_profile::{StackId, ThreadId, TimedCall};
use rprof_unwind::Reg;
use rustc_hash::FxHashMap;

use super::Renumbering;
use crate::UserState;

/// For one thread. Calls that never return leave their entries behind.
const MOST_OPEN: usize = 1 << 18;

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

/// Times are since the recording began.
#[derive(Default)]
pub struct CallTimer {
    /// By thread and stack pointer, and not as a stack, since a thread may switch stacks. A function
    /// that jumps to another shares its stack pointer with it.
    open: FxHashMap<u32, FxHashMap<u64, Vec<OpenCall>>>,
    ended: Vec<TimedCall>,
    pub count: u64,
    /// The duration of the longest call since this was last taken.
    pub longest: u64,
}

impl CallTimer {
    pub(super) fn begin(
        &mut self,
        tid: u32,
        start: u64,
        (user, restores_registers): (&UserState, bool),
        (thread, stack): (ThreadId, StackId),
    ) {
        let (entry, Some(return_address)) = (user.registers.ip(), top_word(user)) else { return };
        let open = self.open.entry(tid).or_default();
        if open.len() == MOST_OPEN {
            open.clear();
        }
        let calls = open.entry(user.registers.sp()).or_default();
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
    }

    /// Takes the stack pointer of a sample or a wait, and what was copied from there.
    pub(super) fn see(&mut self, tid: u32, sp: u64, stack: &[u8]) {
        let Some(open) = self.open.get_mut(&tid) else { return };
        for (&slot, calls) in open.iter_mut().take(MOST_CHECKED) {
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

    /// Takes any hit. `is_return` if it is at a `ret`. A call from before `probed_since` may have passed
    /// its return address unseen, and other code can come there too. So can the next callee of an
    /// indirect call, once the timed one has been left.
    pub(super) fn end(
        &mut self,
        tid: u32,
        [probed_since, time]: [u64; 2],
        user: &UserState,
        is_return: bool,
    ) {
        let Some(open) = self.open.get_mut(&tid) else { return };
        let (ip, sp) = (user.registers.ip(), user.registers.sp());
        let returned =
            open.remove(&sp.wrapping_sub(user.registers.word.bytes())).into_iter().flatten();
        let returned = returned
            .filter(|it| it.return_address == ip && it.start >= probed_since && !it.was_left)
            .filter(|it| it.callee_saved.is_none_or(|saved| saved == callee_saved(user)));
        let returning = is_return.then(|| open.remove(&sp)).flatten().into_iter().flatten();
        for call in returned.chain(returning.filter(|it| Some(it.return_address) == top_word(user)))
        {
            let OpenCall { start, thread, stack, .. } = call;
            let duration = time.saturating_sub(start);
            self.ended.push(TimedCall { start, duration, stack, thread });
            self.longest = self.longest.max(duration);
            self.count += 1;
        }
    }

    pub(super) fn forget_thread(&mut self, tid: u32) {
        self.open.remove(&tid);
    }

    /// For when hits may have been lost: the next return might be that of a later call.
    pub fn forget_all(&mut self) {
        self.open.clear();
    }

    pub(super) fn renumber(&mut self, ids: &mut Renumbering) {
        for call in self.open.values_mut().flat_map(|calls| calls.values_mut()).flatten() {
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
    /// In place of an address: this is no hit.
    const SAMPLE: u64 = 0;

    /// The start and duration of each call, from hits a nanosecond apart: ip, sp and the top word.
    fn timed(hits: &[(u64, u64, u64)], probed_since: u64) -> Vec<(u64, u64)> {
        let mut timer = CallTimer::default();
        for (time, &(ip, sp, top)) in (0..).zip(hits) {
            let (registers, stack) = (Registers::new(WordSize::Bits64, ip, sp), &top.to_le_bytes());
            if ip == SAMPLE {
                timer.see(1, sp, stack);
                continue;
            }
            let user = UserState { registers, stack, stopped_early: false, in_system_call: false };
            if [F, G].contains(&ip) {
                timer.begin(1, time, (&user, true), (0.into(), 0.into()));
            }
            timer.end(1, [probed_since, time], &user, ip == RET);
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
}
