//! Pairs what the BPF program copied with the samples that it ran for.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use rprof_unwind::Piece;
use rustc_hash::FxHashMap;

use super::SampleProgram;
use super::bounds::{CopyBounds, DEEPEST};
use super::program::{DEFAULT_KEY, Program, header};
use crate::Walk;
use crate::sys::bpf::{BpfMap, BpfRingBuf, RecordRef};

/// Threads beyond this many get no copies.
const MOST_THREADS: u32 = 4096;

/// The kernel stamps a sample just before the program runs, or just after, by its version.
const SAME_INTERRUPT: u64 = 20_000;

/// A copy whose sample has not come before those that were taken this much later has none.
const LATEST_SAMPLE: u64 = 2_000_000;

/// The registers and the kernel's frames take at most this much of a sample's room for the stack.
const OTHER_FIELDS: u32 = 2048;

/// What one run of the program wrote.
#[derive(Default)]
struct StackCopy {
    began: u64,
    /// 0 until its last record has come.
    ended: u64,
    sp: u64,
    key: u32,
    /// The address of each, and its record, which is still in the ring buffer.
    pages: Vec<(u64, RecordRef)>,
}

impl StackCopy {
    fn latest(&self) -> u64 {
        self.ended.max(self.began)
    }
}

/// The first page of each copy that has any.
#[derive(Default)]
struct Unreleased(BTreeSet<RecordRef>);

impl Unreleased {
    fn remove(&mut self, copy: &StackCopy) -> bool {
        copy.pages.first().is_some_and(|(_, reference)| self.0.remove(reference))
    }

    fn oldest(&self) -> Option<RecordRef> {
        self.0.first().copied()
    }
}

#[derive(Default)]
struct Thread {
    /// Its id outside of all pid namespaces.
    key: Option<u32>,
    bounds: CopyBounds,
    /// What the program was last given.
    words: Option<[u64; CopyBounds::WORDS]>,
}

pub struct BpfCopier {
    /// With the size of the kernel's copy that it expects.
    program: (OwnedFd, u32),
    bounds_map: BpfMap<[u64; CopyBounds::WORDS]>,
    ringbuf: BpfRingBuf,
    drops: BpfMap<u64>,
    /// Edge-triggered, since the ring buffer itself is readable for as long as a copy awaits its sample.
    waker: Epoll,
    /// By CPU, the oldest first.
    copies: FxHashMap<u32, VecDeque<StackCopy>>,
    unreleased: Unreleased,
    /// The time of the latest sample.
    latest: u64,
    threads: FxHashMap<u32, Thread>,
}

impl BpfCopier {
    pub fn new(stack_copy: u32, cpus: usize) -> io::Result<BpfCopier> {
        let bounds_map = BpfMap::hash(MOST_THREADS)?;
        bounds_map.insert(DEFAULT_KEY, CopyBounds::default().words(None))?;
        let size = (cpus << 21).next_power_of_two().clamp(DEEPEST as usize, 128 << 20);
        let ringbuf = BpfRingBuf::new(size)?;
        let waker = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        waker.add(&ringbuf, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        let drops = BpfMap::counter()?;
        let program = (load(stack_copy, &bounds_map, &ringbuf, &drops)?, stack_copy);
        let (copies, unreleased, latest, threads) = Default::default();
        Ok(BpfCopier {
            program,
            bounds_map,
            ringbuf,
            drops,
            waker,
            copies,
            unreleased,
            latest,
            threads,
        })
    }

    pub fn program(&self) -> SampleProgram<'_> {
        SampleProgram { fd: self.program.0.as_fd(), kernel_copy: self.program.1 }
    }

    /// Replaces the program with one for another size of the kernel's copy. Both may run for a while.
    pub fn reload(&mut self, stack_copy: u32) -> nix::Result<()> {
        let program = load(stack_copy, &self.bounds_map, &self.ringbuf, &self.drops)?;
        self.program = (program, stack_copy);
        Ok(())
    }

    /// How many records the program could not write.
    pub fn drops(&self) -> u64 {
        self.drops.count().unwrap_or(0)
    }

