//! Latency, waits, blame and timed calls, on scripted times.

use std::collections::BTreeMap;

use proptest::prelude::*;

use crate::analysis::*;
use crate::testing::{self, PERIOD as MS};
use crate::*;

/// Self cost by function, in milliseconds.
fn costs(profile: &Profile, filter: &Filter) -> BTreeMap<String, u64> {
    let code = Code::new(profile, Inlining::Shown);
    let rows = FlatProfile::new(&Selection::new(&code, filter), &[SortKey::Symbol]).rows;
    let cost = |row: FlatRow| {
        (code.name(row.key.symbol.unwrap()).to_owned(), (row.own[0].weight + MS / 2) / MS)
    };
    rows.into_iter().map(cost).filter(|&(_, cost)| cost > 0).collect()
}

#[track_caller]
fn assert_weighed(mut profile: Profile, weighting: Weighting, expected: &[(&str, u64)]) {
    weighting.apply(&mut profile).unwrap();
    let expected =
        BTreeMap::from_iter(expected.iter().map(|&(name, cost)| (name.to_owned(), cost)));
    assert_eq!(costs(&profile, &Filter::default()), expected);
}

#[test]
fn each_number_of_running_threads_shares_its_own_time() {
    // The weights could be cycles, at a higher clock rate while one thread runs alone.
    let mut profile = testing::profile("parse 90 \n link 30 \n compile 160");
    let mut threads = [1, 1, 4].into_iter();
    profile.samples.update(|it| it.parallelism = threads.next().unwrap_or(0));
    profile.status.time_by_parallelism = vec![80 * MS, 3 * MS, 0, 40 * MS];
    profile.activity = vec![Activity {
        start: 0,
        duration: 140 * MS,
        blocked: 12 * MS,
        runnable: 5 * MS,
        running: 246 * MS,
    }];
    let idle = [("[all threads blocked]", 12), ("[waiting for a CPU]", 5), ("[unsampled]", 3)];
    assert_weighed(
        profile,
        Weighting::Latency,
        &[&[("parse", 60), ("link", 20), ("compile", 40)][..], &idle].concat(),
    );
}

#[test]
fn a_phase_whose_samples_outweigh_its_running_time_takes_none_from_another() {
    let mut profile = testing::profile("serial 100 \n switching 150");
    profile.events[0].unit = Unit::Nanoseconds;
    let mut ends = [100 * MS, 200 * MS].into_iter();
    profile.samples.update(|it| (it.time, it.parallelism) = (ends.next().unwrap(), 1));
    profile.status.time_by_parallelism = vec![200 * MS];
    let stretch =
        |start| Activity { start, duration: 100 * MS, running: 100 * MS, ..Activity::default() };
    profile.activity = vec![stretch(0), stretch(100 * MS)];
    assert_weighed(profile, Weighting::Latency, &[("serial", 100), ("switching", 100)]);
}

#[test]
fn without_switches_the_times_of_samples_tell_latency() {
    let mut profile = testing::profile("serial 1 \n parallel 1");
    let [serial, parallel] = [0, 1].map(|at| profile.samples.get(at).unwrap());
    let at = |sample: Sample| move |ms| Sample { time: ms * MS, ..sample };
    profile.samples =
        (0..160).map(at(serial)).chain((0..4).flat_map(|_| 320..400).map(at(parallel))).collect();
    profile.status.duration = 400 * MS;
    assert_weighed(
        profile,
        Weighting::Latency,
        &[("serial", 160), ("parallel", 80), ("[no thread sampled]", 160)],
    );
}

#[test]
fn a_part_has_only_its_own_time() {
    let mut profile = testing::profile("first 1 \n second 1");
    let samples = Vec::from(std::mem::take(&mut profile.samples));
    for (sample, start) in samples.into_iter().zip([0, 320]) {
        profile.samples.extend((start..start + 160).map(|ms| Sample { time: ms * MS, ..sample }));
        let (time, action) = ((start + 200) * MS, Action::Dump { trigger: String::new() });
        let boundary = PartBoundary { time, scope: Scope::Process(profile.threads[0].pid), action };
        profile.apply(Record::PartBoundary(boundary)).unwrap();
    }
    profile.status.duration = 600 * MS;
    for (part, name, without_samples) in [(1, "first", 40), (2, "second", 160)] {
        let mut profile = profile.clone();
        profile.keep_parts(|it| it == part);
        let expected = [(name, 160), ("[no thread sampled]", without_samples)];
        assert_weighed(profile, Weighting::Latency, &expected);
    }
}

