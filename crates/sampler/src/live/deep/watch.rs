//! Proves that a stack's outer frames have not changed, which needs no privilege.
//!
//! A watchpoint is put on the slot of a return address, and then the stack above it is read. A
//! later sample may have a return address in that slot too. If nothing has written to the slot
//! meanwhile, the same call has been in progress all along, and so have those above it.

use perf_event_open_sys::bindings::{
    HW_BREAKPOINT_W, PERF_FORMAT_TOTAL_TIME_ENABLED, PERF_TYPE_BREAKPOINT,
};
use rprof_unwind::{End, Piece};
use rustc_hash::FxHashMap;

use super::bounds::DEEPEST;
use crate::live::{now, plan, proc};
use crate::sys::{Counter, Scope};
use crate::{RestOfStack, Walked};

/// The registers that a frame saves lie below its return address.
const BELOW_SLOT: u64 = 512;

/// A watch that fails this many cut samples in a row is moved.
const MOST_MISSES: u32 = 8;

/// Bounds on the pause after a watch that was of no use, in nanoseconds.
const SHORTEST_PAUSE: u64 = 1_000_000;
const LONGEST_PAUSE: u64 = 250_000_000;

/// More than it takes from a write to the end of its watch, in nanoseconds.
const TRAP_TIME: u64 = 100_000;

struct Watch {
    counter: Counter,
    slot: u64,
    /// The memory from `start` up, as it was just before `since`.
    start: u64,
    bytes: Vec<u8>,
    since: u64,
    /// The slot is known to have been untouched until this time.
    until: u64,
    /// For how long the thread had run under the watch by then, or `None` once it is over.
    ran: Option<u64>,
    misses: u32,
}

#[derive(Default)]
struct Thread {
    watch: Option<Watch>,
    /// Samples from before this time start no new watch.
    next_try: u64,
    pause: u64,
}

#[derive(Default)]
pub struct Watcher {
    threads: FxHashMap<u32, Thread>,
}

impl Watcher {
    pub fn rest_of_stack(&mut self, cut: &Walked) -> Option<RestOfStack<'_>> {
        let thread = self.threads.get_mut(&cut.task.tid)?;
        thread.watch.take_if(|watch| !watch.holds_at(cut.time));
        let watch = thread.watch.as_ref().filter(|watch| cut.time > watch.since)?;
        let pieces = vec![Piece { address: watch.start, bytes: &watch.bytes }];
        Some(RestOfStack { pieces, only_through: Some(watch.slot) })
    }

    pub fn learn(&mut self, walked: &Walked) {
        let End::Unreadable { address } = walked.end else {
            let thread = self.threads.get_mut(&walked.task.tid);
            if let Some(Thread { watch: Some(watch), pause, .. }) = thread {
                (watch.misses, *pause) = (0, 0);
            }
            return;
        };
        let thread = self.threads.entry(walked.task.tid).or_default();
        if walked.time < thread.next_try {
            return;
        }
        if let Some(watch) = &mut thread.watch {
            watch.misses += 1;
            if watch.misses < MOST_MISSES {
                return;
            }
        }
        // The old one has to give up its debug register first.
        thread.watch = None;
        thread.watch = Watch::start(walked, choose_slot(walked, address));
        thread.next_try = now() + thread.pause;
        thread.pause = (2 * thread.pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    }

    pub fn forget(&mut self, tid: u32) {
        self.threads.remove(&tid);
    }
}

/// The further out a call is, the longer it lasts. But later samples may be deeper than this
/// one, and must still reach the slot.
fn choose_slot(walked: &Walked, unreadable: u64) -> u64 {
    let (sp, copied) = (walked.user.registers.sp(), walked.user.stack.len() as u64);
    let far_enough = sp + copied * 3 / 4..sp + copied;
    let slot = walked.return_slots().find(|slot| far_enough.contains(slot));
    slot.filter(|_| !walked.user.stopped_early).unwrap_or(unreadable)
}

impl Watch {
    fn start(walked: &Walked, slot: u64) -> Option<Watch> {
        let until = now();
        let word = walked.user.registers.word.bytes();
        let counter = watchpoint(Scope::Thread(walked.task.tid), slot, word).ok()?;
        let mut mappings = proc::mappings(walked.task).into_iter().map(|(it, _)| it.start..it.end);
        let stack = mappings.find(|range| range.contains(&slot))?;
        let start = slot.saturating_sub(BELOW_SLOT).max(stack.start);
        let mut bytes = vec![0; (stack.end - start).min(DEEPEST) as usize];
        let length = proc::read_memory(walked.task.tid, start, &mut bytes);
        bytes.truncate(length);
        Some(Watch { counter, slot, start, bytes, since: now(), until, ran: Some(0), misses: 0 })
    }

    fn holds_at(&mut self, time: u64) -> bool {
        if time > self.until
            && let Some(ran_before) = self.ran.take()
        {
            let asked = now();
            match self.counter.read() {
                Ok([0, ran]) => (self.until, self.ran) = (asked, Some(ran)),
                // The hit stopped the event's clock, which runs no faster than ours.
                Ok([_, ran]) => self.until += ran.saturating_sub(ran_before + TRAP_TIME),
                Err(_) => {}
            }
        }
        time <= self.until
    }
}

/// Counts the first write. Each hit costs the target a trap, and one says it all.
pub fn watchpoint(scope: Scope, address: u64, length: u64) -> nix::Result<Counter> {
    let mut attr = plan::dummy();
    (attr.type_, attr.config, attr.bp_type) = (PERF_TYPE_BREAKPOINT, 0, HW_BREAKPOINT_W);
    attr.bp_addr = address;
    attr.bp_len = length;
    attr.sample_period = 1;
    attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED.into();
    attr.set_disabled(1);
    let counter = Counter::open(&attr, scope, None)?;
    counter.enable_once().map(|()| counter)
}
