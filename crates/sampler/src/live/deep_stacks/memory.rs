//! Reads a process's memory without changing it.
//!
//! `process_vm_readv` faults pages in. That allocates them in a shared mapping, and waits for the
//! target's own handler under userfaultfd. So it is used only where `/proc/PID/pagemap` shows that
//! there will be no fault. `/proc/PID/mem` is three times slower, but fails instead of waiting.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rprof_address::{PAGE, RuntimeAddress};
use rprof_symbols::FileIdentity;

use crate::live::proc;
use crate::{Mapping, Task};

/// Bits of an entry in `pagemap`.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;

pub struct TargetMemory {
    task: Task,
    pagemap: File,
}

impl TargetMemory {
    pub fn open(task: Task) -> io::Result<Self> {
        Ok(Self { task, pagemap: File::open(proc::task_file(task, "pagemap"))? })
    }

    pub fn mapping_at(&self, address: u64) -> Option<Mapping> {
        let mut mappings = proc::mappings(self.task).into_iter().map(|(mapping, _)| mapping);
        mappings.find(|mapping| mapping.addresses().contains(&RuntimeAddress(address)))
    }

    /// The address and the bytes of each part of `range` that is in memory.
    pub fn read_present(&self, range: Range<u64>) -> Vec<(u64, Vec<u8>)> {
        let read = |run: Range<u64>| {
            let mut bytes = vec![0; (run.end - run.start) as usize];
            let (pid, from) = (
                Pid::from_raw(self.task.tid as i32),
                RemoteIoVec { base: run.start as usize, len: bytes.len() },
            );
            let length =
                process_vm_readv(pid, &mut [IoSliceMut::new(&mut bytes)], &[from]).unwrap_or(0);
            bytes.truncate(length);
            (length > 0).then_some((run.start, bytes))
        };
        self.runs(range, |entry| entry & PRESENT != 0).into_iter().filter_map(read).collect()
    }

    /// Has the kernel map its one page of zeros wherever `range` was never touched. It does that
    /// only for private anonymous memory, so any other is left alone.
    pub fn map_zero_pages(&self, range: Range<u64>) {
        let untouched = self.runs(range, |entry| entry & (PRESENT | SWAPPED) == 0);
        let (Some(first), Some(last)) = (untouched.first(), untouched.last()) else { return };
        let has_no_file = |mapping: Mapping| {
            matches!(mapping.identity, FileIdentity::Inode { major: 0, minor: 0, inode: 0 })
                && last.end <= mapping.end.0
        };
        if self.mapping_at(first.start).is_some_and(has_no_file)
            && let Ok(mem) = File::open(proc::task_file(self.task, "mem"))
        {
            for address in untouched.into_iter().flat_map(|run| run.step_by(PAGE as usize)) {
                mem.read_at(&mut [0], address).ok();
            }
        }
    }

    /// The parts of `range` whose pages have an entry that `is_wanted`.
    fn runs(&self, range: Range<u64>, is_wanted: impl Fn(u64) -> bool) -> Vec<Range<u64>> {
        let pages = range.start / PAGE..range.end.div_ceil(PAGE);
        let mut entries = vec![[0; 8]; pages.clone().count()];
        let length = self.pagemap.read_at(entries.as_flattened_mut(), 8 * pages.start);
        entries.truncate(length.unwrap_or(0) / 8);
        let mut runs: Vec<Range<u64>> = Vec::new();
        let wanted = pages.zip(entries).filter(|&(_, entry)| is_wanted(u64::from_ne_bytes(entry)));
        for (page, _) in wanted {
            let part = (page * PAGE).max(range.start)..((page + 1) * PAGE).min(range.end);
            match runs.last_mut() {
                Some(run) if run.end == part.start => run.end = part.end,
                _ => runs.push(part),
            }
        }
        runs
    }
}