#[test]
fn the_peak_of_a_later_file_is_its_own() {
    let mut profile = testing::profile("main 1");
    profile.status.time_by_parallelism = vec![5, 7, 0, 0];
    assert_eq!(Elapsed::of(&profile).unwrap().peak, 2);
}

/// The threads of [`with_waits`], each with one function.
const THREADS: [&str; 4] = ["culprit", "first", "second", "worker"];

/// A thread, when it waited, on which futex, and who woke it when.
type Script = (usize, [u64; 2], u64, Option<(usize, u64)>);

/// Times are milliseconds. A wait without a futex is a sleep.
fn with_waits(waits: &[Script]) -> Profile {
    let threads =
        (1..).zip(THREADS).map(|(tid, name)| format!("thread 1 {tid} {name} \n {name} 1"));
    let text = format!("event running \n event waiting \n {}", Vec::from_iter(threads).join("\n"));
    let mut profile = testing::profile(&text);
    (profile.run.off_cpu, profile.run.wakeups) = (true, Some(WakeupSource::Tracepoint));
    profile.events.iter_mut().for_each(|event| event.unit = Unit::Nanoseconds);
    let own = Vec::from(std::mem::take(&mut profile.samples));
    for &(thread, [start, end], futex, waker) in waits {
        let waker = waker.map(|(by, ms): (usize, u64)| Waker {
            time: ms * MS,
            thread: own[by].thread,
            stack: own[by].stack,
        });
        let kind = if futex == 0 { WaitKind::Sleep } else { WaitKind::Lock };
        profile.waits.push(Wait {
            start: start * MS,
            end: end * MS,
            thread: own[thread].thread,
            kind,
            futex,
            waker,
        });
        // A flush divides each wait.
        let middle = start.midpoint(end);
        let piece = |[from, to]: [u64; 2]| Sample {
            time: to * MS,
            weight: (to - from) * MS,
            ..own[thread]
        };
        profile.samples.extend(
            [[start, middle], [middle, end]].map(piece).into_iter().filter(|it| it.weight > 0),
        );
    }
    profile.join_wall_clock();
    profile
}

#[test]
fn a_lock_that_passes_from_victim_to_victim_is_blamed_on_its_first_holder() {
    // With one futex for the lock, and with one for each waiter.
    for other in [8, 16] {
        let waits = [
            (1, [0, 52], 8, Some((0, 50))),
            (2, [10, 56], other, Some((1, 55))),
            (3, [0, 30], 0, None),
        ];
        let expected = [
            ("culprit", 50 + 40),
            ("first", 3),
            ("[waiting for a CPU]", 2 + 2 + 1),
            ("[timer]", 30),
        ];
        assert_weighed(with_waits(&waits), Weighting::Blame, &expected);

        let mut profile = with_waits(&waits);
        let count = |profile: &Profile| profile.samples.iter().map(|it| it.count).sum::<u32>();
        let before = count(&profile);
        Weighting::Blame.apply(&mut profile).unwrap();
        assert!(count(&profile) <= before);
    }
}

#[test]
fn a_holder_that_is_blocked_on_another_lock_passes_on_just_that_time() {
    // `first` holds what two others wait for, and waits for the culprit from 20 to 90.
    let waits = [
        (1, [20, 90], 8, Some((0, 90))),
        (2, [0, 100], 4, Some((1, 100))),
        (3, [0, 104], 4, Some((2, 104))),
    ];
    let expected = [("culprit", 3 * 70), ("first", 2 * 30), ("second", 4)];
    assert_weighed(with_waits(&waits), Weighting::Blame, &expected);
}

