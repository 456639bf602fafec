use rprof_profile::{Record, Stacks, Unwinding};

use super::*;
use crate::{Backing, Host, Mapping, Payload, PerfRecord, Recorder};

const THREAD: Task = Task { pid: 7, tid: 8 };

const KERNEL: [&str; 9] = [
    "schedule",
    "futex_wait",
    "unix_stream_read_generic",
    "vfs_read",
    "process_backlog",
    "__irq_exit_rcu",
    "tcp_sendmsg",
    "exc_page_fault",
    "do_group_exit",
];

struct Nowhere;

impl Host for Nowhere {
    fn open(&mut self, _: Task, _: &Mapping) -> Backing {
        Backing::unknown()
    }

    fn kernel_function(&mut self, address: u64) -> Option<String> {
        Some(KERNEL[!(address + 1) as usize - 0x1000].to_owned())
    }
}

fn sample() -> RawSample<'static> {
    RawSample { chain: &[[1, 0, 0, 0, 0, 0, 0, 0]], ..RawSample::default() }
}

fn replay<const N: usize>(recorder: &mut Recorder, switches: [(u64, Switch); N]) {
    for (time, switch) in switches {
        let (event, payload) = (EventId::new(0), Payload::Switch(switch));
        recorder.observe(PerfRecord { time, task: THREAD, event, payload }, &mut Nowhere);
    }
}

/// The weight of each new sample, and whether its stack is known.
fn flushed(recorder: &mut Recorder, horizon: u64) -> Vec<(u64, bool)> {
    recorder.waits.unexplained(horizon);
    let Some(Record::Samples(samples)) = recorder.flush().records.pop() else { return vec![] };
    samples.iter().map(|it| (it.weight, it.stack.index() >= Stacks::ROOTS)).collect()
}

#[test]
fn blocked_time_is_charged_to_the_stack_that_left() {
    use Switch::*;
    let recorder = &mut Recorder::new(Unwinding::FramePointer, 1, 0);
    replay(recorder, [(9, Leaving(sample())), (10, Blocked), (40, Resumed)]);
    replay(recorder, [(49, Leaving(sample())), (50, Preempted), (57, Resumed)]);
    replay(recorder, [(59, Leaving(sample())), (60, Blocked), (70, Asleep)]);
    assert_eq!(flushed(recorder, 100), [(30, true), (40, true)]);
    assert_eq!(recorder.tallies[0].preempted, 7);
    // A thread that has exited leaves for good, and has no stack by then.
    replay(recorder, [(105, Resumed), (109, Leaving(RawSample::default())), (110, Blocked)]);
    assert_eq!(flushed(recorder, 200), [(5, true)]);
}

#[test]
fn a_stack_that_was_read_afterwards_counts_only_if_the_thread_slept_on() {
    let recorder = &mut Recorder::new(Unwinding::FramePointer, 1, 0);
    for (start, resumed, is_known) in [(0, 15, false), (100, 125, true)] {
        replay(recorder, [(start + 10, Switch::Blocked)]);
        assert_eq!(recorder.waits.unexplained(start + 12), [THREAD]);
        recorder.explain_wait(THREAD, (&sample(), Reason::default()), &mut Nowhere, |_| start + 20);
        assert_eq!(flushed(recorder, start + 12), []);
        replay(recorder, [(resumed, Switch::Resumed)]);
        assert_eq!(flushed(recorder, start + 50), [(resumed - start - 10, is_known)]);
    }
}

#[test]
fn a_pause_ends_every_wait() {
    let recorder = &mut Recorder::new(Unwinding::FramePointer, 1, 0);
    replay(recorder, [(9, Switch::Leaving(sample())), (10, Switch::Blocked)]);
    recorder.waits.set_watching(false, 30);
    recorder.waits.set_watching(true, 80);
    replay(recorder, [(25, Switch::Blocked), (90, Switch::Resumed)]);
    assert_eq!(flushed(recorder, 100), [(20, true)]);
}

/// A call chain of these functions of the kernel, and then one of the user's.
fn chain(functions: &[&str]) -> Vec<[u8; 8]> {
    let address = |name| !(0x1000 + KERNEL.iter().position(|it| it == name).unwrap() as u64);
    functions.iter().map(address).chain([1]).map(u64::to_le_bytes).collect()
}

fn wake(recorder: &mut Recorder, time: u64, wakee: Wakee, functions: &[&str]) {
    let (task, event, chain) = (Task { pid: 7, tid: 9 }, EventId::new(0), &chain(functions));
    let payload = Payload::Wakeup(wakee, RawSample { chain, ..RawSample::default() });
    recorder.observe(PerfRecord { time, task, event, payload }, &mut Nowhere);
}

/// The kind of each wait that has ended, and when it was woken.
fn ended(recorder: &mut Recorder) -> Vec<(WaitKind, Option<u64>)> {
    recorder.waits.ended.drain(..).map(|it| (it.kind, it.waker.map(|it| it.time))).collect()
}

#[test]
fn the_innermost_telling_function_of_the_kernel_gives_the_kind() {
    let recorder = &mut Recorder::new(Unwinding::FramePointer, 1, 0);
    for (functions, kind) in [
        (&["schedule", "unix_stream_read_generic", "vfs_read"][..], WaitKind::Socket),
        (&["schedule", "exc_page_fault", "vfs_read"], WaitKind::PageFault),
        (&["schedule", "vfs_read"], WaitKind::File),
        (&["schedule"], WaitKind::Unknown),
    ] {
        let chain = &chain(functions);
        let leaving = Switch::Leaving(RawSample { chain, ..RawSample::default() });
        replay(recorder, [(9, leaving), (10, Switch::Blocked), (40, Switch::Resumed)]);
        assert_eq!(ended(recorder), [(kind, None)]);
    }
}

#[test]
fn a_thread_is_no_waker_for_an_interrupt_or_its_exit() {
    let recorder = &mut Recorder::new(Unwinding::FramePointer, 1, 0);
    for (in_softirq, functions, woken) in [
        (false, &["schedule"][..], Some(30)),
        (true, &["process_backlog", "tcp_sendmsg"], Some(30)),
        (true, &["process_backlog", "__irq_exit_rcu", "tcp_sendmsg"], None),
        (true, &["tcp_sendmsg"], None),
        (false, &["schedule", "do_group_exit"], None),
    ] {
        replay(recorder, [(9, Switch::Leaving(sample())), (10, Switch::Blocked)]);
        wake(recorder, 30, Wakee::Thread { tid: THREAD.tid, in_softirq }, functions);
        replay(recorder, [(40, Switch::Resumed)]);
        assert_eq!(ended(recorder), [(WaitKind::Unknown, woken)], "{functions:?}");
    }
}

#[test]
fn a_futex_wake_counts_only_for_its_address_and_not_for_a_timeout() {
    const MS: u64 = 1_000_000;
    for (address, has_timeout, woken) in
        [(64, false, Some(MS)), (68, false, None), (64, true, None)]
    {
        let recorder = &mut Recorder::new(Unwinding::FramePointer, 1, 0);
        replay(recorder, [(10, Switch::Blocked)]);
        let reason = Reason { kind: WaitKind::Lock, futex: 64, has_timeout, sp: 0 };
        recorder.explain_wait(THREAD, (&sample(), reason), &mut Nowhere, |_| 20);
        wake(recorder, MS, Wakee::Futex { address, count: 1 }, &[]);
        replay(recorder, [(9 * MS, Switch::Resumed)]);
        assert_eq!(ended(recorder), [(WaitKind::Lock, woken)]);
    }
}
