//! Decides which slot of each thread to [`Watch`], and when to try another.
//!
//! A watch is the last resort. While a debug register is in use, `rep movsb` and `rep stosb` can be
//! ten times as slow: in the kernel's copy of each sample, and in the thread's own work.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rprof_unwind::{End, Piece};
use rustc_hash::FxHashMap;

use super::bounds::DEEPEST;
use super::unreadable;
use super::watch::{self, BELOW_SLOT, Watch};
use super::worker::{Job, Worker};
use crate::Walk;
use crate::live::clock::thread_cpu_time;
use crate::live::{now, proc};

/// A watch that fails this many truncated samples in a row is moved. It takes only two that end `FAR`
/// below its slot.
const MOST_MISSES: u32 = 8;
const FAR: u64 = 64 << 10;

/// A watch costs a copy of megabytes, which is wasted on a goroutine that soon runs elsewhere.
const TRUNCATED_BEFORE_WATCH: u32 = 6;

/// A watch that this many samples in a row had no use for is ended.
const MOST_IDLE: u32 = 1000;

/// Copies may exceed what their samples pay for by this many bytes in all, before a watch helps out.
const MOST_EXCESS: u64 = 4 << 20;

/// A watch is ended after this many samples in a row that the BPF program should be able to copy.
/// In case it was not, the thread's next watch stays eight times as long.
const FIRST_PATIENCE: u32 = 32;

/// How far from the stack pointer a thread's slots are, until one of those calls has returned.
const NEAR: u64 = 8 << 10;

/// Bounds on the pause after a watch that was of no use, in nanoseconds.
const SHORTEST_PAUSE: u64 = 1_000_000;
const LONGEST_PAUSE: u64 = 250_000_000;

/// Setting watchpoints takes at most one part in this many of the recorder's time, over a span of
/// this many nanoseconds.
const TIME_SHARE: u64 = 10;
const TIME_SPAN: u64 = 200_000_000;

/// What is copied at first of a stack that the sample is not on, and at most of any.
const SHORTEST_COPY: u64 = 256 << 10;
const LONGEST_COPY: u64 = 128 << 20;

/// Of a thread's four debug registers, one is kept for its own stack.
const MOST_PROCESS_WATCHES: usize = 3;

/// A watchpoint slows every context switch of its thread. So with more than a few threads, all
/// of them are watched only for a fiber.
const FEW_THREADS: usize = 8;
const MOST_THREADS: usize = 256;

#[derive(Default)]
struct Thread {
    watch: Option<Arc<Watch>>,
    misses: u32,
    idle: u32,
    truncated_in_a_row: u32,
    /// Samples from before this time start no new watch.
    next_try: u64,
    pause: u64,
    /// The slot that last made a stack whole, or would have.
    useful_slot: u64,
    /// How long a copy has to be, if one was too short.
    length: u64,
    /// Whether the last copy was not of its own stack.
    runs_fibers: bool,
    /// Whether the call of a watched slot has returned.
    has_returned: bool,
    /// The sum of [`Copying::Running`] over the latest samples, up to twice [`MOST_EXCESS`].
    excess: u64,
    /// How many samples in a row should not have needed the watch, and how many watches were ended
    /// for that.
    needless: u32,
    dismissals: u32,
}

/// What the BPF program can do for a stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Copying {
    Impossible,
    /// It may yet be loaded, or come to run for the thread.
    Possible,
    /// See [`excess`](super::bounds::excess).
    Running {
        excess: i64,
    },
}

#[derive(Default)]
pub struct Watcher {
    threads: FxHashMap<u32, Thread>,
    /// No watch starts before this time.
    busy_until: u64,
}

impl Watcher {
    /// A slot, and what lies above it if the stack has a return address there.
    pub fn outer_frames(&self, partial: &Walk) -> Option<(u64, Vec<Piece<'_>>)> {
        let watch = self.threads.get(&partial.task.tid)?.watch.as_ref()?;
        let frames = watch.outer_frames().filter(|frames| watch.holds_at(frames, partial.time))?;
        Some((watch.slot, frames.pieces()))
    }

