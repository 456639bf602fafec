//! The costs of a tree, as running sums over its sampled rows. A subtree's rows follow one another,
//! so its cost is the difference of two sums, and rows without samples take no memory.

use std::borrow::Borrow;
use std::ops::Range;

use crate::analysis::{Cost, cost};
use crate::bit_set::{BitSet, RankedSet};

/// Past the greatest weight, which only a damaged file reaches, further rows have no cost.
#[derive(Clone, Debug)]
pub struct Sums {
    sampled: RankedSet,
    columns: usize,
    /// Those of no row, of the first sampled one, of the first two, and so on.
    sums: Vec<Cost>,
}

impl Sums {
    /// Each of `ends` is a row with some cost, and `costs_of` gives that by its position.
    pub fn new<C: IntoIterator<Item: Borrow<Cost>>>(
        rows: u32,
        columns: usize,
        ends: &[u32],
        costs_of: impl Fn(usize) -> C,
    ) -> Self {
        let mut sampled = BitSet::up_to(rows as usize);
        ends.iter().for_each(|&row| sampled.insert(row as usize));
        let sampled = RankedSet::from(sampled);
        let mut sums = vec![Cost::default(); (sampled.len() + 1) * columns];
        for (index, &row) in ends.iter().enumerate() {
            let start = (sampled.rank(row as usize) + 1) * columns;
            cost::add(&mut sums[start..][..columns], costs_of(index));
        }
        for cell in columns..sums.len() {
            let earlier = sums[cell - columns];
            sums[cell] += earlier;
        }
        Self { sampled, columns, sums }
    }

    /// The same costs in a tree of `rows`, where each sampled row has become the next of `ends`.
    pub fn moved(&self, rows: u32, ends: &[u32]) -> Self {
        Self::new(rows, self.columns, ends, |rank| self.of_ranks(rank..rank + 1))
    }

    #[inline]
    pub fn is_sampled(&self, row: u32) -> bool {
        self.sampled.contains(row as usize)
    }

    /// The cost of the samples that end in `rows`.
    #[inline]
    pub fn of_rows(&self, rows: Range<u32>) -> impl Iterator<Item = Cost> {
        self.of_ranks(self.sampled.rank(rows.start as usize)..self.sampled.rank(rows.end as usize))
    }

    /// The same for some of the sampled rows, by their numbers among those.
    #[inline]
    fn of_ranks(&self, ranks: Range<usize>) -> impl Iterator<Item = Cost> {
        let sums = |rank| &self.sums[rank * self.columns..][..self.columns];
        sums(ranks.start).iter().zip(sums(ranks.end)).map(|(before, after)| Cost {
            weight: after.weight - before.weight,
            samples: after.samples - before.samples,
        })
    }
}
