//! Gets the parts of a stack that the kernel's copy lacks, as they were at the moment of the
//! sample. Reading them afterwards would often show another caller.
//!
//! For root, a BPF program copies them with the sample, as far as its time allows. Beyond that,
//! and for anyone else, a watchpoint proves that a copy made earlier still holds.

mod bounds;
mod copier;
mod memory;
mod program;
mod watch;
mod watcher;
mod worker;

use std::os::fd::BorrowedFd;

use copier::BpfCopier;
pub use memory::TargetMemory;
use rprof_address::PAGE;
use rprof_unwind::{End, WordSize};
use rustc_hash::FxHashMap;
use watcher::{Copying, Watcher};
use worker::{Job, Worker};

use super::now;
use crate::sys::EventTarget;
use crate::{RestOfStack, Walk};

/// A truncated stack weighs as much as this many others. The BPF program is wanted once the truncated ones
/// outweigh the others by `ENOUGH_TRUNCATED`.
const TRUNCATED_WEIGHT: u32 = 1000;
const ENOUGH_TRUNCATED: u32 = 2;

/// Samples go missing for other reasons too, so a program that was given up is tried again after
/// this many samples, and then ever more seldom.
const FIRST_RETRY: u64 = 2000;

/// The kernel's copy is cut to this many bytes once so many samples have needed no more than that
/// to come to a watched slot. Any other sample counts against `OTHERS_WEIGHT` of those.
pub const SHORT_COPY: u32 = 16 << 10;
const ENOUGH_NEAR_SLOT: u32 = 64;
const OTHERS_WEIGHT: u32 = 4;

/// A larger hole in a stack is stepped over. This is less than a page table covers, so none has to be made.
const LARGEST_HOLE: u64 = 128 << 10;

/// How long it may take to fill a hole, and for how long it is not filled again, in nanoseconds.
const FILLING_TIME: u64 = 2_000_000;
const HOLE_INTERVAL: u64 = 1_000_000_000;

/// To be run at each sample.
#[derive(Clone, Copy)]
pub struct SampleProgram<'a> {
    pub fd: BorrowedFd<'a>,
    /// It expects the kernel to copy this much of the stack.
    pub kernel_copy: u32,
}

#[derive(Default)]
pub struct DeepStacks {
    copier: Option<BpfCopier>,
    watcher: Watcher,
    worker: Worker,
    stack_copy: u32,
    cpus: usize,
    /// The CPU of the sample at hand.
    pub cpu: u32,
    /// A stack has been longer than [`SHORT_COPY`], or the user has chosen the size.
    pub needs_long_copies: bool,
    need_for_copies: u32,
    /// See [`ENOUGH_NEAR_SLOT`], which is four times as much after each time that it has misled.
    near_slot: u32,
    misjudgements: u32,
    /// How many more samples have to pass before the program may be loaded, and how often it has
    /// been given up.
    retry_after: u64,
    failures: u32,
    /// Those of the programs that were given up.
    earlier_drops: u64,
    /// When each hole was filled, by its process and last page, and when the first was.
    holes: (FxHashMap<(u32, u64), u64>, u64),
}

impl DeepStacks {
    pub fn new(stack_copy: u32, cpus: usize) -> Self {
        Self { stack_copy, cpus, ..Self::default() }
    }

    /// Loads the [`DeepStacks::program`] at once, for events that cannot be replaced later.
    pub fn copy_from_start(&mut self) {
        if self.stack_copy > 0 {
            self.start_copying();
        }
    }

    /// Runs the program only in a target that needs it, and that it does not harm. While the target
    /// is in a BPF call of its own, the kernel runs no program for a sample, and drops the sample.
    /// Returns whether the program has changed, for which the events have to be replaced.
    pub fn adapt(&mut self, drops_samples: bool) -> bool {
        if let Some(copier) = self.copier.take_if(|_| drops_samples) {
            self.earlier_drops += copier.drops();
            log::debug!("no longer copying stacks by BPF, since the kernel drops samples");
            (self.need_for_copies, self.failures) = (0, self.failures + 1);
            self.retry_after = FIRST_RETRY.saturating_mul(self.failures.pow(3).into());
            return true;
        }
        self.wants_copies() && self.start_copying() || self.adapt_kernel_copy()
    }

    /// A watchpoint slows the kernel's copy, of which nothing above the slot is needed.
    fn adapt_kernel_copy(&mut self) -> bool {
        let enough = self.enough_near_slot();
        let Some(copier) = &mut self.copier else { return false };
        let is_short = copier.program().kernel_copy < self.stack_copy;
        let wanted = match self.near_slot {
            0 if is_short => self.stack_copy,
            count if count >= enough && !is_short && self.stack_copy > SHORT_COPY => SHORT_COPY,
            _ => return false,
        };
        let outcome = copier.reload(wanted);
        self.misjudgements += u32::from(is_short || outcome.is_err());
        outcome
            .inspect_err(|errno| log::debug!("keeping the size of stack copies: {errno}"))
            .is_ok()
    }

    fn enough_near_slot(&self) -> u32 {
        ENOUGH_NEAR_SLOT.saturating_mul(4_u32.saturating_pow(self.misjudgements))
    }

