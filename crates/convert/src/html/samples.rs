//! Samples for the timeline, added up by thread, slot of time and stack.

use std::collections::BTreeMap;

use rprof_profile::analysis::Selection;
use serde::Serialize;

use super::axis::Axis;
use crate::line_tree::LineTree;
use crate::varint::push_varint;

/// Weights that are in proportion differ by less than this part, since they were only rounded.
const ROUNDING: f64 = 1e-4;

/// Some rows that one thread has of one event.
#[derive(Serialize)]
pub struct Track {
    column: usize,
    thread: usize,
    start: usize,
    end: usize,
    /// If it has the rows of an earlier track, what their weights are multiplied by.
    scale: Option<f64>,
}

#[derive(Serialize)]
pub struct Samples {
    pub axis: Axis,
    tracks: Vec<Track>,
    rows: usize,
    /// Slots as differences within a track, nodes as differences within a slot, and weights.
    #[serde(skip)]
    pub columns: [Vec<u8>; 3],
}

#[derive(Clone, Copy)]
struct SlotCost {
    slot: u32,
    /// At first it is the stack. A loop of their own finds the nodes faster.
    node: u32,
    weight: u64,
}

impl Samples {
    /// Each of `weighed` has a column, after those of `selection`.
    pub fn new(selection: &Selection, weighed: &[Selection], tree: &LineTree) -> Self {
        let (axis, events) = (Axis::of(selection), selection.events().len());
        let mut groups: BTreeMap<_, BTreeMap<usize, Vec<SlotCost>>> = BTreeMap::new();
        for (first, selection) in [(0, selection)].into_iter().chain((events..).zip(weighed)) {
            selection.samples_in_slots(axis.step).for_each(|(column, slot, sample)| {
                let row = SlotCost {
                    slot: axis.place(slot) as u32,
                    node: sample.stack.raw(),
                    weight: sample.weight,
                };
                // While a thread runs alone, its latency is in proportion to its CPU time, and so
                // needs no rows of its own.
                let ran_alone = sample.parallelism == 1 && sample.count > 0 && !sample.is_wait;
                let group = groups.entry((sample.thread.index(), ran_alone)).or_default();
                group.entry(first + column).or_default().push(row);
            });
        }
        let mut samples = Self { axis, tracks: Vec::new(), rows: 0, columns: Default::default() };
        for ((thread, _), columns) in groups {
            let mut written: Vec<(Vec<SlotCost>, usize, usize)> = Vec::new();
            for (column, mut rows) in columns {
                rows.iter_mut().for_each(|row| row.node = tree.ends.raw[row.node as usize]);
                add_up(&mut rows);
                if rows.iter().all(|row| row.weight == 0) {
                    continue;
                }
                let mut earlier = written.iter().filter(|_| column >= events);
                let shared = earlier.find_map(|it| Some((it.1, it.2, Some(scale(&it.0, &rows)?))));
                let (start, end, scale) = shared.unwrap_or_else(|| {
                    let start = samples.rows;
                    samples.push(&rows);
                    written.push((rows, start, samples.rows));
                    (start, samples.rows, None)
                });
                samples.tracks.push(Track { column, thread, start, end, scale });
            }
        }
        samples
    }

    fn push(&mut self, rows: &[SlotCost]) {
        let [slots, nodes, weights] = &mut self.columns;
        let mut previous = SlotCost { slot: 0, node: 0, weight: 0 };
        for &row in rows.iter().filter(|row| row.weight > 0) {
            push_varint(slots, (row.slot - previous.slot).into());
            let base = if row.slot == previous.slot { previous.node } else { 0 };
            push_varint(nodes, (row.node - base).into());
            push_varint(weights, row.weight);
            (previous, self.rows) = (row, self.rows + 1);
        }
    }
}

/// Leaves one row for each slot and node, in their order.
fn add_up(rows: &mut Vec<SlotCost>) {
    // They are nearly in order of time, which a stable sort makes use of.
    rows.sort_by_key(|row| row.slot);
    for slot in rows.chunk_by_mut(|a, b| a.slot == b.slot) {
        slot.sort_unstable_by_key(|row| row.node);
    }
    rows.dedup_by(|row, first| {
        let is_equal = (row.slot, row.node) == (first.slot, first.node);
        if is_equal {
            first.weight = first.weight.saturating_add(row.weight);
        }
        is_equal
    });
}

/// The one factor that turns the rows `from` into the rows `to`, if there is one.
fn scale(from: &[SlotCost], to: &[SlotCost]) -> Option<f64> {
    let sum = |rows: &[SlotCost]| rows.iter().map(|row| row.weight as f64).sum::<f64>();
    let scale = sum(to) / sum(from);
    let fits = |(a, b): (&SlotCost, &SlotCost)| {
        let error = (a.weight as f64 * scale - b.weight as f64).abs();
        (a.slot, a.node) == (b.slot, b.node) && error <= 1.0 + ROUNDING * b.weight as f64
    };
    (from.len() == to.len() && from.iter().zip(to).all(fits)).then_some(scale)
}
