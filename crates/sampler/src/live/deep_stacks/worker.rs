//! The thread for all that needs the target's `mmap_lock`, which can take any time. Nothing ever
//! waits for it, not even rprof's exit.

use std::ops::Range;
use std::sync::Weak;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::memory::TargetMemory;
use super::watch::{self, Watch};
use crate::Task;
use crate::live::now;
use crate::sys::process::{self, Wakeups};

const MOST_JOBS: usize = 256;

/// gdb takes longer than this from attaching to resuming, when it sets its debug registers.
const TRACER_INTERVAL: Duration = Duration::from_millis(15);

pub enum Job {
    MapZeroPages(Task, Range<u64>),
    /// Copy the stack for a watch, and end the watch when a debugger comes.
    Serve(Weak<Watch>),
}

/// The thread starts with the first job. crossbeam's channel would spin and yield before each sleep.
#[derive(Default)]
pub struct Worker(Option<SyncSender<Job>>);

impl Worker {
    /// Returns false if it has too much to do.
    pub fn send(&mut self, job: Job) -> bool {
        let sender = self.0.get_or_insert_with(|| {
            let (sender, jobs) = mpsc::sync_channel(MOST_JOBS);
            if let Err(error) = process::own_thread("stacks").spawn(move || run(&jobs)) {
                log::debug!("no thread to read deep stacks: {error}");
            }
            sender
        });
        sender.try_send(job).is_ok()
    }
}

fn run(jobs: &Receiver<Job>) {
    // Samples stay truncated for as long as their copy takes.
    process::ask_for_wakeups(Wakeups::Prompt);
    let mut watches = Vec::new();
    let mut due = Instant::now();
    loop {
        let job = match watches.is_empty() {
            true => Ok(jobs.recv()),
            false => jobs.recv_timeout(due.saturating_duration_since(Instant::now())).map(Ok),
        };
        match job {
            Ok(Ok(Job::MapZeroPages(task, range))) => {
                if let Ok(memory) = TargetMemory::open(task) {
                    memory.map_zero_pages(range);
                }
            }
            Ok(Ok(Job::Serve(watch))) => {
                if let Some(watch) = watch.upgrade() {
                    watch.copy_stack();
                }
                watches.push(watch);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Ok(Err(_)) | Err(RecvTimeoutError::Disconnected) => return,
        }
        if Instant::now() >= due {
            review(&mut watches);
            due = Instant::now() + TRACER_INTERVAL;
        }
    }
}

/// Ends the watches of a process that a debugger has attached to, which counts on having all four
/// debug registers. The others are read: a hit tells only that it came after the latest reading, and
/// a recorder that is behind would lose the samples in between.
fn review(watches: &mut Vec<Weak<Watch>>) {
    let mut traced = FxHashMap::default();
    watches.retain(|watch| {
        let Some(watch) = watch.upgrade() else { return false };
        if *traced.entry(watch.task.pid).or_insert_with(|| watch::is_traced(watch.task)) {
            watch.stop();
        } else if let Some(frames) = watch.outer_frames() {
            watch.check(frames, now() - TRACER_INTERVAL.as_nanos() as u64);
        }
        watch.is_armed()
    });
}
