//! Samples for the timeline, added up by thread, slot of time and stack.

use std::collections::BTreeMap;

use rprof_profile::analysis::Selection;
use serde::Serialize;

use super::axis::Axis;
use crate::bytes::push_varint;
use crate::line_tree::LineTree;

/// The rows that one thread has of one event.
#[derive(Serialize)]
pub struct Track {
    column: usize,
    thread: usize,
    start: usize,
    end: usize,
}

pub struct Samples {
    pub axis: Axis,
    pub tracks: Vec<Track>,
    /// Slots as differences within a track, nodes as differences within a slot, and weights.
    pub columns: [Vec<u8>; 3],
}

#[derive(Clone, Copy)]
struct SlotCost {
    slot: u32,
    node: u32,
    weight: u64,
}

impl Samples {
    pub fn new(selection: &Selection, tree: &LineTree) -> Self {
        let axis = Axis::of(selection);
        let mut tracks: BTreeMap<(usize, usize), Vec<SlotCost>> = BTreeMap::new();
        let samples = selection.samples_in_slots(axis.step).filter(|it| it.2.weight > 0);
        for (column, slot, sample) in samples {
            let row = SlotCost {
                slot: axis.place(slot) as u32,
                node: tree.ends[sample.stack],
                weight: sample.weight,
            };
            tracks.entry((column, sample.thread.index())).or_default().push(row);
        }
        let mut samples = Self { axis, tracks: Vec::new(), columns: Default::default() };
        for ((column, thread), rows) in tracks {
            let start = samples.tracks.last().map_or(0, |track| track.end);
            let end = start + samples.push(rows);
            samples.tracks.push(Track { column, thread, start, end });
        }
        samples
    }

    /// Returns how many rows are left once equal ones are added up.
    fn push(&mut self, mut rows: Vec<SlotCost>) -> usize {
        // They are nearly in order of time, which a stable sort makes use of.
        rows.sort_by_key(|row| row.slot);
        for slot in rows.chunk_by_mut(|a, b| a.slot == b.slot) {
            slot.sort_unstable_by_key(|row| row.node);
        }
        let [slots, nodes, weights] = &mut self.columns;
        let (mut previous, mut count) = (SlotCost { slot: 0, node: 0, weight: 0 }, 0);
        for equal in rows.chunk_by(|a, b| (a.slot, a.node) == (b.slot, b.node)) {
            let row = equal[0];
            push_varint(slots, (row.slot - previous.slot).into());
            let base = if row.slot == previous.slot { previous.node } else { 0 };
            push_varint(nodes, (row.node - base).into());
            push_varint(weights, equal.iter().fold(0, |sum, row| row.weight.saturating_add(sum)));
            (previous, count) = (row, count + 1);
        }
        count
    }
}