#[test]
fn a_project_keeps_the_rows_that_are_no_code() {
    let mut profile = with_waits(&[(1, [0, 10], 0, None)]);
    Weighting::Blame.apply(&mut profile).unwrap();
    let code = Code::of_project(&profile, Inlining::Shown, Some(&Project::Guessed));
    let rows =
        FlatProfile::new(&Selection::new(&code, &Filter::default()), &[SortKey::Symbol]).rows;
    assert_eq!(code.name(rows[0].key.symbol.unwrap()), "[timer]");
}

#[test]
fn waits_without_their_records_are_told_apart_by_their_times() {
    let mut profile = with_waits(&[(1, [0, 40], 0, None), (1, [50, 60], 0, None)]);
    profile.waits.clear();
    let table = table_of(&Code::new(&profile, Inlining::Shown));
    assert_eq!((table.rows[0].count, table.rows[0].longest), (2, 40 * MS));
}

#[test]
fn a_thread_that_takes_a_lock_out_of_turn_is_blamed_only_from_then_on() {
    let waits = [(1, [0, 53], 8, Some((0, 50))), (2, [0, 52], 8, Some((3, 51)))];
    assert_weighed(
        with_waits(&waits),
        Weighting::Blame,
        &[("culprit", 100), ("worker", 1), ("[waiting for a CPU]", 4)],
    );
}

#[test]
fn an_idle_process_that_passes_a_signal_on_is_not_blamed_for_a_lock() {
    let waits =
        [(1, [0, 50], 8, Some((0, 50))), (0, [39, 40], 16, Some((3, 40))), (3, [0, 60], 0, None)];
    let mut profile = with_waits(&waits);
    (profile.threads[3].pid, profile.waits[2].kind) = (2, WaitKind::Poll);
    assert_weighed(profile, Weighting::Blame, &[("culprit", 50), ("worker", 1)]);
}

#[test]
fn a_thread_that_cuts_a_sleep_short_is_not_blamed_for_it() {
    let waits = [(1, [0, 50], 8, Some((0, 50))), (0, [10, 40], 0, Some((3, 40)))];
    assert_weighed(with_waits(&waits), Weighting::Blame, &[("culprit", 50), ("[timer]", 30)]);
}

#[test]
fn a_wait_for_a_lock_that_times_out_and_begins_again_is_blamed_on_the_holder() {
    let waits = [
        (1, [0, 20], 8, None),
        (1, [50, 70], 8, None),
        (1, [71, 91], 8, None),
        (1, [91, 100], 8, Some((0, 98))),
    ];
    let mut profile = with_waits(&waits);
    let expected = [("culprit", 47), ("[waiting for a CPU]", 2), ("[waker unknown]", 20)];
    assert_weighed(profile.clone(), Weighting::Blame, &expected);
    profile.run.wakeups = Some(WakeupSource::Breakpoints);
    let expected = [("culprit", 7), ("[waiting for a CPU]", 2), ("[waker unknown]", 60)];
    assert_weighed(profile, Weighting::Blame, &expected);
}

/// Every sample of the event `waiting` is one wait of this kind.
fn with_waits_of(kind: WaitKind, text: &str) -> Profile {
    let mut profile = testing::profile(text);
    profile.samples.update(|it| it.time += it.weight);
    for Sample { time, weight, thread, .. } in profile.samples.iter().filter(|it| it.is_wait) {
        profile.waits.push(Wait {
            start: time - weight,
            end: time,
            thread,
            kind,
            futex: 0,
            waker: None,
        });
    }
    profile
}

fn table_of<'c>(code: &'c Code<'c>) -> WaitTable {
    WaitTable::new(&Selection::new(code, &Filter::default()), true)
}

#[test]
fn a_culprit_has_its_named_callers_and_its_process_if_that_is_another() {
    for (pid, outsider) in [(1, None), (2, Some(0.into()))] {
        let mut profile = with_waits_of(
            WaitKind::Lock,
            &format!(
                "event running \n thread {pid} 2 holder \n main;commit;?;release;kill@libc.so.6 1 \n \
                 event waiting \n thread 1 1 waiter \n main;update 100"
            ),
        );
        let Sample { thread, stack, .. } = profile.samples.get(0).unwrap();
        profile.waits[0].waker = Some(Waker { time: profile.waits[0].end, thread, stack });
        let code = Code::new(&profile, Inlining::Shown);
        let culprit = table_of(&code).rows.remove(0).culprits.remove(0);
        let chain = [culprit.place.function].into_iter().chain(culprit.callers);
        assert_eq!(Vec::from_iter(chain.map(|it| code.name(it))), ["release", "commit", "main"]);
        assert_eq!((culprit.total, culprit.outsider), (100 * MS, outsider));
    }
}

