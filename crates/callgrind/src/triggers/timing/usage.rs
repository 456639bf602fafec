//! Finds the probes of a process that cost it much time, and end no call.

use rprof_address::RuntimeAddress;
use rustc_hash::FxHashMap;

/// Hits that come closer than this many nanoseconds cost a thread over 3%.
const SHORT_GAP: u64 = 300_000;

/// A probe is withdrawn after so many of those in a row. Exceptions come in bursts, and without their
/// probes no call through a pointer may have a time.
const MOST_IDLE_HITS: u32 = 64;
const MOST_EXITS: u32 = 2048;

/// Calls that never return must not make every later hit look useful.
const MOST_OPEN: u32 = 64;

#[derive(Clone, Copy, Default)]
struct Streak {
    hits: u32,
    latest: u64,
}

impl Streak {
    /// Returns whether this hit makes it `most` long. It then stays so.
    fn extend(&mut self, time: u64, most: u32) -> bool {
        let is_close = time < std::mem::replace(&mut self.latest, time) + SHORT_GAP;
        let was_short = self.hits < most;
        if was_short {
            self.hits = if is_close { self.hits + 1 } else { 1 };
        }
        was_short && self.hits == most
    }
}

#[derive(Clone, Default)]
struct ReturnAddress {
    /// How many timed calls have yet to come back to it.
    open: u32,
    /// Whether probes at `ret`s could see all of their ends.
    has_known_returns: bool,
}

#[derive(Clone, Default)]
pub struct Usage {
    return_addresses: FxHashMap<RuntimeAddress, ReturnAddress>,
    idle: FxHashMap<RuntimeAddress, Streak>,
    exits: Streak,
}

/// The methods that take a hit return whether its probe is withdrawn now.
impl Usage {
    pub fn has_calls(&self) -> bool {
        !self.return_addresses.is_empty()
    }

    pub fn is_return_address(&self, address: RuntimeAddress) -> bool {
        self.return_addresses.contains_key(&address)
    }

    pub fn is_withdrawn(&self, address: RuntimeAddress) -> bool {
        self.idle.get(&address).is_some_and(|it| it.hits >= MOST_IDLE_HITS)
    }

    pub fn has_hot_exits(&self) -> bool {
        self.exits.hits >= MOST_EXITS
    }

    pub fn note_call(&mut self, return_address: RuntimeAddress, has_known_returns: bool) {
        let site = self.return_addresses.entry(return_address).or_default();
        (site.open, site.has_known_returns) = (MOST_OPEN.min(site.open + 1), has_known_returns);
    }

    /// Takes the address that a `ret` goes to. Returns whether that may end a timed call, in which case
    /// a probe at the address itself adds nothing, if all of the function's `ret`s are known.
    pub fn note_return(&mut self, to: Option<RuntimeAddress>) -> bool {
        let site = to.and_then(|it| self.return_addresses.get_mut(&it)).filter(|it| it.open > 0);
        site.map(|site| site.open -= u32::from(site.has_known_returns)).is_some()
    }

    /// Takes a hit at the `ret` of a function that a timed one jumps to.
    pub fn note_shared_return(
        &mut self,
        at: RuntimeAddress,
        to: Option<RuntimeAddress>,
        time: u64,
    ) -> bool {
        let is_useful = self.note_return(to);
        let is_withdrawn = self.note_hit(at, is_useful, time);
        if is_withdrawn {
            // The return addresses that it had made needless have to take over.
            self.idle.retain(|address, _| !self.return_addresses.contains_key(address));
        }
        is_withdrawn
    }

    pub fn note_return_address(&mut self, at: RuntimeAddress, time: u64) -> bool {
        let site = self.return_addresses.get_mut(&at).filter(|it| it.open > 0);
        let is_useful = site.map(|site| site.open -= 1).is_some();
        self.note_hit(at, is_useful, time)
    }

    pub fn note_exit(&mut self, time: u64) -> bool {
        self.exits.extend(time, MOST_EXITS)
    }

    fn note_hit(&mut self, at: RuntimeAddress, is_useful: bool, time: u64) -> bool {
        let streak = self.idle.entry(at).or_default();
        if is_useful && streak.hits < MOST_IDLE_HITS {
            streak.hits = 0;
        }
        !is_useful && streak.extend(time, MOST_IDLE_HITS)
    }
}
