//! Finds the probes that cost the target much time, and end no call. That is decided for all
//! processes at once, since a breakpoint stays with a child for as long as its parent has it.

use rustc_hash::FxHashMap;

use super::Place;

/// More than one hit in this many nanoseconds costs a thread over 3%.
const INTERVAL: u64 = 300_000;

/// A probe is withdrawn once it has had so many hits more than that. Exceptions come in bursts, and
/// without their probes no call through a pointer may have a time.
const MOST_IDLE_HITS: u64 = 64;
const MOST_EXITS: u64 = 2048;

/// Calls that never return must not make every later hit look useful.
const MOST_OPEN: u32 = 1024;

#[derive(Default)]
struct RateLimit {
    /// When the hits so far would have ended, had each waited for its interval.
    paid_until: u64,
    is_exceeded: bool,
}

impl RateLimit {
    /// Returns whether this hit is the first that exceeds it.
    fn take(&mut self, time: u64, burst: u64) -> bool {
        self.paid_until = self.paid_until.max(time) + INTERVAL;
        self.paid_until > time + burst * INTERVAL && !std::mem::replace(&mut self.is_exceeded, true)
    }
}

#[derive(Default)]
pub struct Usage {
    /// How many timed calls have yet to come back to each return address.
    open: FxHashMap<Place, u32>,
    idle: FxHashMap<Place, RateLimit>,
    exits: RateLimit,
}

impl Usage {
    pub fn is_return_address(&self, place: Place) -> bool {
        self.open.contains_key(&place)
    }

    pub fn is_withdrawn(&self, place: Place) -> bool {
        self.idle.get(&place).is_some_and(|it| it.is_exceeded)
    }

    pub fn has_hot_exits(&self) -> bool {
        self.exits.is_exceeded
    }

    pub fn note_call(&mut self, return_address: Place) {
        let open = self.open.entry(return_address).or_default();
        *open = MOST_OPEN.min(*open + 1);
    }

    /// Takes a hit at the `ret` of a function that a timed one jumps to. Like the next two, it returns
    /// whether that withdraws its probe.
    pub fn note_callee_return(&mut self, at: Place, to: Option<Place>, time: u64) -> bool {
        let is_useful = to.and_then(|to| self.open.get(&to)).is_some_and(|&open| open > 0);
        !is_useful && self.idle.entry(at).or_default().take(time, MOST_IDLE_HITS)
    }

    pub fn note_return_address(&mut self, at: Place, time: u64) -> bool {
        let open = self.open.get_mut(&at).filter(|open| **open > 0);
        open.map(|open| *open -= 1).is_none()
            && self.idle.entry(at).or_default().take(time, MOST_IDLE_HITS)
    }

    pub fn note_exit(&mut self, time: u64) -> bool {
        self.exits.take(time, MOST_EXITS)
    }

    pub fn forget(&mut self, is_gone: impl Fn(Place) -> bool) {
        self.open.retain(|&place, _| !is_gone(place));
        self.idle.retain(|&place, _| !is_gone(place));
    }
}
