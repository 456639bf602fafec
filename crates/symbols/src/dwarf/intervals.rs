//! Address ranges that seldom overlap.

use gimli::Range;

/// A scan ends when it has gathered this many. Entries can share one list of ranges, so a damaged
/// file could otherwise ask for the square of its size.
pub(super) const MAX_RANGES: usize = 1 << 23;

pub(super) struct Intervals<T>(Vec<Interval<T>>);

struct Interval<T> {
    range: Range,
    value: T,
    /// The nearest earlier one that ends after this one does.
    enclosing: Option<u32>,
}

impl<T: Copy> Intervals<T> {
    pub fn new(mut ranges: Vec<(Range, T)>) -> Self {
        if ranges.len() >= MAX_RANGES {
            log::debug!("DWARF address ranges after the first {MAX_RANGES} of a scan are ignored");
        }
        ranges.sort_by_key(|(range, _)| range.begin);
        let mut all = Self(Vec::with_capacity(ranges.len()));
        for (range, value) in ranges {
            let enclosing = all.last_ending_after(all.0.len(), range.end).map(|index| index as u32);
            all.0.push(Interval { range, value, enclosing });
        }
        all
    }

    /// The ranges that hold `address`, the one that starts last first.
    pub fn at(&self, address: u64) -> impl Iterator<Item = (Range, T)> {
        let mut count = self.0.partition_point(|it| it.range.begin <= address);
        std::iter::from_fn(move || {
            count = self.last_ending_after(count, address)?;
            Some((self.0[count].range, self.0[count].value))
        })
    }

    /// The index of the last of the first `count` that ends after `address`.
    fn last_ending_after(&self, count: usize, address: u64) -> Option<usize> {
        let enclosing = |&index: &usize| self.0[index].enclosing.map(|index| index as usize);
        let mut outward = std::iter::successors(count.checked_sub(1), enclosing);
        outward.find(|&index| address < self.0[index].range.end)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_overlap_hides_a_range(spans in prop::collection::vec((0..99u64, 1..40u64), 0..60)) {
            let ranges = spans.iter().map(|&(begin, size)| Range { begin, end: begin + size });
            let mut ranges = Vec::from_iter(ranges.zip(0..));
            let intervals = Intervals::new(ranges.clone());
            ranges.sort_by_key(|(range, _)| range.begin);
            for address in 0..140 {
                let holds = |(range, _): &(Range, u8)| (range.begin..range.end).contains(&address);
                prop_assert!(intervals.at(address).eq(ranges.iter().copied().rev().filter(holds)));
            }
        }
    }
}
