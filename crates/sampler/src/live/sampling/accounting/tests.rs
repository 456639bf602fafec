use proptest::prelude::*;

use super::*;

const US: u64 = 1000;
const PERIOD: u64 = 1000 * US;
const THREAD: Task = Task { pid: 1, tid: 2 };

fn accounting(clock: Option<u64>, missed: Unsampled) -> Accounting {
    let kind = EventKind {
        clock,
        missed: Some(missed),
        measures_time: true,
        is_adjusted: clock.is_none(),
        lacks_kernel: false,
    };
    let mut accounting = Accounting::new(vec![kind].into(), &[0, 1], false);
    accounting.switch(0, THREAD, 0, true);
    accounting
}

fn overflow(period: u64) -> Overflow {
    let (event, rate) = (EventId::new(0), Some(1.0));
    Overflow {
        event,
        id: 1,
        generation: 0,
        period,
        count: None,
        rate,
        is_inherited: false,
        is_stackless: false,
    }
}

/// In microseconds.
fn weigh(accounting: &mut Accounting, time: u64, overflow: Overflow) -> Option<u64> {
    Some(accounting.weigh(0, THREAD, time * US, overflow)?.0 / US)
}

fn gaps(accounting: &mut Accounting) -> Vec<(Unsampled, u64)> {
    accounting.gaps.drain(..).map(|gap| (gap.cause, gap.nanoseconds / US)).collect()
}

#[test]
fn ticks_that_do_not_come_are_in_the_kernel_and_the_rest_is_unsampled() {
    let accounting = &mut accounting(Some(PERIOD), Unsampled::Kernel);
    assert_eq!(
        [1000, 2000, 5000].map(|at| weigh(accounting, at, overflow(PERIOD))),
        [1050, 1000, 1000].map(Some)
    );
    assert_eq!(gaps(accounting), [(Unsampled::Kernel, 2000)]);
    // Time off the CPU is no gap.
    accounting.switch(0, THREAD, 5500 * US, false);
    accounting.switch(0, THREAD, 9000 * US, true);
    assert_eq!(weigh(accounting, 9500, overflow(PERIOD)), Some(1000));
    accounting.close(THREAD.tid, 10_800 * US);
    assert_eq!(gaps(accounting), [(Unsampled::Kernel, 1000), (Unsampled::Missed, 250)]);
}

#[test]
fn a_new_period_takes_over_what_the_old_one_had_begun() {
    let accounting = &mut accounting(Some(PERIOD), Unsampled::Missed);
    weigh(accounting, 1000, overflow(PERIOD));
    assert_eq!(weigh(accounting, 2350, overflow(700 * US)), Some(1300));
    let successor = Overflow { id: 2, generation: 1, ..overflow(PERIOD) };
    assert_eq!(weigh(accounting, 2600, successor), Some(250));
    assert_eq!(weigh(accounting, 3050, overflow(700 * US)), None);
    assert_eq!(weigh(accounting, 3100, Overflow { id: 3, ..successor }), None);
    assert_eq!((gaps(accounting), accounting.dropped[0]), (vec![], PERIOD));
}

#[test]
fn a_gap_is_lost_only_if_its_own_ring_was_full() {
    let accounting = &mut accounting(Some(PERIOD), Unsampled::Kernel);
    weigh(accounting, 1000, overflow(PERIOD));
    accounting.lost_until(1, u64::MAX);
    weigh(accounting, 3000, overflow(PERIOD));
    accounting.lost_until(0, u64::MAX);
    accounting.end_round(5000 * US);
    weigh(accounting, 6000, overflow(PERIOD));
    weigh(accounting, 8000, overflow(PERIOD));
    let expected = [(Unsampled::Kernel, 1000), (Unsampled::Lost, 2000), (Unsampled::Kernel, 1000)];
    assert_eq!(gaps(accounting), expected);
}

