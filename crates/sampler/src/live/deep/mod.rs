//! Gets the parts of a stack that the kernel's copy lacks, as they were at the moment of the
//! sample. Reading them afterwards would often show another caller.

mod bounds;
mod copier;
mod program;
mod watch;

use std::os::fd::BorrowedFd;

use copier::Copier;
use nix::sys::uio::RemoteIoVec;
use rprof_unwind::{End, StackFrame};
use rustc_hash::FxHashMap;
use watch::Watcher;

use super::{now, proc};
use crate::recorder::LARGEST_FRAME;
use crate::sys::{PAGE, Scope};
use crate::{RestOfStack, Walked};

enum Strategy {
    /// A BPF program copies them with each sample. It takes root.
    Copy(Copier),
    /// A watchpoint proves that a copy made earlier still holds.
    Watch(Watcher),
}

pub struct DeepStacks {
    strategy: Strategy,
    stack_copy: u32,
    cpus: usize,
    /// The CPU of the sample at hand.
    pub cpu: u32,
    /// For each thread, when its missing pages were last filled.
    filled_at: FxHashMap<u32, u64>,
}

impl DeepStacks {
    pub fn new(stack_copy: u32, cpus: usize) -> Self {
        let strategy = Strategy::Watch(Watcher::default());
        Self { strategy, stack_copy, cpus, cpu: 0, filled_at: FxHashMap::default() }
    }

    /// Whether enough stacks have been cut for the BPF program to be worth its cost.
    pub fn wants_copies(&self) -> bool {
        self.stack_copy > 0
    }

    /// Loads the [`DeepStacks::program`].
    pub fn start_copying(&mut self) -> std::io::Result<()> {
        self.strategy = Strategy::Copy(Copier::new(self.stack_copy, self.cpus)?);
        Ok(())
    }

    pub fn stop_copying(&mut self) {
        self.strategy = Strategy::Watch(Watcher::default());
    }

    pub fn can_copy() -> std::io::Result<()> {
        Copier::new(0, 1).map(drop)
    }

    pub fn can_watch() -> bool {
        let idle = 0u64;
        watch::watchpoint(Scope::CallingThread, &raw const idle as u64, 8).is_ok()
    }

    fn copier(&self) -> Option<&Copier> {
        if let Strategy::Copy(copier) = &self.strategy { Some(copier) } else { None }
    }

    /// To be run at each sample.
    pub fn program(&self) -> Option<BorrowedFd<'_>> {
        self.copier().map(Copier::program)
    }

    /// Becomes readable when a round is due.
    pub fn waker(&self) -> Option<BorrowedFd<'_>> {
        self.copier().map(Copier::queue)
    }

    /// To be called after the samples of a round were taken, and before they are read.
    pub fn begin_round(&mut self) {
        if let Strategy::Copy(copier) = &mut self.strategy {
            copier.collect();
        }
    }

    pub fn rest_of_stack(&mut self, cut: &Walked) -> Option<RestOfStack<'_>> {
        match &mut self.strategy {
            Strategy::Copy(copier) => copier.rest_of_stack(self.cpu, cut),
            Strategy::Watch(watcher) => watcher.rest_of_stack(cut),
        }
    }

    pub fn learn(&mut self, walked: &Walked) {
        if let End::Unreadable { address } = walked.end {
            self.fill_missing_pages(walked, address);
        }
        match &mut self.strategy {
            Strategy::Copy(copier) => copier.learn(self.cpu, walked),
            Strategy::Watch(watcher) => watcher.learn(walked),
        }
    }

    pub fn forget(&mut self, tid: u32) {
        self.filled_at.remove(&tid);
        match &mut self.strategy {
            Strategy::Copy(copier) => copier.forget(tid),
            Strategy::Watch(watcher) => watcher.forget(tid),
        }
    }

    /// Copies stop at a page that was never touched, as in a large buffer. Reading a byte of it
    /// maps the kernel's shared page of zeros there, at no cost in memory.
    fn fill_missing_pages(&mut self, walked: &Walked, wanted: u64) {
        const MOST_RANGES: usize = 1024;
        let Some(&StackFrame { sp, .. }) = walked.frames.last() else { return };
        let filled_at = self.filled_at.entry(walked.task.tid).or_default();
        if walked.time < *filled_at || wanted.wrapping_sub(sp) >= LARGEST_FRAME {
            return;
        }
        let pages = (sp as usize..=wanted as usize).step_by(PAGE);
        let ranges: Vec<_> = pages.map(|base| RemoteIoVec { base, len: 1 }).collect();
        for ranges in ranges.chunks(MOST_RANGES) {
            if proc::read_ranges(walked.task.tid, ranges, &mut [0; MOST_RANGES]) < ranges.len() {
                break;
            }
        }
        *filled_at = now();
    }
}