#[test]
fn a_library_waits_where_it_asks_for_its_lock() {
    let stack = "start_thread@libc.so.6;malloc@libc.so.6;__lll_lock_wait@libc.so.6;futex@libc.so.6";
    let profile = with_waits_of(WaitKind::Lock, &format!("event waiting \n {stack} 100"));
    let code = Code::new(&profile, Inlining::Shown);
    let row = table_of(&code).rows.remove(0);
    let names = [row.place.unwrap().function, row.callee.unwrap()].map(|it| code.name(it));
    assert_eq!(names, ["malloc", "__lll_lock_wait"]);
}

#[test]
fn a_thread_that_only_polls_waits_for_work_if_another_has_some() {
    let idle = |text: &str| {
        let profile = with_waits_of(WaitKind::Poll, text);
        table_of(&Code::new(&profile, Inlining::Shown)).idle / MS
    };
    let poller = "event waiting \n thread 1 3 poller \n main;poll@libc.so.6 500";
    let worker = "event running \n thread 1 2 worker \n main;work 100";
    assert_eq!(idle(poller), 0);
    assert_eq!(idle(&format!("{worker} \n {poller}")), 500);
    // The stack of this further wait is unknown.
    assert_eq!(idle(&format!("{worker} \n {poller} \n ~ 20")), 500);
    assert_eq!(idle(&format!("{worker} \n {poller} \n main:2;poll@libc.so.6 400")), 900);
    assert_eq!(idle(&format!("{worker} \n {poller} \n main;read@libc.so.6 20")), 0);
}

#[test]
fn the_poll_that_a_command_ends_with_is_no_wait_for_work() {
    let text = "event running \n thread 1 2 heartbeat \n beat 10 \n \
                event waiting \n thread 1 1 client \n main;poll@libc.so.6 500";
    let idle = |partial| {
        let mut profile = with_waits_of(WaitKind::Poll, text);
        (profile.run.pids, profile.status.finished, profile.status.partial) =
            (vec![1], true, partial);
        table_of(&Code::new(&profile, Inlining::Shown)).idle / MS
    };
    assert_eq!([false, true].map(idle), [0, 500]);
}

#[test]
fn time_without_a_cpu_does_not_hide_the_callee_that_makes_calls_slow() {
    let part = |function: Option<usize>, slow, callees| Contrast {
        function: function.map(SymbolId::new),
        slow,
        usual: 0.0,
        callees,
    };
    let callees = [(None, 959.0), (Some(1), 40.0), (Some(2), 1.0)];
    let call = part(Some(0), 1000.0, callees.map(|(it, slow)| part(it, slow, Vec::new())).into());
    assert_eq!(Vec::from_iter(call.notable().iter().map(|it| it.1.slow)), [1000.0, 959.0, 40.0]);
}

#[test]
fn a_row_of_waits_counts_each_once_and_only_within_the_filter() {
    let profile = with_waits(&[
        (1, [0, 40], 8, Some((0, 40))),
        (1, [50, 60], 8, Some((0, 58))),
        (1, [70, 75], 0, None),
    ]);
    let code = Code::new(&profile, Inlining::Shown);
    let rows = |filter: &Filter| {
        let rows = WaitTable::new(&Selection::new(&code, filter), true).rows.into_iter();
        Vec::from_iter(rows.map(|it| {
            (
                it.kind,
                it.total / MS,
                it.count,
                it.longest / MS,
                it.culprits.first().map(|it| it.total / MS),
            )
        }))
    };
    assert_eq!(
        rows(&Filter::default()),
        [(WaitKind::Lock, 50, 2, 40, Some(48)), (WaitKind::Sleep, 5, 1, 5, None)]
    );
    let times = std::iter::once(35 * MS..56 * MS).collect();
    assert_eq!(
        rows(&Filter { times, ..Filter::default() }),
        [(WaitKind::Lock, 11, 2, 6, Some(11))]
    );
}

