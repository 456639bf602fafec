//! When each process began and ended, its command line and its directory.

use std::mem::take;

use rprof_profile::{Process, Thread};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Host;
use crate::Task;

/// The kernel tells of an exec before the new arguments are in place, so they are asked for again.
const ATTEMPTS: u8 = 3;

/// Of a command line. A linker's can take megabytes.
const MOST_BYTES: usize = 32 << 10;

/// Times are since the recording began.
#[derive(Default)]
pub struct Lifetimes {
    living: FxHashMap<u32, Entry>,
    ended: Vec<Entry>,
    /// With the attempts that are left.
    unread: FxHashMap<u32, u8>,
    /// Born since the latest flush, without an exec. A server's child may put what it does in place of
    /// its arguments.
    young: FxHashSet<u32>,
}

#[derive(Default)]
struct Entry {
    process: Process,
    /// Others are not written: a whole machine has many that never run.
    has_threads: bool,
    is_written: bool,
}

impl Lifetimes {
    /// Says that a process is there, and may have been for long.
    pub fn found(&mut self, pid: u32) {
        if !self.living.contains_key(&pid) {
            self.add(Process { pid, ..Process::default() });
        }
    }

    pub(super) fn forked(&mut self, pid: u32, parent: u32, start: u64) {
        let parent = self.living.get(&parent).map(|it| it.process.clone());
        self.add(Process { pid, start, end: None, ..parent.unwrap_or_default() });
        self.young.insert(pid);
    }

    pub(super) fn executed(&mut self, pid: u32) {
        let entry = self.living.entry(pid).or_default();
        entry.process = Process { pid, start: entry.process.start, ..Process::default() };
        entry.is_written = false;
        self.unread.insert(pid, ATTEMPTS);
        self.young.remove(&pid);
    }

    pub fn exited(&mut self, pid: u32, time: u64) {
        if let Some(mut entry) = self.living.remove(&pid) {
            (entry.process.end, entry.is_written) = (Some(time), false);
            self.ended.push(entry);
        }
        self.unread.remove(&pid);
    }

    /// To be called when the records so far have been read, which spares asking for the dead.
    pub fn read_commands(&mut self, host: &mut impl Host) {
        self.unread.retain(|&pid, attempts| {
            let Some(entry) = self.living.get_mut(&pid) else { return false };
            let command = shortened(host.command_line(Task { pid, tid: pid }));
            *attempts = if command.is_empty() { *attempts - 1 } else { 0 };
            if !command.is_empty() {
                let process = Process { command, directory: host.directory(pid), ..entry.process };
                entry.is_written &= process == entry.process;
                entry.process = process;
            }
            *attempts > 0
        });
    }

    /// Those that have changed since the last call, in which `threads` have entered the profile.
    pub(super) fn take(&mut self, threads: &[Thread]) -> Vec<Process> {
        self.unread.extend(take(&mut self.young).into_iter().map(|pid| (pid, 1)));
        let (pids, mut changed) =
            (FxHashSet::from_iter(threads.iter().map(|it| it.pid)), Vec::new());
        for entry in take(&mut self.ended).iter_mut().chain(self.living.values_mut()) {
            entry.has_threads |= pids.contains(&entry.process.pid);
            if entry.has_threads && !std::mem::replace(&mut entry.is_written, true) {
                changed.push(entry.process.clone());
            }
        }
        changed.sort_unstable_by_key(|process| (process.start, process.pid));
        changed
    }

    pub(super) fn begin_segment(&mut self) {
        self.living.values_mut().for_each(|entry| entry.is_written = false);
    }

    fn add(&mut self, process: Process) {
        self.unread.extend(process.command.is_empty().then_some((process.pid, 1)));
        self.living.insert(process.pid, Entry { process, ..Entry::default() });
    }
}

/// An ellipsis takes the place of the words from the first that does not fit.
fn shortened(mut command: Vec<String>) -> Vec<String> {
    let mut bytes = 0;
    let is_too_much = |word: &String| {
        bytes += word.len() + 1;
        bytes > MOST_BYTES
    };
    if let Some(first) = command.iter().position(is_too_much) {
        command.splice(first.., ["…".to_owned()]);
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_command_line_loses_its_end_and_says_so() {
        let command = ["sh", "-c", &"x".repeat(MOST_BYTES), "last"].map(String::from);
        assert_eq!(shortened(command.into()), ["sh", "-c", "…"]);
    }
}
