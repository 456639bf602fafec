//! Scripts of hits, a microsecond apart.

use rprof_unwind::{Registers, WordSize};

use super::CallSiteKind::{Indirect, JumpTarget, Sole};
use super::*;

const MICROSECOND: u64 = 1000;

/// The stack pointer at the entry of most calls, and their return address.
const SP: u64 = 0x1_0080;
const BACK: u64 = 7;

#[derive(Clone, Copy)]
struct Step {
    tid: u32,
    ip: u64,
    sp: u64,
    top: u64,
    r14: u64,
    /// `None` for a sample.
    hit: Option<TimedHit>,
}

const SAMPLE: Step = Step { tid: 1, ip: 0x100, sp: SP, top: BACK, r14: 0, hit: None };

fn hit(hit: TimedHit) -> Step {
    Step { hit: Some(hit), ..SAMPLE }
}

/// The functions with odd numbers may end in tail calls.
fn enter(function: usize, call_site: CallSiteKind) -> Step {
    let entry = Some(TimedEntry { function, jumps_away: function % 2 == 1, call_site });
    hit(TimedHit { entry, ..TimedHit::default() })
}

fn at(instruction: TimedInstruction) -> Step {
    hit(TimedHit { instruction: Some(instruction), ..TimedHit::default() })
}

fn ret(function: Option<usize>) -> Step {
    at(TimedInstruction::Return(function))
}

fn back() -> Step {
    Step { ip: BACK, sp: SP + 8, ..hit(TimedHit::default()) }
}

fn exit(instruction: TimedInstruction, sp: u64) -> Step {
    Step { sp, top: 9, ..at(instruction) }
}

fn play(steps: &[Step], watched_since: Option<u64>) -> CallTimer {
    let mut timer = CallTimer::default();
    for (index, &Step { tid, ip, sp, top, r14, hit }) in (0..).zip(steps) {
        let (mut registers, stack) = (Registers::new(WordSize::Bits64, ip, sp), &top.to_le_bytes());
        registers.set(Reg::R14, r14);
        let user = &UserState { registers, stack, stopped_early: false, in_system_call: false };
        let (task, time) = (Task { pid: 1, tid }, index * MICROSECOND);
        let Some(hit) = hit else {
            timer.see(tid, sp, stack);
            continue;
        };
        timer.end(task, time, (user, hit), |_| watched_since);
        timer.begin(task, time, (user, hit), Some((0.into(), 0.into())));
    }
    timer
}

/// The steps at which each timed call begins and ends.
fn spans(steps: &[Step], watched_since: Option<u64>) -> Vec<[u64; 2]> {
    let span = |call: TimedCall| [call.start, call.span().end].map(|it| it / MICROSECOND);
    play(steps, watched_since).take().into_iter().map(span).collect()
}

fn watched(steps: &[Step]) -> Vec<[u64; 2]> {
    spans(steps, Some(0))
}

#[test]
fn recursive_calls_and_tail_calls_end_at_their_own_returns() {
    let inner = |step| Step { sp: SP - 16, top: 9, ..step };
    let (call, end) = (enter(0, Indirect), ret(Some(0)));
    assert_eq!(spans(&[call, inner(call), inner(end), end], None), [[1, 2], [0, 3]]);
    assert_eq!(spans(&[enter(1, Sole), call, end], None), [[0, 2], [1, 2]]);
    assert_eq!(watched(&[enter(1, Indirect), inner(ret(None)), back()]), [[0, 2]]);
}

#[test]
fn a_call_that_was_left_unseen_gets_no_time() {
    let (call, end) = (enter(0, Sole), ret(Some(0)));
    assert_eq!(watched(&[call, call, end]), [[1, 2]]);
    assert!(watched(&[call, Step { top: 8, ..end }]).is_empty());
    // The first cannot have jumped to the second, which the same instruction has called.
    assert_eq!(watched(&[enter(0, Indirect), enter(2, Indirect), ret(Some(2))]), [[1, 2]]);
    assert_eq!(spans(&[enter(1, Indirect), enter(2, Indirect), ret(Some(2))], None), [[1, 2]]);
}

#[test]
fn where_other_code_can_end_alike_it_takes_proof() {
    let doubts = [
        (SAMPLE, None),
        (SAMPLE, Some(1)),
        (Step { sp: SP + 40, ..SAMPLE }, Some(0)),
        (Step { top: 9, ..SAMPLE }, Some(0)),
        (exit(TimedInstruction::Jump, SP - 32), Some(0)),
        (exit(TimedInstruction::Catch, SP), Some(0)),
        (exit(TimedInstruction::Catch, SP + 32), Some(0)),
    ];
    let ends = [ret(Some(1)), ret(None), back()];
    let certain =
        [(Sole, [true; 3]), (JumpTarget, [true, true, false]), (Indirect, [true, false, false])];
    for (site, expected) in certain {
        let is_timed = |between, since| {
            ends.map(|end| !spans(&[enter(1, site), between, end], since).is_empty())
        };
        for (between, since) in doubts {
            assert_eq!(is_timed(between, since), expected);
        }
        for within in
            [SAMPLE, Step { sp: SP + 8, ..SAMPLE }, exit(TimedInstruction::Catch, SP - 32)]
        {
            assert_eq!(is_timed(within, Some(0)), [true; 3]);
        }
    }
    assert!(watched(&[enter(1, Indirect), Step { r14: 5, ..back() }]).is_empty());
    assert_eq!(watched(&[exit(TimedInstruction::Jump, SP), enter(1, Indirect), back()]), [[1, 2]]);
}

#[test]
fn a_call_that_traps_have_slowed_has_no_time_and_its_function_is_named() {
    let mut steps = vec![enter(0, Sole), ret(Some(0)), enter(2, Sole)];
    steps.extend([exit(TimedInstruction::Catch, SP - 32); 5]);
    steps.push(ret(Some(2)));
    assert!(play(&steps, Some(0)).untimed().eq([2]));
}

#[test]
fn a_fiber_ends_its_latest_call_on_whichever_thread() {
    let (call, end) = (enter(0, Indirect), ret(Some(0)));
    let other = |step| Step { tid: 2, ..step };
    assert_eq!(watched(&[call, other(end), other(call), end]), [[0, 1], [2, 3]]);
}

#[test]
fn a_goroutine_keeps_its_calls_when_its_stack_moves() {
    let go = |r14, sp, step: Step| Step {
        r14,
        sp,
        hit: step.hit.map(|it| TimedHit { is_go: true, ..it }),
        ..step
    };
    let (call, end, moved) = (enter(0, Indirect), ret(Some(0)), SP + 0x8000);
    let steps = [go(1, SP, call), go(2, SP, call), go(1, moved, end), go(2, SP, end)];
    assert_eq!(watched(&steps), [[0, 2], [1, 3]]);
}

#[test]
fn an_empty_function_ends_where_it_begins() {
    let instruction = Some(TimedInstruction::Return(Some(0)));
    let only = hit(TimedHit { instruction, ..enter(0, Sole).hit.unwrap() });
    assert_eq!(watched(&[only, only]), [[0, 0], [1, 1]]);
}
