//! When the lines of a perf map were written. The format has no times, so they are bounded by
//! frequent looks at the file's size, and by its modification time.

use std::fs::Metadata;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use nix::time::ClockId;

use super::now;
use crate::find::RootedPath;

const MILLISECOND: u64 = 1_000_000;

/// How far a modification time may lag. It comes from the time at the latest tick, which the
/// kernel rounds down to whole ticks.
static MTIME_LAG: LazyLock<u64> = LazyLock::new(|| {
    let tick = ClockId::CLOCK_REALTIME_COARSE.res().map(Duration::from);
    2 * tick.map_or(10 * MILLISECOND, |tick| tick.as_nanos() as u64)
});

/// What was written between two looks. Times are nanoseconds on `CLOCK_MONOTONIC`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Write {
    /// Of the file afterwards.
    pub size: u64,
    /// The earlier look.
    pub after: u64,
    /// When the last byte was written.
    pub last: Range<u64>,
}

pub(super) struct Writes {
    pub place: RootedPath,
    /// For the reader to take.
    pub list: Vec<Write>,
    /// The size and modification time at the latest look that found the file.
    seen: Option<(u64, SystemTime)>,
    looked_at: u64,
    changed_at: u64,
}

impl Writes {
    pub fn new(place: RootedPath) -> Self {
        Self { place, list: Vec::new(), seen: None, looked_at: 0, changed_at: now() }
    }

    pub fn look(&mut self, stat: impl FnOnce(&RootedPath) -> Option<Metadata>) {
        let after = std::mem::replace(&mut self.looked_at, now());
        let found = stat(&self.place).and_then(|it| Some((it.len(), it.modified().ok()?)));
        let Some((size, modified)) = found.filter(|_| found != self.seen) else { return };
        (self.seen, self.changed_at) = (found, now());
        let age = modified.elapsed().ok().and_then(|age| u64::try_from(age.as_nanos()).ok());
        let modified = age.map(|age| self.changed_at.saturating_sub(age));
        let last = modified.map(|it| it.max(after)..self.changed_at.min(it + *MTIME_LAG));
        // The time of day may have been set, or the file's.
        let last = last.filter(|last| !last.is_empty()).unwrap_or(after..self.changed_at);
        self.list.push(Write { size, after, last });
    }

    /// The doubt about a line's time stays a small part of the time since the line before.
    pub fn next_look(&self) -> u64 {
        let quiet = self.looked_at.saturating_sub(self.changed_at);
        self.looked_at
            + match self.seen {
                Some(_) => (quiet / 256).clamp(4 * MILLISECOND, 50 * MILLISECOND),
                None => (quiet / 8).clamp(5 * MILLISECOND, 200 * MILLISECOND),
            }
    }
}
