//! Proves that a stack's outer frames have not changed, which needs no privilege.
//!
//! A watchpoint is put on the slot of a return address, and then the stack above it is read. A
//! later sample may have a return address in that slot too. If nothing has written to the slot
//! meanwhile, the same call has been in progress all along, and so have those above it.
//!
//! A watchpoint sees the writes of one thread. A fiber can move to any other, so its slot needs
//! one in every thread of the process.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use perf_event_open_sys::bindings::{
    HW_BREAKPOINT_W, PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_TYPE_BREAKPOINT,
};
use rprof_unwind::{Piece, WordSize};

use super::memory::TargetMemory;
use crate::Task;
use crate::live::events::attrs;
use crate::live::{now, proc};
use crate::sys::{Counter, EventTarget};

/// The registers that a frame saves lie below its return address.
pub const BELOW_SLOT: u64 = 512;

/// More than it takes from a write to the end of its watchpoint, in nanoseconds.
const TRAP_TIME: u64 = 100_000;

pub struct Watch {
    pub task: Task,
    pub slot: u64,
    /// How far above the slot to copy, at most.
    pub length: u64,
    /// All that the process had when the watch began, or `None` if only `task` is watched.
    pub threads: Option<Vec<Task>>,
    watchpoints: Mutex<Watchpoints>,
    copy: OnceLock<OuterFrames>,
}

struct Watchpoints {
    /// Each with how long its thread had run under it by `until`. Empty once the watch is over.
    counters: Vec<(Counter, u64)>,
    /// The slot is known to have been untouched until this time.
    until: u64,
}

#[derive(Default)]
pub struct OuterFrames {
    parts: Vec<(u64, Vec<u8>)>,
    /// When they had been read.
    pub time: u64,
    /// Whether they are on the stack that the thread was created with, and not on a fiber's.
    pub on_own_stack: bool,
}

impl Watch {
    /// Sets the watchpoints. [`Watch::copy_stack`] has to follow.
    pub fn new(
        task: Task,
        (slot, word): (u64, WordSize),
        length: u64,
        threads: Option<Vec<Task>>,
    ) -> nix::Result<Watch> {
        let until = now();
        let arm = |task: &Task| Ok((watchpoint(EventTarget::Thread(task.tid), slot, word)?, 0));
        let counters = threads.as_deref().unwrap_or(std::slice::from_ref(&task)).iter().map(arm);
        // ESRCH is for a thread that has exited, as the main one may have.
        let counters = counters.filter(|armed| !matches!(armed, Err(nix::Error::ESRCH)));
        let counters = counters.collect::<nix::Result<_>>()?;
        let watchpoints = Mutex::new(Watchpoints { counters, until });
        Ok(Watch { task, slot, length, threads, watchpoints, copy: OnceLock::new() })
    }

    pub fn copy_stack(&self) {
        let read = || {
            let log = |error: &_| log::debug!("cannot read the stack of {:?}: {error}", self.task);
            let memory = TargetMemory::open(self.task).inspect_err(log).ok()?;
            let stack = memory.mapping_at(self.slot)?;
            let start = self.slot.saturating_sub(BELOW_SLOT).max(stack.start.0);
            let parts = memory.read_present(start..stack.end.0.min(self.slot + self.length));
            let time = now();
            // The main thread's control block is elsewhere, and may share a mapping with a fiber.
            let on_own_stack = match self.task.tid == self.task.pid {
                true => stack.path.as_os_str() == "[stack]",
                false => parts.iter().rev().any(|part| has_control_block(part, self.task.tid)),
            };
            Some(OuterFrames { parts, time, on_own_stack })
        };
        self.copy.get_or_init(|| read().unwrap_or_default());
    }

    /// `None` until they have been read.
    pub fn outer_frames(&self) -> Option<&OuterFrames> {
        self.copy.get()
    }

    /// Whether `frames` hold at `time`, for a stack that has a return address in the slot.
    pub fn holds_at(&self, frames: &OuterFrames, time: u64) -> bool {
        !frames.parts.is_empty() && frames.time < time && time <= self.check(frames, time)
    }

    /// Reads the watchpoints, unless that was done after `time`. Returns the time until which the
    /// slot is known to have been untouched.
    pub fn check(&self, frames: &OuterFrames, time: u64) -> u64 {
        let mut watchpoints = self.watchpoints();
        if time > watchpoints.until && !watchpoints.counters.is_empty() {
            let asked = now();
            match frames.on_own_stack || self.has_every_thread() {
                true => watchpoints.read(asked),
                false => watchpoints.counters.clear(),
            }
        }
        watchpoints.until
    }

    /// PERF_RECORD_FORK tells of a new thread too, unless it is lost.
    fn has_every_thread(&self) -> bool {
        let Some(watched) = &self.threads else { return false };
        proc::thread_count(self.task.pid) == Some(watched.len())
            || proc::threads(self.task.pid).iter().all(|task| watched.contains(task))
    }

    pub fn is_armed(&self) -> bool {
        !self.watchpoints().counters.is_empty()
    }

    /// Gives the debug registers back.
    pub fn stop(&self) {
        self.watchpoints().counters.clear();
    }

    fn watchpoints(&self) -> MutexGuard<'_, Watchpoints> {
        self.watchpoints.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watchpoints {
    fn read(&mut self, asked: u64) {
        let mut until = asked;
        for (counter, ran_before) in &mut self.counters {
            match counter.read() {
                Ok([0, ran]) => *ran_before = ran,
                // The hit stopped the event's clock, which runs no faster than ours.
                Ok([_, ran]) => {
                    let quiet = ran.saturating_sub(*ran_before + TRAP_TIME);
                    until = until.min(self.until + quiet).min(asked - 1);
                }
                Err(_) => until = self.until,
            }
        }
        if until < asked {
            self.counters.clear();
        }
        self.until = until;
    }
}

impl OuterFrames {
    pub fn pieces(&self) -> Vec<Piece<'_>> {
        self.parts.iter().map(|(address, bytes)| Piece { address: *address, bytes }).collect()
    }
}

/// glibc and musl put a thread's `struct pthread` at the top of its stack. It begins with its own
/// address, as the TLS ABI demands, and has the thread's id soon after.
fn has_control_block((address, bytes): &(u64, Vec<u8>), tid: u32) -> bool {
    const FIELDS: usize = 256;
    let fields = bytes.as_chunks::<4>().0;
    (0..fields.len()).rev().any(|index| {
        u32::from_ne_bytes(fields[index]) == (address + 4 * index as u64) as u32
            && fields[index..].iter().take(FIELDS).any(|&field| field == tid.to_ne_bytes())
    })
}

pub fn is_traced(task: Task) -> bool {
    proc::status_field(task.tid, "TracerPid").is_some_and(|tracer| tracer != 0)
}

/// Counts the first write. Each hit costs the target a trap, and one says it all.
pub fn watchpoint(scope: EventTarget, address: u64, word: WordSize) -> nix::Result<Counter> {
    let mut attr = attrs::dummy();
    (attr.type_, attr.config, attr.bp_type) = (PERF_TYPE_BREAKPOINT, 0, HW_BREAKPOINT_W);
    attr.bp_addr = address;
    attr.bp_len = word.bytes();
    attr.sample_period = 1;
    attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED.into();
    attr.set_disabled(1);
    let counter = Counter::open(&attr, scope, None)?;
    counter.enable_once().map(|()| counter)
}
