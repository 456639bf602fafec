//! Samples for the timeline, added up by thread, slot of time and stack.

use std::collections::BTreeMap;

use rprof_profile::analysis::Selection;
use serde::Serialize;

use crate::bytes::push_varint;
use crate::line_tree::LineTree;

/// More than a screen has pixels.
const MOST_SLOTS: u64 = 4000;
const SHORTEST_STEP: u64 = 1_000_000;

/// The rows that one thread has of one event.
#[derive(Serialize)]
pub struct Track {
    event: usize,
    thread: usize,
    start: usize,
    end: usize,
}

pub struct Samples {
    /// The nanoseconds in a slot. It is a round number, so `--time` can name the same samples.
    pub step: u64,
    pub slots: u64,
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
        let profile = selection.code().profile();
        let last = profile.samples.iter().map(|sample| sample.time).max().unwrap_or(0);
        let last = last.max(profile.status.duration.saturating_sub(1));
        let round = (0..).flat_map(|power| [1, 2, 5].map(|it| it * 10_u64.pow(power)));
        let mut steps = round.map(|factor| factor * SHORTEST_STEP);
        let step = steps.find(|step| last / step < MOST_SLOTS).expect("steps grow without end");

        let mut tracks: BTreeMap<(usize, usize), Vec<SlotCost>> = BTreeMap::new();
        for (event, slot, sample) in selection.samples_in_slots(step).filter(|it| it.2.weight > 0) {
            let row = SlotCost {
                slot: slot as u32,
                node: tree.ends[sample.stack],
                weight: sample.weight,
            };
            tracks.entry((event, sample.thread.index())).or_default().push(row);
        }
        let mut samples =
            Self { step, slots: last / step + 1, tracks: Vec::new(), columns: Default::default() };
        for ((event, thread), rows) in tracks {
            let start = samples.tracks.last().map_or(0, |track| track.end);
            let end = start + samples.push(rows);
            samples.tracks.push(Track { event, thread, start, end });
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