#[test]
fn the_functions_of_a_stack_tell_what_a_wait_is_for() {
    for (stack, recorded, expected) in [
        ("main;pthread_cond_wait@libc.so.6", WaitKind::Lock, Some(WaitKind::Condition)),
        (
            "main;pthread_cond_wait@libc.so.6;__lll_lock_wait@libc.so.6",
            WaitKind::Lock,
            Some(WaitKind::Lock),
        ),
        ("main;pthread_join@libc.so.6", WaitKind::Lock, Some(WaitKind::Child)),
        ("main;LockAcquire;WaitLatch;epoll_wait@libc.so.6", WaitKind::Poll, Some(WaitKind::Lock)),
        ("main;read_block;poll@libc.so.6", WaitKind::Poll, Some(WaitKind::Poll)),
        ("start_thread@libc.so.6;pthread_cond_wait@libc.so.6", WaitKind::Lock, None),
    ] {
        let text = format!("event running \n main 100 \n event waiting \n {stack} 100");
        let profile = with_waits_of(recorded, &text);
        let table = table_of(&Code::new(&profile, Inlining::Shown));
        assert_eq!(
            (table.rows.first().map(|row| row.kind), table.idle > 0),
            (expected, expected.is_none()),
            "{stack}"
        );
    }
}

#[test]
fn slow_calls_keep_their_own_samples_and_show_where_they_differ() {
    let mut profile =
        testing::profile("main;serve;parse 1 \n main;serve;lookup 1 \n calls main;serve 101");
    let ([parse, lookup], CallCount { stack, thread, .. }) =
        ([0, 1].map(|at| profile.samples.get(at).unwrap()), profile.calls[0]);
    profile.samples = Default::default();
    for (start, length) in (0..100).map(|call| (100 * call, if call == 40 { 30 } else { 2 })) {
        profile.timed_calls.push(TimedCall {
            start: start * MS,
            duration: length * MS,
            stack,
            thread,
        });
        let sample = |ms| Sample {
            time: (start + ms) * MS,
            ..if ms == 0 || ms == length { parse } else { lookup }
        };
        profile.samples.extend((0..=length).map(sample));
    }
    let filter = Filter { slower_than: Some(10 * MS), ..Filter::default() };
    assert_eq!(
        costs(&profile, &filter),
        [("lookup".to_owned(), 29), ("parse".to_owned(), 1)].into()
    );

    let code = Code::new(&profile, Inlining::Shown);
    let selection = Selection::new(&code, &filter);
    let [times] = &CallTimes::all(&selection)[..] else { panic!("one function is timed") };
    assert_eq!(
        ([50, 99, 100].map(|it| times.percentile(it) / MS), times.unfinished),
        ([2, 2, 30], Some(1))
    );
    assert_eq!(
        Vec::from_iter(times.histogram().iter().map(|(it, calls)| (it.start / MS, *calls))),
        [(2, 99), (5, 0), (10, 0), (20, 1)]
    );
    let contrast = times.contrast(&selection, 10 * MS).unwrap();
    let extra =
        |it: &Contrast| (it.function.map(|it| code.name(it)), (it.extra() / MS as f64).round());
    assert_eq!(
        [extra(&contrast), extra(&contrast.callees[0])],
        [(Some("serve"), 28.0), (Some("lookup"), 28.0)]
    );
}

proptest! {
    #[test]
    fn blame_keeps_the_total_of_any_waits(
        waits in proptest::collection::vec((0..4usize, 1..50u64, 0..3u64, proptest::option::of((0..4usize, 0..900u64))), 0..60)
    ) {
        let mut ends = [0; 4];
        let mut script = |(thread, length, futex, waker): (usize, u64, u64, _)| {
            ends[thread] += length + 1;
            (thread, [ends[thread] - length, ends[thread]], futex, waker)
        };
        let mut profile = with_waits(&Vec::from_iter(waits.iter().map(|&it| script(it))));
        Weighting::Blame.apply(&mut profile).unwrap();
        let total: u64 = profile.samples.iter().map(|sample| sample.weight).sum();
        prop_assert_eq!(total, waits.iter().map(|wait| wait.1 * MS).sum::<u64>());
    }
}