    /// The slot above which nothing has to be copied, now that its outer frames have been read.
    pub fn slot(&self, tid: u32) -> Option<u64> {
        let watch = self.threads.get(&tid)?.watch.as_ref()?;
        watch.outer_frames().map(|_| watch.slot)
    }

    /// Whether a walk has come to its thread's slot within a few frames.
    pub fn is_near_slot(&self, walk: &Walk) -> bool {
        let is_near = |slot: u64| slot.wrapping_sub(walk.user.registers.sp()) < 3 * NEAR / 2;
        walk.end == End::Outermost && self.slot(walk.task.tid).is_some_and(is_near)
    }

    /// The BPF program gets the first chance at a truncated stack. Stacks that keep being too costly
    /// for it get a watch even if they are whole.
    pub fn learn(&mut self, walk: &Walk, copying: Copying, worker: &mut Worker) {
        let (tid, wanted) = (walk.task.tid, unreadable(walk));
        let excess = if let Copying::Running { excess } = copying { excess } else { 0 };
        let thread = match self.threads.entry(tid) {
            Entry::Vacant(_) if wanted.is_none() && excess <= 0 => return,
            entry => entry.or_default(),
        };
        thread.excess = thread.excess.saturating_add_signed(excess).min(2 * MOST_EXCESS);
        let is_costly = excess > 0 && thread.excess > MOST_EXCESS;
        thread.review(walk, wanted.is_some() || is_costly);
        thread.dismiss(excess < 0 && wanted.is_none());
        thread.truncated_in_a_row *= u32::from(wanted.is_some());
        if thread.watch.is_some() || walk.time < thread.next_try || wanted.is_none() && !is_costly {
            return;
        }
        thread.truncated_in_a_row = thread.truncated_in_a_row.saturating_add(1);
        let may_copy = copying != Copying::Impossible;
        if may_copy && !is_costly && thread.truncated_in_a_row < TRUNCATED_BEFORE_WATCH {
            return;
        }
        let began = now();
        if began < self.busy_until {
            return;
        }
        let cpu_time_before = thread_cpu_time();
        let watch = self.start(walk, wanted, may_copy).map(Arc::new);
        let thread = self.threads.entry(tid).or_default();
        thread.watch = watch.filter(|watch| worker.send(Job::Serve(Arc::downgrade(watch))));
        (thread.misses, thread.idle, thread.next_try) = (0, 0, now() + thread.pause);
        thread.pause = (2 * thread.pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let cost = TIME_SHARE * (thread_cpu_time() - cpu_time_before).as_nanos() as u64;
        self.busy_until = self.busy_until.max(began.saturating_sub(TIME_SPAN)) + cost;
    }

    fn start(&self, walk: &Walk, wanted: Option<u64>, may_copy: bool) -> Option<Watch> {
        let (task, new) = (walk.task, Thread::default());
        let thread = self.threads.get(&task.tid).unwrap_or(&new);
        let slot = thread.choose_slot(walk, wanted, may_copy)?;
        if watch::is_traced(task) {
            return None;
        }
        let is_deep = slot.wrapping_sub(walk.user.registers.sp()) < Walk::LARGEST_FRAME;
        let length = thread.length.max(if is_deep { DEEPEST } else { SHORTEST_COPY });
        let slot = (slot, walk.user.registers.word);

        let watches = self.threads.values().filter_map(|thread| thread.watch.as_ref());
        let taken = watches.filter(|watch| watch.task.pid == task.pid && watch.threads.is_some());
        let most_threads = if thread.runs_fibers { MOST_THREADS } else { FEW_THREADS };
        let new = |length, threads| {
            let watch = Watch::new(task, slot, length, threads);
            watch
                .inspect_err(|errno| log::debug!("no watchpoint in thread {}: {errno}", task.tid))
                .ok()
        };
        (taken.count() < MOST_PROCESS_WATCHES)
            .then(|| proc::threads(task.pid))
            .filter(|threads| threads.len() <= most_threads)
            .and_then(|threads| new(length, Some(threads)))
            // The copy has to reach the top, which shows whose stack it is.
            .or_else(|| new(length.max(DEEPEST), None))
    }

    /// To be called when a thread begins, ends or execs, or its debug registers are needed.
    pub fn forget(&mut self, tid: u32) {
        if let Some(mut thread) = self.threads.remove(&tid) {
            thread.stop();
        }
        // A thread without a watchpoint may have run any fiber.
        for thread in self.threads.values_mut() {
            thread.watch.take_if(|watch| {
                !watch.outer_frames().is_some_and(|frames| frames.on_own_stack)
                    && watch.threads.as_ref().is_some_and(|all| all.iter().all(|it| it.tid != tid))
            });
        }
    }
}

impl Thread {
    /// Ends the watch if the sample shows that it is of no more use.
    fn review(&mut self, walk: &Walk, is_needed: bool) {
        let Some(watch) = &self.watch else { return };
        let Some(frames) = watch.outer_frames().filter(|it| it.time < walk.time) else { return };
        self.runs_fibers = !frames.on_own_stack;
        let has_slot = walk.return_slots().any(|slot| slot == watch.slot);
        let is_over = match walk.end {
            _ if (is_needed || has_slot) && !watch.holds_at(frames, walk.time) => {
                self.has_returned = true;
                true
            }
            End::Unreadable { address } if has_slot && is_past_copy(watch, address) => {
                self.length = (8 * watch.length).min(LONGEST_COPY);
                true
            }
            End::Unreadable { address } if is_just_below(address, watch.slot) => {
                (self.useful_slot, self.next_try) = (address, 0);
                true
            }
            End::Unreadable { address } => {
                let has_grown = (FAR..DEEPEST).contains(&watch.slot.wrapping_sub(address));
                self.misses += if has_grown { MOST_MISSES / 2 } else { 1 };
                self.misses >= MOST_MISSES
            }
            _ if has_slot => {
                (self.misses, self.idle, self.pause, self.useful_slot) = (0, 0, 0, watch.slot);
                false
            }
            _ => {
                self.idle += 1;
                let above_slot = walk.user.registers.sp().wrapping_sub(watch.slot);
                let has_returned = frames.on_own_stack && above_slot < watch.length;
                self.has_returned |= has_returned;
                is_needed || has_returned || self.idle > MOST_IDLE
            }
        };
        if is_over {
            self.stop();
        }
    }

