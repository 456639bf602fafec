use proptest::prelude::*;

use super::*;

const US: u64 = 1000;
const PERIOD: u64 = 1000 * US;
const THREAD: Task = Task { pid: 1, tid: 2 };

fn ledger(clock: Option<u64>, missed: Unsampled) -> Ledger {
    let kind = Kind {
        clock,
        missed: Some(missed),
        measures_time: true,
        is_adjusted: clock.is_none(),
        lacks_kernel: false,
    };
    let mut ledger = Ledger::new(vec![kind].into(), &[0, 1], false);
    ledger.switch(0, THREAD, 0, true);
    ledger
}

fn tick(period: u64) -> Tick {
    let (event, rate) = (EventId::new(0), Some(1.0));
    Tick { event, id: 1, generation: 0, period, count: None, rate, is_inherited: false }
}

/// In microseconds.
fn weigh(ledger: &mut Ledger, time: u64, tick: Tick) -> Option<u64> {
    Some(ledger.weigh(0, THREAD, time * US, tick)?.0 / US)
}

fn gaps(ledger: &mut Ledger) -> Vec<(Unsampled, u64)> {
    ledger.gaps.drain(..).map(|gap| (gap.cause, gap.nanoseconds / US)).collect()
}

#[test]
fn ticks_that_do_not_come_are_in_the_kernel_and_the_rest_is_unsampled() {
    let ledger = &mut ledger(Some(PERIOD), Unsampled::Kernel);
    assert_eq!(
        [1000, 2000, 5000].map(|at| weigh(ledger, at, tick(PERIOD))),
        [1050, 1000, 1000].map(Some)
    );
    assert_eq!(gaps(ledger), [(Unsampled::Kernel, 2000)]);
    // Time off the CPU is no gap.
    ledger.switch(0, THREAD, 5500 * US, false);
    ledger.switch(0, THREAD, 9000 * US, true);
    assert_eq!(weigh(ledger, 9500, tick(PERIOD)), Some(1000));
    ledger.close(THREAD.tid, 10_800 * US);
    assert_eq!(gaps(ledger), [(Unsampled::Kernel, 1000), (Unsampled::Missed, 250)]);
}

#[test]
fn a_new_period_takes_over_what_the_old_one_had_begun() {
    let ledger = &mut ledger(Some(PERIOD), Unsampled::Missed);
    weigh(ledger, 1000, tick(PERIOD));
    assert_eq!(weigh(ledger, 2350, tick(700 * US)), Some(1300));
    let successor = Tick { id: 2, generation: 1, ..tick(PERIOD) };
    assert_eq!(weigh(ledger, 2600, successor), Some(250));
    assert_eq!(weigh(ledger, 3050, tick(700 * US)), None);
    assert_eq!(weigh(ledger, 3100, Tick { id: 3, ..successor }), None);
    assert_eq!((gaps(ledger), ledger.dropped[0]), (vec![], PERIOD));
}

#[test]
fn a_gap_is_lost_only_if_its_own_ring_was_full() {
    let ledger = &mut ledger(Some(PERIOD), Unsampled::Kernel);
    weigh(ledger, 1000, tick(PERIOD));
    ledger.lost_until(1, u64::MAX);
    weigh(ledger, 3000, tick(PERIOD));
    ledger.lost_until(0, u64::MAX);
    ledger.end_round(5000 * US);
    weigh(ledger, 6000, tick(PERIOD));
    weigh(ledger, 8000, tick(PERIOD));
    let expected = [(Unsampled::Kernel, 1000), (Unsampled::Lost, 2000), (Unsampled::Kernel, 1000)];
    assert_eq!(gaps(ledger), expected);
}

#[test]
fn a_period_that_has_only_begun_is_not_counted() {
    for (counts, expected) in [([None; 3], [1, 1, 40]), ([1, 2, 42].map(Some), [1, 1, 40])] {
        let ledger = &mut ledger(None, Unsampled::Missed);
        let ticks = [1, 40, 900].into_iter().zip(counts).map(|(period, count)| Tick {
            count,
            rate: None,
            ..tick(period)
        });
        assert!(ticks.map(|tick| ledger.weigh(0, THREAD, 0, tick).unwrap().0).eq(expected));
    }
}

#[test]
fn a_switch_that_two_events_tell_of_counts_once() {
    let ledger = &mut ledger(Some(PERIOD), Unsampled::Missed);
    let switches = [(1, true), (100, false), (101, false), (200, true)];
    assert_eq!(
        switches.map(|(at, is_in)| ledger.switch(0, THREAD, at, is_in)),
        [false, true, false, true]
    );
    assert_eq!(ledger.run_time, 100);
}

proptest! {
    #[test]
    fn samples_and_gaps_add_up_to_the_running_time(
        threads in proptest::collection::vec((1..9000_u64, 60..1400_u64, any::<u64>()), 1..60)
    ) {
        let ledger = &mut ledger(Some(PERIOD), Unsampled::Kernel);
        ledger.switch(0, THREAD, 0, false);
        let mut start = 0;
        for (tid, (length, period, in_user_mode)) in (10..).zip(threads) {
            let task = Task { pid: 1, tid };
            ledger.born(task, period * US);
            ledger.switch(0, task, start, true);
            for index in (1..=length / period).filter(|index| in_user_mode >> (index % 64) & 1 == 1) {
                ledger.weigh(0, task, start + index * period * US, tick(period * US));
            }
            start += length * US;
            ledger.close(tid, start);
        }
        let unsampled: u64 = ledger.gaps.iter().map(|gap| gap.nanoseconds).sum();
        prop_assert_eq!(ledger.sampled[0] + unsampled - ledger.surplus[0], start);
        prop_assert_eq!(ledger.run_time, start);
    }
}
