//! When the lines of a perf map were written. The format has no times, so they are bounded by
//! polling the file's size, and by its modification time.

use std::fs::Metadata;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use nix::time::ClockId;

use crate::clock::now;
use crate::find::RootedPath;

const MILLISECOND: u64 = 1_000_000;

/// Nobody reads the map of a process whose generated code has no sample. Past this many writes, all
/// further ones count as one.
const MOST_WRITES: usize = 4096;

/// How far a modification time may lag. It comes from the time at the latest tick, which the
/// kernel rounds down to whole ticks.
static MTIME_LAG: LazyLock<u64> = LazyLock::new(|| {
    let tick = ClockId::CLOCK_REALTIME_COARSE.res().map(Duration::from);
    2 * tick.map_or(10 * MILLISECOND, |tick| tick.as_nanos() as u64)
});

/// What was written between two polls. Times are nanoseconds on `CLOCK_MONOTONIC`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Write {
    /// Of the file afterwards.
    pub size: u64,
    /// The earlier poll.
    pub after: u64,
    /// When the last byte was written.
    pub last: Range<u64>,
}

pub(super) struct Writes {
    pub path: RootedPath,
    /// For the reader to take.
    pub list: Vec<Write>,
    /// The size and modification time at the latest poll that found the file.
    seen: Option<(u64, SystemTime)>,
    polled_at: u64,
    changed_at: u64,
}

impl Writes {
    pub fn new(path: RootedPath) -> Self {
        Self { path, list: Vec::new(), seen: None, polled_at: 0, changed_at: now() }
    }

    pub fn poll(&mut self, stat: impl FnOnce(&RootedPath) -> Option<Metadata>) {
        let after = std::mem::replace(&mut self.polled_at, now());
        let found = stat(&self.path).and_then(|it| Some((it.len(), it.modified().ok()?)));
        let Some((size, modified)) = found.filter(|_| found != self.seen) else { return };
        (self.seen, self.changed_at) = (found, now());
        let age = modified.elapsed().ok().and_then(|age| u64::try_from(age.as_nanos()).ok());
        let modified = age.map(|age| self.changed_at.saturating_sub(age));
        let last = modified.map(|it| it.max(after)..self.changed_at.min(it + *MTIME_LAG));
        // The time of day may have been set, or the file's.
        let last = last.filter(|last| !last.is_empty()).unwrap_or(after..self.changed_at);
        let joined = (self.list.len() == MOST_WRITES).then(|| self.list.pop()).flatten();
        self.list.push(Write { size, after: joined.map_or(after, |it| it.after), last });
    }

    /// The doubt about a line's time stays a small part of the time since the line before.
    pub fn next_poll(&self) -> u64 {
        let quiet = self.polled_at.saturating_sub(self.changed_at);
        self.polled_at
            + match self.seen {
                Some(_) => (quiet / 256).clamp(4 * MILLISECOND, 50 * MILLISECOND),
                None => (quiet / 8).clamp(5 * MILLISECOND, 200 * MILLISECOND),
            }
    }
}