    /// Whether enough stacks have been truncated for the BPF program to be worth its cost.
    fn wants_copies(&self) -> bool {
        self.copier.is_none()
            && self.retry_after == 0
            && self.need_for_copies > ENOUGH_TRUNCATED * TRUNCATED_WEIGHT
    }

    fn start_copying(&mut self) -> bool {
        self.retry_after = u64::MAX;
        match BpfCopier::new(self.stack_copy, self.cpus) {
            Ok(copier) => self.copier = Some(copier),
            Err(error) => log::debug!("deep stacks get only watchpoints, and no BPF: {error}"),
        }
        self.copier.is_some()
    }

    pub fn can_copy() -> std::io::Result<()> {
        BpfCopier::new(0, 1).map(drop)
    }

    pub fn can_watch() -> bool {
        let idle = 0u64;
        watch::watchpoint(EventTarget::CallingThread, &raw const idle as u64, WordSize::Bits64)
            .is_ok()
    }

    /// How many records of copies the BPF ring buffer has refused.
    pub fn drops(&self) -> u64 {
        self.earlier_drops + self.copier.as_ref().map_or(0, BpfCopier::drops)
    }

    pub fn program(&self) -> Option<SampleProgram<'_>> {
        self.copier.as_ref().map(BpfCopier::program)
    }

    /// Becomes readable when a round is due.
    pub fn waker(&self) -> Option<BorrowedFd<'_>> {
        self.copier.as_ref().map(BpfCopier::waker)
    }

    /// To be called after the samples of a round were taken, and before they are read.
    pub fn begin_round(&mut self) {
        if let Some(copier) = &mut self.copier {
            copier.collect();
        }
    }

    pub fn rest_of_stack(&mut self, partial: &Walk) -> Option<RestOfStack<'_>> {
        self.fill_hole(partial);
        let pieces = self.copier.as_mut().map(|copier| copier.pages(self.cpu, partial));
        let only_through = self.watcher.outer_frames(partial);
        Some(RestOfStack { pieces: pieces.unwrap_or_default(), only_through })
    }

    pub fn learn(&mut self, walk: &Walk) {
        let has_new_hole = self.fill_hole(walk) && walk.user.stopped_early;
        let top = unreadable(walk).or(walk.frames.last().map(|it| it.sp)).unwrap_or(0);
        self.needs_long_copies |= top.saturating_sub(walk.user.registers.sp()) >= SHORT_COPY.into();
        self.retry_after = self.retry_after.saturating_sub(1);
        if self.retry_after == 0 && !self.wants_copies() {
            self.need_for_copies = match unreadable(walk).is_some() && !has_new_hole {
                // Every process has a few samples in the fault on a new page of its stack.
                true if walk.user.stack.is_empty() => self.need_for_copies + TRUNCATED_WEIGHT / 8,
                true => self.need_for_copies + TRUNCATED_WEIGHT,
                false => self.need_for_copies.saturating_sub(1),
            };
        }
        self.near_slot = match self.watcher.is_near_slot(walk) {
            true => self.near_slot.saturating_add(1).min(self.enough_near_slot()),
            false => self.near_slot.saturating_sub(OTHERS_WEIGHT),
        };
        if !has_new_hole {
            let copying = match &self.copier {
                Some(copier) if copier.has_run_for(walk.task.tid) => {
                    let excess = bounds::excess(walk.frames, copier.program().kernel_copy);
                    Copying::Running { excess }
                }
                None if self.retry_after > 0 => Copying::Impossible,
                _ => Copying::Possible,
            };
            self.watcher.learn(walk, copying, &mut self.worker);
        }
        if let Some(copier) = &mut self.copier {
            copier.learn(self.cpu, walk, self.watcher.slot(walk.task.tid));
        }
    }

    /// To be called when a thread begins, ends or execs, or its debug registers are needed.
    pub fn forget(&mut self, tid: u32) {
        self.watcher.forget(tid);
        if let Some(copier) = &mut self.copier {
            copier.forget(tid);
        }
    }

    /// Copies stop at a page that was never touched, as in a large buffer. Returns whether the
    /// walk may have ended at such a hole that had not been filled at the time of the sample.
    fn fill_hole(&mut self, walk: &Walk) -> bool {
        let (Some(wanted), Some(frame)) = (unreadable(walk), walk.frames.last()) else {
            return false;
        };
        let size = wanted.wrapping_sub(frame.sp);
        if !(PAGE..=LARGEST_HOLE).contains(&size) {
            return false;
        }
        let (holes, since) = &mut self.holes;
        if walk.time > *since + HOLE_INTERVAL {
            holes.clear();
            *since = walk.time;
        }
        let filled_at = *holes.entry((walk.task.pid, wanted / PAGE)).or_insert_with(|| {
            self.worker.send(Job::MapZeroPages(walk.task, frame.sp..wanted));
            now() + FILLING_TIME
        });
        walk.time < filled_at
    }
}

/// The address at which a truncated stack goes on.
fn unreadable(walk: &Walk) -> Option<u64> {
    match walk.end {
        End::Unreadable { address } if Walk::USER_MEMORY.contains(&address) => Some(address),
        _ => None,
    }
}
