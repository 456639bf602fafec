//! Costs, with one column for each selected event.

use std::borrow::Borrow;
use std::ops::{AddAssign, Index};

use crate::Sample;

/// What some samples of one event add up to. Sums saturate, since a file may hold any weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    pub weight: u64,
    pub samples: u64,
}

impl From<&Sample> for Cost {
    fn from(sample: &Sample) -> Self {
        Self { weight: sample.weight, samples: sample.count.into() }
    }
}

impl AddAssign for Cost {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.samples = self.samples.saturating_add(other.samples);
    }
}

/// `part` as a fraction of `whole`, or 0 if there is no whole.
pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// A cost for each selected event. They are ordered by the first event, then by the next.
pub type Costs = smallvec::SmallVec<[Cost; 1]>;

pub(super) fn zero(columns: usize) -> Costs {
    Costs::from_elem(Cost::default(), columns)
}

#[inline]
pub(super) fn add(sum: &mut [Cost], costs: impl IntoIterator<Item: Borrow<Cost>>) {
    for (sum, cost) in sum.iter_mut().zip(costs) {
        *sum += *cost.borrow();
    }
}

/// Many [`Costs`] in one allocation.
#[derive(Debug)]
pub(super) struct CostTable {
    columns: usize,
    cells: Vec<Cost>,
}

impl CostTable {
    pub fn zero(columns: usize, rows: usize) -> Self {
        Self { columns, cells: vec![Cost::default(); columns * rows] }
    }

    /// Adds each cost at its row and column, and any rows that are missing.
    pub fn add_batch(&mut self, batch: &[(usize, usize, Cost)]) {
        let rows = batch.iter().map(|&(row, ..)| row + 1).max().unwrap_or(0);
        self.cells.resize(self.cells.len().max(rows * self.columns), Cost::default());
        batch
            .iter()
            .for_each(|&(row, column, cost)| self.cells[row * self.columns + column] += cost);
    }

    #[inline]
    pub fn row_mut(&mut self, row: usize) -> &mut [Cost] {
        &mut self.cells[row * self.columns..][..self.columns]
    }
}

impl Index<usize> for CostTable {
    type Output = [Cost];

    #[inline]
    fn index(&self, row: usize) -> &[Cost] {
        &self.cells[row * self.columns..][..self.columns]
    }
}
