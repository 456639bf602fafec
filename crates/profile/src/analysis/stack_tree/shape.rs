//! The rows of a tree in depth-first order. A walk then reads memory in sequence, and a row takes
//! eight bytes.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// The row above all stacks. It has no sites.
pub(in crate::analysis) const TOP: u32 = 0;

/// The distinct ranges of sites that rows have.
pub type Ranges = Arc<Vec<Range<u32>>>;

/// A step of a depth-first walk, with its row.
pub(in crate::analysis) enum Visit {
    Enter(u32),
    Leave(u32),
}

/// Each row is followed by all that are under it.
#[derive(Clone, Debug)]
pub struct Shape {
    pub ranges: Ranges,
    /// For each row, its place in `ranges`.
    pub range_ids: Vec<u32>,
    /// For each row, the first after it that is not under it.
    ends: Vec<u32>,
    /// Most readers go only downward.
    parents: OnceLock<Vec<u32>>,
}

impl Shape {
    /// Of rows that are in depth-first order already.
    pub fn of_sorted(ranges: Ranges, range_ids: Vec<u32>, parents: Vec<u32>) -> Self {
        let (count, mut ends, mut path) = (parents.len() as u32, parents, vec![TOP]);
        for row in 1..count {
            // It is still the parent, since a row's end is written when the row is left.
            let parent = ends[row as usize];
            while let Some(left) = path.pop_if(|open| *open != parent) {
                ends[left as usize] = row;
            }
            path.push(row);
        }
        path.into_iter().for_each(|open| ends[open as usize] = count);
        Self { ranges, range_ids, ends, parents: OnceLock::new() }
    }

    /// Of rows that each come after their parent. The last child of a row becomes its first. Those
    /// with 0 in [`subtree_sizes`] are left out, and get [`TOP`] as the place that is returned.
    pub fn sort(
        ranges: Ranges,
        range_ids: Vec<u32>,
        parents: Vec<u32>,
        sizes: Vec<u32>,
    ) -> (Self, Vec<u32>) {
        // A row's size gives way to the end of the room that its next child gets, and when all its
        // children have theirs, that is one more than its own place.
        let mut places = sizes;
        let mut ends = vec![0; places[0] as usize];
        ends[0] = places[0];
        for (row, parent) in parents.into_iter().enumerate().skip(1) {
            let (size, end) = (places[row], places[parent as usize]);
            if size > 0 {
                (places[row], places[parent as usize]) = (end, end - size);
                ends[(end - size) as usize] = end;
            }
        }
        places.iter_mut().for_each(|place| *place = place.saturating_sub(1));
        let range_ids = rearrange(&range_ids, &places, ends.len());
        (Self { ranges, range_ids, ends, parents: OnceLock::new() }, places)
    }

    pub fn into_sites(self) -> (Ranges, Vec<u32>) {
        (self.ranges, self.range_ids)
    }

    pub fn len(&self) -> u32 {
        self.ends.len() as u32
    }

    #[inline]
    pub fn sites(&self, row: u32) -> Range<u32> {
        self.ranges[self.range_ids[row as usize] as usize].clone()
    }

    /// The row and all that are under it.
    #[inline]
    pub fn subtree(&self, row: u32) -> Range<u32> {
        row..self.ends[row as usize]
    }

    #[inline]
    pub fn parent(&self, row: u32) -> u32 {
        let find = || {
            let mut parents = vec![TOP; self.ends.len()];
            for parent in 0..self.len() {
                self.children(parent).for_each(|child| parents[child as usize] = parent);
            }
            parents
        };
        self.parents.get_or_init(find)[row as usize]
    }

    #[inline]
    pub fn children(&self, row: u32) -> impl Iterator<Item = u32> {
        let mut rest = row + 1..self.ends[row as usize];
        std::iter::from_fn(move || rest.next().inspect(|&it| rest.start = self.ends[it as usize]))
    }

    #[inline]
    pub fn walk(&self) -> impl Iterator<Item = Visit> {
        let (mut rest, mut path) = (0..self.len(), Vec::new());
        std::iter::from_fn(move || {
            match path.pop_if(|&mut row| self.ends[row as usize] == rest.start) {
                Some(row) => Some(Visit::Leave(row)),
                None => rest.next().inspect(|&row| path.push(row)).map(Visit::Enter),
            }
        })
    }
}

/// How many rows each has under it, itself included. `sizes` starts as 1 for the rows that are needed,
/// and as 0 for those that count only if they lead to one.
pub fn subtree_sizes(parents: &[u32], mut sizes: Vec<u32>) -> Vec<u32> {
    sizes[TOP as usize] = 1;
    for (row, &parent) in parents.iter().enumerate().skip(1).rev() {
        let (size, sum) = (sizes[row], &mut sizes[parent as usize]);
        *sum = (*sum).max(size.min(1)) + size;
    }
    sizes
}

/// Moves a value for each row to the `places` that [`Shape::sort`] gave the `count` that it kept.
pub fn rearrange(values: &[u32], places: &[u32], count: usize) -> Vec<u32> {
    let mut moved = vec![0; count];
    values.iter().zip(places).for_each(|(&value, &place)| moved[place as usize] = value);
    moved[TOP as usize] = values[TOP as usize];
    moved
}