#[test]
fn a_gap_is_not_lost_if_stackless_samples_have_taken_the_place_of_all_that_were() {
    for (is_covered, cause) in [(true, Unsampled::Kernel), (false, Unsampled::Lost)] {
        let accounting = &mut accounting(Some(PERIOD), Unsampled::Kernel);
        weigh(accounting, 1000, overflow(PERIOD));
        accounting.lost_until(0, u64::MAX);
        let stackless = Overflow { is_stackless: true, ..overflow(PERIOD) };
        assert_eq!(weigh(accounting, 3000, stackless), Some(1000));
        accounting.end_loss(0, 6000 * US, is_covered);
        weigh(accounting, 6000, overflow(PERIOD));
        assert_eq!(gaps(accounting), [(Unsampled::Kernel, 1000), (cause, 2000)]);
    }
}

#[test]
fn the_end_of_a_thread_is_lost_only_if_its_stackless_samples_were_too() {
    for (was_full, cause) in [(false, Unsampled::Kernel), (true, Unsampled::Lost)] {
        let accounting = &mut accounting(Some(PERIOD), Unsampled::Kernel);
        accounting.lost_until(0, u64::MAX);
        weigh(accounting, 1000, Overflow { is_stackless: true, ..overflow(PERIOD) });
        if was_full {
            accounting.stackless_lost(0);
        }
        accounting.close(THREAD.tid, 3050 * US);
        assert_eq!(gaps(accounting), [(cause, 2000)]);
    }
}

#[test]
fn samples_make_up_no_running_time_while_switches_are_lost() {
    let accounting = &mut accounting(Some(PERIOD), Unsampled::Kernel);
    weigh(accounting, 1000, overflow(PERIOD));
    accounting.forget_current(0, true);
    for time in [2000, 9000] {
        accounting.note_running(0, THREAD, time * US);
        assert_eq!(weigh(accounting, time, overflow(PERIOD)), Some(1000));
    }
    accounting.end_round(50_000 * US);
    accounting.close_all(60_000 * US);
    assert_eq!(gaps(accounting), []);
}

#[test]
fn a_period_that_has_only_begun_is_not_counted() {
    for (counts, expected) in [([None; 3], [1, 1, 40]), ([1, 2, 42].map(Some), [1, 1, 40])] {
        let accounting = &mut accounting(None, Unsampled::Missed);
        let overflows = [1, 40, 900].into_iter().zip(counts).map(|(period, count)| Overflow {
            count,
            rate: None,
            ..overflow(period)
        });
        assert!(
            overflows
                .map(|overflow| accounting.weigh(0, THREAD, 0, overflow).unwrap().0)
                .eq(expected)
        );
    }
}

#[test]
fn a_switch_that_two_events_tell_of_counts_once() {
    let accounting = &mut accounting(Some(PERIOD), Unsampled::Missed);
    let switches = [(1, true), (100, false), (101, false), (200, true)];
    assert_eq!(
        switches.map(|(at, is_in)| accounting.switch(0, THREAD, at, is_in)),
        [false, true, false, true]
    );
    assert_eq!(accounting.run_time, 100);
}

proptest! {
    #[test]
    fn samples_and_gaps_add_up_to_the_running_time(
        threads in proptest::collection::vec((1..9000_u64, 60..1400_u64, any::<u64>()), 1..60)
    ) {
        let accounting = &mut accounting(Some(PERIOD), Unsampled::Kernel);
        accounting.switch(0, THREAD, 0, false);
        let mut start = 0;
        for (tid, (length, period, in_user_mode)) in (10..).zip(threads) {
            let task = Task { pid: 1, tid };
            accounting.born(task, period * US);
            accounting.switch(0, task, start, true);
            for index in (1..=length / period).filter(|index| in_user_mode >> (index % 64) & 1 == 1) {
                accounting.weigh(0, task, start + index * period * US, overflow(period * US));
            }
            start += length * US;
            accounting.close(tid, start);
        }
        let unsampled: u64 = accounting.gaps.iter().map(|gap| gap.nanoseconds).sum();
        prop_assert_eq!(accounting.sampled[0] + unsampled - accounting.surplus[0], start);
        prop_assert_eq!(accounting.run_time, start);
    }
}
