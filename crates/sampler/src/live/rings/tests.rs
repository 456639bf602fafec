use std::sync::atomic::{AtomicBool, Ordering};

use perf_event_open_sys::bindings::*;
use proptest::prelude::*;

use super::mapping::SIDE_BAND_RECORDS;
use super::reader::RecordSizes;
use super::simulated::Kernel;
use super::*;

const STACK_ROOM: usize = 8000;
const LENGTH: usize = 24 + STACK_ROOM + 8;

impl Kernel {
    /// Writes a sample whose stack is `used` bytes of its time. Returns false if there is no room.
    fn sample(&mut self, time: u64, used: usize) -> bool {
        let header = u64::from(PERF_RECORD_SAMPLE) | (LENGTH as u64) << 48;
        let mut record = [header, time, STACK_ROOM as u64].map(u64::to_le_bytes).concat();
        record.resize(24 + used, time as u8);
        record.resize(24 + STACK_ROOM, !time as u8);
        self.write(&record, used as u64)
    }
}

fn rings(cpus: u32) -> (Rings, Vec<Kernel>) {
    let sizes = RecordSizes { longest: LENGTH, before_stack: Some(24), stub: None };
    Rings::simulated(cpus, 128 << 10, sizes)
}

/// The time of a sample, if its stack is intact.
fn time_of(Raw(record): Raw) -> u64 {
    let [time, used] = [&record[8..], &record[LENGTH - 8..]]
        .map(|word| u64::from_le_bytes(*word.first_chunk().unwrap()));
    assert!(record[24..][..used as usize].iter().all(|&byte| byte == time as u8));
    time
}

/// The CPU and time of each record up to `horizon`, or `None` where a ring was full.
fn read(rings: &mut Rings, horizon: u64) -> Vec<(u32, Option<u64>)> {
    let layout = Layout { sample_type: PERF_SAMPLE_TIME.into(), ..Layout::default() };
    let mut entries = Vec::new();
    rings.look();
    rings.drain((horizon, u64::MAX), &layout, |origin, entry| {
        let Entry::Record(_, record, _) = entry else {
            return entries.push((origin.cpu, None));
        };
        entries.push((origin.cpu, Some(time_of(record))));
    });
    entries
}

#[test]
fn a_full_ring_is_told_after_its_last_record_whoever_emptied_it() {
    for is_moved in [false, true] {
        let (mut rings, mut kernels) = rings(1);
        let written = (1..).take_while(|&time| kernels[0].sample(time, 8)).last();
        if is_moved {
            assert!(rings.rings[0].reader.shared.drain_if_filling());
        }
        assert!(read(&mut rings, u64::MAX).ends_with(&[(0, written), (0, None)]));
        assert!(rings.may_hide_losses());
        assert_eq!(rings.arena.used(), 0);
        assert!(kernels[0].sample(99, 8));
        assert_eq!(read(&mut rings, u64::MAX), [(0, Some(99))]);
        assert!(!rings.may_hide_losses());
    }
}

#[test]
fn as_many_stackless_samples_are_read_as_were_lost() {
    let header = |kind: u32, words: u64| u64::from(kind) | (8 * words) << 48;
    let layout =
        Layout { sample_type: PERF_SAMPLE_TIME.into(), stamps_all: true, ..Layout::default() };
    let count_stackless = |rings: &mut Rings| {
        let mut count = 0;
        rings.look();
        rings.drain((u64::MAX, u64::MAX), &layout, |origin, _| {
            count += u64::from(origin.is_stackless())
        });
        count
    };
    // The sibling overflows after its leader, or before.
    for (offset, ticks) in [1, -1].into_iter().flat_map(|it| [(it, 16), (it, 20)]) {
        let (mut rings, mut kernels) = rings(1);
        rings.add_simulated(16 << 10, SIDE_BAND_RECORDS);
        let stackless = &mut rings.add_simulated(16 << 10, SIDE_BAND_RECORDS)[0];
        rings.assign_contents();
        let mut overflow = |kernel: &mut Kernel, time: u64| {
            stackless.write(
                &header(PERF_RECORD_SAMPLE, 2).to_le_bytes(),
                time.wrapping_add_signed(offset),
            );
            kernel.sample(time, 8)
        };
        let lost = (1..=ticks).filter(|tick| !overflow(&mut kernels[0], 10 * tick)).count() as u64;
        assert_eq!(lost, ticks - 16);
        let early = count_stackless(&mut rings);
        if lost > 0 {
            kernels[0].write(
                [header(PERF_RECORD_LOST, 4), 0, lost].map(u64::to_le_bytes).as_flattened(),
                300,
            );
        }
        assert!(overflow(&mut kernels[0], 300) && overflow(&mut kernels[0], 310));
        assert_eq!(early + count_stackless(&mut rings), lost, "{offset}");
    }
}

#[test]
fn threads_that_drain_at_once_lose_and_double_nothing() {
    let (mut rings, mut kernels) = rings(1);
    let (shared, is_over) = (rings.rings[0].reader.shared.clone(), AtomicBool::new(false));
    let mut times = Vec::new();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    shared.drain_if_filling();
                }
            });
        }
        let mut time = 1;
        while time <= 5000 {
            let is_written = kernels[0].sample(time, 37 * time as usize % STACK_ROOM);
            time += u64::from(is_written);
            if !is_written || time % 50 == 0 {
                times.extend(read(&mut rings, u64::MAX).into_iter().filter_map(|it| it.1));
            }
        }
        is_over.store(true, Ordering::Relaxed);
    });
    times.extend(read(&mut rings, u64::MAX).into_iter().filter_map(|it| it.1));
    assert!(times.into_iter().eq(1..=5000));
}

proptest! {
    #[test]
    fn records_come_once_and_in_order_across_rings_and_their_ends(
        steps in proptest::collection::vec((0..3_u32, 0..=STACK_ROOM, 0..12_u64), 0..300)
    ) {
        let (mut rings, mut kernels) = rings(3);
        let (mut written, mut entries) = (Vec::new(), Vec::new());
        for (time, (cpu, used, action)) in (1..).zip(steps) {
            if kernels[cpu as usize].sample(time, used) {
                written.push((cpu, Some(time)));
            }
            match action {
                0 => entries.extend(read(&mut rings, time.saturating_sub(used as u64 % 24))),
                1..4 => drop(rings.rings[cpu as usize].reader.shared.drain_if_filling()),
                _ => {}
            }
        }
        entries.extend(read(&mut rings, u64::MAX));
        entries.retain(|(_, time)| time.is_some());
        prop_assert_eq!(entries, written);
    }

    #[test]
    fn a_preview_shows_each_record_once_wherever_it_is_and_takes_none(
        steps in proptest::collection::vec((0..=STACK_ROOM, 0..10_u64), 0..200)
    ) {
        let (mut rings, mut kernels) = rings(1);
        let (mut written, mut seen, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for (time, (used, action)) in (1..).zip(steps.into_iter().chain([(0, 0)])) {
            written.extend(kernels[0].sample(time, used).then_some(time));
            if action < 2 {
                rings.look();
                rings.rings[0].reader.preview(used % 2 == 1, &mut Vec::new(), |it| seen.push(time_of(it)));
                entries.extend(read(&mut rings, time.saturating_sub(action * 5)));
            } else if action < 5 {
                rings.rings[0].reader.shared.drain_if_filling();
            }
        }
        prop_assert_eq!(&seen, &written);
        prop_assert!(entries.into_iter().filter_map(|it| it.1).eq(written));
    }
}
