//! The rows of a tree while they are being added.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::shape::{self, Ranges, Shape, TOP};

/// Each row comes after its parent.
pub struct Draft {
    pub ranges: Ranges,
    /// Those of `ranges` that were added for a part of a row.
    parts: FxHashMap<Range<u32>, u32>,
    pub range_ids: Vec<u32>,
    pub parents: Vec<u32>,
    /// If asked for: the stack that each row was made from, or in a fold the row of the unfolded tree.
    pub origins: Option<Vec<u32>>,
    /// The rows in which samples end. A fold has one for each sampled row of the unfolded tree.
    pub ends: Vec<u32>,
}

/// The same in depth-first order.
pub struct Sorted {
    pub shape: Shape,
    pub ends: Vec<u32>,
    pub origins: Option<Vec<u32>>,
}

impl Draft {
    /// The first of `ranges` is that of [`TOP`]. There is `room` for so many rows, since growing may
    /// copy them.
    pub fn new(ranges: &Ranges, room: usize) -> Self {
        let [mut range_ids, mut parents] = [(); 2].map(|()| Vec::with_capacity(room));
        range_ids.push(0);
        parents.push(TOP);
        let (ranges, parts) = (ranges.clone(), FxHashMap::default());
        Self { ranges, parts, range_ids, parents, origins: None, ends: Vec::new() }
    }

    /// For a fold of `unfolded`, which may add a few rows of its own.
    pub fn like(unfolded: &Shape) -> Self {
        Self::new(&unfolded.ranges, unfolded.len() as usize * 9 / 8)
    }

    pub fn with_origins(self) -> Self {
        Self { origins: Some(vec![TOP]), ..self }
    }

    #[inline]
    pub fn sites(&self, row: u32) -> Range<u32> {
        self.ranges[self.range_ids[row as usize] as usize].clone()
    }

    #[inline]
    pub fn add(&mut self, parent: u32, range_id: u32, origin: u32) -> u32 {
        self.parents.push(parent);
        self.range_ids.push(range_id);
        if let Some(origins) = &mut self.origins {
            origins.push(origin);
        }
        self.parents.len() as u32 - 1
    }

    /// Adds some `sites` of the row `origin` of `unfolded`.
    #[inline]
    pub fn add_part(
        &mut self,
        parent: u32,
        sites: Range<u32>,
        unfolded: &Shape,
        origin: u32,
    ) -> u32 {
        let id = if sites == unfolded.sites(origin) {
            unfolded.range_ids[origin as usize]
        } else {
            *self.parts.entry(sites).or_insert_with_key(|sites| {
                Arc::make_mut(&mut self.ranges).push(sites.clone());
                self.ranges.len() as u32 - 1
            })
        };
        self.add(parent, id, origin)
    }

    /// As [`shape::subtree_sizes`], where only the rows that lead to one of `ends` count.
    pub fn sizes(&self) -> Vec<u32> {
        let mut sizes = vec![0; self.parents.len()];
        self.ends.iter().for_each(|&end| sizes[end as usize] = 1);
        shape::subtree_sizes(&self.parents, sizes)
    }

    /// Leaves out the rows that lead to no sample.
    pub fn sort(self) -> Sorted {
        let sizes = self.sizes();
        let Self { ranges, range_ids, parents, origins, mut ends, .. } = self;
        let (shape, places) = Shape::sort(ranges, range_ids, parents, sizes);
        ends.iter_mut().for_each(|end| *end = places[*end as usize]);
        let origins = origins.map(|it| shape::rearrange(&it, &places, shape.len() as usize));
        Sorted { shape, ends, origins }
    }
}
