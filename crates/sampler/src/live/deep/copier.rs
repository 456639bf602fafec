//! Pairs what the BPF program copied with the samples that it ran for.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rprof_unwind::Piece;
use rustc_hash::FxHashMap;

use super::program::{DEFAULT_KEY, Program, header};
use super::reach::Reach;
use crate::live::now;
use crate::sys::bpf::{Queue, Table};
use crate::{RestOfStack, Walked};

/// Threads beyond this many make do with the default reach.
const MOST_THREADS: usize = 4096;

/// The kernel stamps a sample just before the program runs, or just after, by its version.
const SAME_INTERRUPT: u64 = 20_000;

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
    /// The address of each stretch of pages, and where it is in `bytes`.
    stretches: Vec<(u64, Range<usize>)>,
    bytes: Vec<u8>,
}

impl Copy {
    fn add_page(&mut self, address: u64, page: &[u8]) {
        let at = self.bytes.len();
        self.bytes.extend_from_slice(page);
        match self.stretches.last_mut() {
            Some((start, range)) if *start + range.len() as u64 == address => {
                range.end += page.len()
            }
            _ => self.stretches.push((address, at..at + page.len())),
        }
    }

    fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let stretches = self.stretches.iter().cloned();
        stretches.map(|(address, range)| Piece { address, bytes: &self.bytes[range] })
    }
}

#[derive(Default)]
struct Thread {
    /// Its id outside of all pid namespaces.
    key: u32,
    reach: Reach,
    /// When the program was last given its reach.
    told_at: u64,
}

pub struct Copier {
    program: OwnedFd,
    reaches: Table<{ Reach::WORDS }>,
    queue: Queue,
    /// By CPU, the oldest first.
    copies: FxHashMap<u32, VecDeque<Copy>>,
    /// Memory for later copies.
    spare: Vec<Copy>,
    threads: FxHashMap<u32, Thread>,
}

impl Copier {
    pub fn new(stack_copy: u32, cpus: usize) -> io::Result<Copier> {
        let reaches = Table::new(MOST_THREADS)?;
        reaches.insert(DEFAULT_KEY, &Reach::default().words())?;
        let size = (cpus << 22).next_power_of_two().clamp(16 << 20, 128 << 20);
        let queue = Queue::new(size)?;
        let program = Program {
            reaches: reaches.as_fd(),
            queue: queue.as_fd(),
            wake_at: size as i32 / 16,
            kernel_copy: stack_copy.saturating_sub(OTHER_FIELDS) as i32,
        };
        let (copies, spare, threads) = Default::default();
        Ok(Copier { program: program.load()?, reaches, queue, copies, spare, threads })
    }

    pub fn program(&self) -> BorrowedFd<'_> {
        self.program.as_fd()
    }

    pub fn queue(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }

    pub fn collect(&mut self) {
        self.queue.drain(|record| {
            let (words, page) = record.split_at(8 * header::WORDS);
            let word = |index: usize| u64::from_le_bytes(words.as_chunks().0[index]);
            let copies = self.copies.entry(word(header::CPU) as u32).or_default();
            if copies.back().is_none_or(|copy| copy.began != word(header::BEGAN)) {
                let Copy { mut stretches, mut bytes, .. } = self.spare.pop().unwrap_or_default();
                stretches.clear();
                bytes.clear();
                copies.push_back(Copy {
                    began: word(header::BEGAN),
                    stretches,
                    bytes,
                    ..Copy::default()
                });
            }
            let copy = copies.back_mut().expect("there is one now");
            if page.is_empty() {
                (copy.sp, copy.ended) = (word(header::ADDRESS), word(header::ENDED));
                copy.key = word(header::THREAD) as u32;
            } else {
                copy.add_page(word(header::ADDRESS), page);
            }
        });
    }

    /// The copies of a CPU, if the first is that of this sample. Older ones are dropped.
    fn seek(&mut self, cpu: u32, walked: &Walked) -> Option<&mut VecDeque<Copy>> {
        let copies = self.copies.get_mut(&cpu)?;
        let is_past = |copy: &mut Copy| copy.ended.max(copy.began) + SAME_INTERRUPT < walked.time;
        self.spare.extend(std::iter::from_fn(|| copies.pop_front_if(is_past)));
        let first = copies.front()?;
        let matches =
            first.began <= walked.time + SAME_INTERRUPT && first.sp == walked.frames[0].sp;
        matches.then_some(copies)
    }

    pub fn rest_of_stack(&mut self, cpu: u32, cut: &Walked) -> Option<RestOfStack<'_>> {
        let pieces: Vec<_> = self.seek(cpu, cut)?.front()?.pieces().collect();
        (!pieces.is_empty()).then_some(RestOfStack { pieces, only_through: None })
    }

    pub fn learn(&mut self, cpu: u32, walked: &Walked) {
        let Some(copy) = self.seek(cpu, walked).and_then(VecDeque::pop_front) else { return };
        let thread = self.threads.entry(walked.task.tid).or_default();
        let before = thread.reach.words();
        let is_current = thread.told_at != 0 && copy.began > thread.told_at;
        let copied_to = is_current.then(|| thread.reach.own_end(copy.sp, copy.pieces()));
        thread.reach.adapt(walked.frames, walked.end, copied_to);
        if thread.reach.words() != before || thread.told_at == 0 {
            self.reaches.insert(copy.key, &thread.reach.words()).ok();
            (thread.key, thread.told_at) = (copy.key, now());
        }
        self.spare.push(copy);
    }

    pub fn forget(&mut self, tid: u32) {
        self.threads.remove(&tid).into_iter().for_each(|thread| self.reaches.remove(thread.key));
    }
}
