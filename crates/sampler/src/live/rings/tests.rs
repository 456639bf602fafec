//! A file stands in for each ring, and the test writes to it as the kernel would.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

use perf_event_open_sys::bindings::*;
use proptest::prelude::*;

use super::*;

const SIZE: u64 = 128 << 10;
const STACK_ROOM: usize = 8000;

struct Kernel {
    file: File,
    head: u64,
}

impl Kernel {
    /// Writes a sample whose stack is `used` bytes of its time. Returns false if there is no room.
    fn write(&mut self, time: u64, used: usize) -> bool {
        let length = 24 + STACK_ROOM + 8;
        let header = u64::from(PERF_RECORD_SAMPLE) | (length as u64) << 48;
        let mut record = [header, time, STACK_ROOM as u64].map(u64::to_le_bytes).concat();
        record.resize(24 + used, time as u8);
        record.resize(24 + STACK_ROOM, !time as u8);
        record.extend((used as u64).to_le_bytes());

        let mut tail = [0; 8];
        let field = |offset: usize| offset as u64;
        let at = field(offset_of!(perf_event_mmap_page, data_tail));
        self.file.read_exact_at(&mut tail, at).unwrap();
        if self.head + length as u64 > u64::from_le_bytes(tail) + SIZE {
            return false;
        }
        let (first, rest) = record.split_at(length.min((SIZE - self.head % SIZE) as usize));
        self.file.write_all_at(first, PAGE as u64 + self.head % SIZE).unwrap();
        self.file.write_all_at(rest, PAGE as u64).unwrap();
        self.head += length as u64;
        let at = field(offset_of!(perf_event_mmap_page, data_head));
        self.file.write_all_at(&self.head.to_le_bytes(), at).unwrap();
        true
    }
}

fn rings(cpus: u32) -> (Rings, Vec<Kernel>) {
    let mut rings = Rings::of(cpus as usize).unwrap();
    let sizes = RecordSizes { longest: 24 + STACK_ROOM + 8, before_stack: Some(24), stub: None };
    let kernels = Vec::from_iter((0..cpus).map(|cpu| {
        let file = tempfile::tempfile().unwrap();
        file.set_len(PAGE as u64 + SIZE).unwrap();
        rings.push(cpu, Ring::map(file.try_clone().unwrap(), SIZE as usize).unwrap(), sizes);
        Kernel { file, head: 0 }
    }));
    (rings, kernels)
}

/// The CPU and time of each record up to `horizon`, or `None` where a ring was full.
fn read(rings: &mut Rings, horizon: u64) -> Vec<(u32, Option<u64>)> {
    let layout = Layout { sample_type: PERF_SAMPLE_TIME.into(), ..Layout::default() };
    let mut entries = Vec::new();
    rings.look();
    rings.drain((horizon, u64::MAX), &layout, |origin, entry| {
        let Entry::Record(stamp, Raw(record), _) = entry else {
            return entries.push((origin.cpu, None));
        };
        let used = u64::from_le_bytes(*record.last_chunk().unwrap()) as usize;
        assert!(record[24..][..used].iter().all(|&byte| byte == stamp.time as u8));
        entries.push((origin.cpu, Some(stamp.time)));
    });
    entries
}

#[test]
fn a_full_ring_is_told_after_its_last_record_whoever_emptied_it() {
    for is_moved in [false, true] {
        let (mut rings, mut kernels) = rings(1);
        let written = (1..).take_while(|&time| kernels[0].write(time, 8)).last();
        if is_moved {
            assert!(rings.rings[0].reader.shared.drain_if_filling());
        }
        assert!(read(&mut rings, u64::MAX).ends_with(&[(0, written), (0, None)]));
        assert!(rings.may_hide_losses());
        assert_eq!(rings.arena.used(), 0);
        assert!(kernels[0].write(99, 8));
        assert_eq!(read(&mut rings, u64::MAX), [(0, Some(99))]);
        assert!(!rings.may_hide_losses());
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
            let is_written = kernels[0].write(time, 37 * time as usize % STACK_ROOM);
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
            if kernels[cpu as usize].write(time, used) {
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
}
