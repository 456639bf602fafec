//! Address ranges that seldom overlap.

use gimli::Range;

/// How many ranges that start later may hide one that holds an address.
const MAX_OVERLAPS: usize = 8;

/// A scan ends when it has gathered this many. Entries can share one list of ranges, so a damaged
/// file could otherwise ask for the square of its size.
pub(super) const MAX_RANGES: usize = 1 << 23;

pub(super) struct Intervals<T>(Vec<(Range, T)>);

impl<T: Copy> Intervals<T> {
    pub fn new(mut ranges: Vec<(Range, T)>) -> Self {
        ranges.sort_by_key(|(range, _)| range.begin);
        Self(ranges)
    }

    /// The ranges that hold `address`, the one that starts last first.
    pub fn at(&self, address: u64) -> impl Iterator<Item = (Range, T)> {
        let after = self.0.partition_point(|(range, _)| range.begin <= address);
        let near = self.0[..after].iter().rev().take(MAX_OVERLAPS);
        near.filter(move |(range, _)| address < range.end).copied()
    }
}
