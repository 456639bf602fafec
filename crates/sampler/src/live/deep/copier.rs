//! Pairs what the BPF program copied with the samples that it ran for.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rprof_unwind::Piece;
use rustc_hash::FxHashMap;

use super::bounds::CopyBounds;
use super::program::{DEFAULT_KEY, Program, header};
use crate::live::now;
use crate::sys::bpf::{BpfHashMap, BpfRingBuf, Ticket};
use crate::{RestOfStack, Walked};

/// Threads beyond this many make do with the default reach.
const MOST_THREADS: usize = 4096;

/// The kernel stamps a sample just before the program runs, or just after, by its version.
const SAME_INTERRUPT: u64 = 20_000;

/// A sample that is not in its ring this long after its copy was made is lost.
const LATEST_SAMPLE: u64 = 2_000_000;

/// The registers and the kernel's frames take at most this much of a sample's room for the stack.
const OTHER_FIELDS: u32 = 2048;

/// What one run of the program wrote.
#[derive(Default)]
struct Copy {
    began: u64,
    /// 0 until its last record has come.
    ended: u64,
    sp: u64,
    key: u32,
    /// The address of each, and its record, which is still in the queue.
    pages: Vec<(u64, Ticket)>,
}

impl Copy {
    fn latest(&self) -> u64 {
        self.ended.max(self.began)
    }
}

/// The first page of each copy that has any.
#[derive(Default)]
struct Held(BTreeSet<Ticket>);

impl Held {
    fn let_go(&mut self, copy: &Copy) -> bool {
        copy.pages.first().is_some_and(|(_, ticket)| self.0.remove(ticket))
    }

    fn oldest(&self) -> Option<Ticket> {
        self.0.first().copied()
    }
}

#[derive(Default)]
struct Thread {
    /// Its id outside of all pid namespaces.
    key: u32,
    bounds: CopyBounds,
    /// When the program was last given its reach.
    told_at: u64,
}

pub struct Copier {
    program: OwnedFd,
    bounds_map: BpfHashMap<{ CopyBounds::WORDS }>,
    queue: BpfRingBuf,
    /// By CPU, the oldest first.
    copies: FxHashMap<u32, VecDeque<Copy>>,
    held: Held,
    /// When the last two began.
    rounds: [u64; 2],
    threads: FxHashMap<u32, Thread>,
}

impl Copier {
    pub fn new(stack_copy: u32, cpus: usize) -> io::Result<Copier> {
        let bounds_map = BpfHashMap::new(MOST_THREADS)?;
        bounds_map.insert(DEFAULT_KEY, &CopyBounds::default().words())?;
        let size = (cpus << 22).next_power_of_two().clamp(16 << 20, 128 << 20);
        let queue = BpfRingBuf::new(size)?;
        let program = Program {
            bounds_map: bounds_map.as_fd(),
            queue: queue.as_fd(),
            wake_at: size as i32 / 16,
            kernel_copy: stack_copy.saturating_sub(OTHER_FIELDS) as i32,
        };
        let (copies, held, rounds, threads) = Default::default();
        Ok(Copier { program: program.load()?, bounds_map, queue, copies, held, rounds, threads })
    }

    pub fn program(&self) -> BorrowedFd<'_> {
        self.program.as_fd()
    }

    pub fn queue(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }

    pub fn collect(&mut self) {
        // The last round read every sample from before the round before it.
        let overdue = self.rounds[0].saturating_sub(LATEST_SAMPLE);
        self.rounds = [self.rounds[1], now()];
        for copies in self.copies.values_mut() {
            while let Some(copy) = copies.pop_front_if(|copy| copy.latest() < overdue) {
                self.held.let_go(&copy);
            }
        }
        self.queue.take(|ticket, record| {
            let word = |index: usize| u64::from_le_bytes(record.as_chunks().0[index]);
            let copies = self.copies.entry(word(header::CPU) as u32).or_default();
            if copies.back().is_none_or(|copy| copy.began != word(header::BEGAN)) {
                copies.push_back(Copy { began: word(header::BEGAN), ..Copy::default() });
            }
            let copy = copies.back_mut().expect("there is one now");
            if record.len() == header::SIZE {
                (copy.sp, copy.ended) = (word(header::ADDRESS), word(header::ENDED));
                copy.key = word(header::THREAD) as u32;
                return;
            }
            if copy.pages.is_empty() {
                self.held.0.insert(ticket);
            }
            copy.pages.push((word(header::ADDRESS), ticket));
        });
        self.queue.release(self.held.oldest());
    }

    /// Whether the first copy of a CPU is that of this sample, once older ones are dropped.
    fn seek(&mut self, cpu: u32, walked: &Walked) -> bool {
        let Some(copies) = self.copies.get_mut(&cpu) else { return false };
        while let Some(copy) = copies.pop_front_if(|it| it.latest() + SAME_INTERRUPT < walked.time)
        {
            self.held.let_go(&copy);
        }
        copies.front().is_some_and(|first| {
            first.began <= walked.time + SAME_INTERRUPT && first.sp == walked.frames[0].sp
        })
    }

    pub fn rest_of_stack(&mut self, cpu: u32, cut: &Walked) -> Option<RestOfStack<'_>> {
        let pages = &self.seek(cpu, cut).then(|| &self.copies[&cpu][0])?.pages;
        let piece = |&(address, ticket): &(u64, Ticket)| Piece {
            address,
            bytes: &self.queue.record(ticket)[header::SIZE..],
        };
        let pieces: Vec<_> = pages.iter().map(piece).collect();
        (!pieces.is_empty()).then_some(RestOfStack { pieces, only_through: None })
    }

    pub fn learn(&mut self, cpu: u32, walked: &Walked) {
        let copy = self.seek(cpu, walked).then(|| self.copies.get_mut(&cpu)?.pop_front());
        let Some(copy) = copy.flatten() else { return };
        let thread = self.threads.entry(walked.task.tid).or_default();
        let before = thread.bounds.words();
        let is_current = thread.told_at != 0 && copy.began > thread.told_at;
        let pages = copy.pages.iter().map(|&(address, _)| address);
        let copied_to = is_current.then(|| thread.bounds.own_end(copy.sp, pages));
        thread.bounds.adapt(walked.frames, walked.end, copied_to);
        if thread.bounds.words() != before || thread.told_at == 0 {
            self.bounds_map.insert(copy.key, &thread.bounds.words()).ok();
            (thread.key, thread.told_at) = (copy.key, now());
        }
        if self.held.let_go(&copy) {
            self.queue.release(self.held.oldest());
        }
    }

    pub fn forget(&mut self, tid: u32) {
        self.threads.remove(&tid).into_iter().for_each(|thread| self.bounds_map.remove(thread.key));
    }
}