    /// Ends the watch if it has long been needless.
    fn dismiss(&mut self, is_needless: bool) {
        self.needless = if is_needless && self.watch.is_some() { self.needless + 1 } else { 0 };
        if self.needless / FIRST_PATIENCE >= 8_u32.saturating_pow(self.dismissals) {
            self.dismissals += 1;
            self.stop();
        }
    }

    fn stop(&mut self) {
        // The worker may hold on to it for a while.
        if let Some(watch) = self.watch.take() {
            watch.stop();
        }
    }

    /// The further out a call is, the longer it lasts. But later samples may be deeper than this
    /// one, and must still reach the slot. With the BPF program, a near one allows a short copy.
    fn choose_slot(&self, walk: &Walk, wanted: Option<u64>, may_copy: bool) -> Option<u64> {
        let (sp, copied) = (walk.user.registers.sp(), walk.user.stack.len() as u64);
        let distance = if may_copy && !self.has_returned { NEAR } else { u64::MAX };
        let far_enough = sp + distance.min(copied * 3 / 4)..sp + copied;
        let slot = walk.return_slots().find(|slot| far_enough.contains(slot));
        slot.filter(|_| !walk.user.stopped_early).or(match wanted {
            // Go's walk first reads the frame of the caller, and then the slot below it.
            Some(wanted) if is_just_below(self.useful_slot, wanted) => Some(self.useful_slot),
            Some(wanted) => Some(wanted),
            None => walk.return_slots().find(|&slot| slot >= far_enough.start),
        })
    }
}

fn is_just_below(address: u64, slot: u64) -> bool {
    (1..=BELOW_SLOT).contains(&slot.wrapping_sub(address))
}

fn is_past_copy(watch: &Watch, address: u64) -> bool {
    address.wrapping_sub(watch.slot + watch.length) < SHORTEST_COPY
}
