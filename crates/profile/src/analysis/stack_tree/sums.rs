//! The costs of a tree, as running sums over its sampled rows. A subtree's rows follow one another,
//! so its cost is the difference of two sums, and rows without samples take no memory.

use std::borrow::Borrow;
use std::ops::Range;

use crate::analysis::{Cost, cost};

/// So many rows share a [`Word`].
const WORD: u32 = u64::BITS;

#[derive(Clone, Copy, Debug, Default)]
struct Word {
    /// A bit for each row.
    sampled: u64,
    /// How many rows of earlier words are sampled.
    before: u32,
}

/// Past the greatest weight, which only a damaged file reaches, further rows have no cost.
#[derive(Clone, Debug)]
pub struct Sums {
    words: Vec<Word>,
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
        let mut words = vec![Word::default(); (rows / WORD + 1) as usize];
        ends.iter().for_each(|row| words[(row / WORD) as usize].sampled |= 1 << (row % WORD));
        let mut count = 0;
        for word in &mut words {
            word.before = count;
            count += word.sampled.count_ones();
        }
        let sums = vec![Cost::default(); (count as usize + 1) * columns];
        let mut all = Self { words, columns, sums };
        for (index, &row) in ends.iter().enumerate() {
            let start = (all.rank(row) + 1) * columns;
            cost::add(&mut all.sums[start..][..columns], costs_of(index));
        }
        for cell in columns..all.sums.len() {
            let earlier = all.sums[cell - columns];
            all.sums[cell] += earlier;
        }
        all
    }

    /// The same costs in a tree of `rows`, where each sampled row has become the next of `ends`.
    pub fn moved(&self, rows: u32, ends: &[u32]) -> Self {
        Self::new(rows, self.columns, ends, |rank| self.of_ranks(rank..rank + 1))
    }

    #[inline]
    pub fn is_sampled(&self, row: u32) -> bool {
        self.words[(row / WORD) as usize].sampled >> (row % WORD) & 1 == 1
    }

    /// The cost of the samples that end in `rows`.
    #[inline]
    pub fn of_rows(&self, rows: Range<u32>) -> impl Iterator<Item = Cost> {
        self.of_ranks(self.rank(rows.start)..self.rank(rows.end))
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

    /// How many earlier rows are sampled.
    #[inline]
    fn rank(&self, row: u32) -> usize {
        let Word { sampled, before } = self.words[(row / WORD) as usize];
        (before + (sampled & ((1 << (row % WORD)) - 1)).count_ones()) as usize
    }
}