    pub fn waker(&self) -> BorrowedFd<'_> {
        self.waker.0.as_fd()
    }

    pub fn collect(&mut self) {
        self.waker.wait(&mut [EpollEvent::empty()], EpollTimeout::ZERO).ok();
        let overdue = self.latest.saturating_sub(LATEST_SAMPLE);
        for copies in self.copies.values_mut() {
            while let Some(copy) = copies.pop_front_if(|copy| copy.latest() < overdue) {
                self.unreleased.remove(&copy);
            }
        }
        self.ringbuf.take(|reference, record| {
            let word = |index: usize| u64::from_le_bytes(record.as_chunks().0[index]);
            let copies = self.copies.entry(word(header::CPU) as u32).or_default();
            if copies.back().is_none_or(|copy| copy.began != word(header::BEGAN)) {
                copies.push_back(StackCopy { began: word(header::BEGAN), ..StackCopy::default() });
            }
            let copy = copies.back_mut().expect("there is one now");
            if record.len() == header::SIZE {
                (copy.sp, copy.ended) = (word(header::ADDRESS), word(header::ENDED));
                copy.key = word(header::THREAD) as u32;
                return;
            }
            if copy.pages.is_empty() {
                self.unreleased.0.insert(reference);
                copy.pages.reserve(32);
            }
            copy.pages.push((word(header::ADDRESS), reference));
        });
        self.ringbuf.release(self.unreleased.oldest());
    }

    /// Whether the first copy of a CPU is that of this sample, once older ones are dropped.
    fn seek(&mut self, cpu: u32, walk: &Walk) -> bool {
        let Some(copies) = self.copies.get_mut(&cpu) else { return false };
        while let Some(copy) = copies.pop_front_if(|it| it.latest() + SAME_INTERRUPT < walk.time) {
            self.unreleased.remove(&copy);
        }
        copies.front().is_some_and(|first| {
            first.began <= walk.time + SAME_INTERRUPT && first.sp == walk.frames[0].sp
        })
    }

    pub fn pages(&mut self, cpu: u32, partial: &Walk) -> Vec<Piece<'_>> {
        if !self.seek(cpu, partial) {
            return Vec::new();
        }
        let piece = |&(address, reference): &(u64, RecordRef)| Piece {
            address,
            bytes: &self.ringbuf.record(reference)[header::SIZE..],
        };
        self.copies[&cpu][0].pages.iter().map(piece).collect()
    }

    /// Whether the program has run for a sample of the thread.
    pub fn has_run_for(&self, tid: u32) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.key.is_some())
    }

    /// `slot` is the one that the thread has a watch on.
    pub fn learn(&mut self, cpu: u32, walk: &Walk, slot: Option<u64>) {
        self.latest = walk.time;
        let copy = self.seek(cpu, walk).then(|| self.copies.get_mut(&cpu)?.pop_front());
        let thread = self.threads.entry(walk.task.tid).or_default();
        if let Some(copy) = copy.flatten() {
            thread.key = Some(copy.key);
            if self.unreleased.remove(&copy) {
                self.ringbuf.release(self.unreleased.oldest());
            }
        }
        thread.bounds.adapt(walk.frames, walk.end, super::unreadable(walk));
        let words = thread.bounds.words(slot);
        if let Some(key) = thread.key
            && thread.words.replace(words) != Some(words)
            && let Err(errno) = self.bounds_map.insert(key, words)
        {
            log::debug!("thread {key} keeps the default bounds for its stack copies: {errno}");
        }
    }

    pub fn forget(&mut self, tid: u32) {
        if let Some(Thread { key: Some(key), .. }) = self.threads.remove(&tid) {
            // It has no entry if the map was full.
            self.bounds_map.remove(key).ok();
        }
    }
}

fn load(
    stack_copy: u32,
    bounds_map: &impl AsFd,
    ringbuf: &BpfRingBuf,
    drops: &impl AsFd,
) -> nix::Result<OwnedFd> {
    let program = Program {
        drops: drops.as_fd(),
        bounds_map: bounds_map.as_fd(),
        ringbuf: ringbuf.as_fd(),
        size: ringbuf.size() as i32,
        kernel_copy: stack_copy.saturating_sub(OTHER_FIELDS) as i32,
    };
    program.load()
}

#[cfg(test)]
mod tests {
    use perf_event_open_sys::bindings::PERF_COUNT_SW_CPU_CLOCK;

    use super::*;
    use crate::live::events::attrs;
    use crate::sys::{Counter, EventTarget};

    #[test]
    fn records_that_a_full_ring_buffer_refuses_are_counted() {
        let Ok(copier) = BpfCopier::new(0, 1) else { return eprintln!("SKIPPED: no BPF") };
        let mut attr = attrs::dummy();
        (attr.config, attr.sample_period) = (PERF_COUNT_SW_CPU_CLOCK.into(), 100_000);
        let clock = Counter::open(&attr, EventTarget::CallingThread, None).unwrap();
        assert_eq!(copier.drops(), 0);
        clock.run_program(copier.program().fd).unwrap();
        // Nothing reads the copies of this thread's stack.
        let filled = (0..100_000)
            .any(|_| (0..20_000).map(std::hint::black_box).count() > 0 && copier.drops() > 0);
        assert!(filled);
    }
}
