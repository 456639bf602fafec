//! Samples. Each is stored as its difference from the one before it of the same thread and
//! event. A chunk needs no other chunk of samples, so a damaged one costs only itself.

use rustc_hash::FxHashMap;

use crate::file::Malformed;
use crate::file::columns::{Column, Cursor, narrow};
use crate::{EventId, Sample, StackId, ThreadId};

/// Times are kept to the microsecond. Finer digits are the jitter of an interrupt, and would
/// take more room than all the rest of a sample.
const TICK: u64 = 1000;

/// What the next sample of a thread and event is compared with.
#[derive(Clone, Copy, Default)]
struct Previous {
    tick: u64,
    weight: u64,
}

#[derive(Default)]
struct Series {
    by_source: FxHashMap<(ThreadId, EventId), Previous>,
    /// Stands in for a source's first sample.
    latest: Previous,
}

impl Series {
    fn previous(&self, source: (ThreadId, EventId)) -> Previous {
        self.by_source.get(&source).copied().unwrap_or(self.latest)
    }

    fn note(&mut self, sample: &Sample) {
        self.latest = Previous { tick: sample.time / TICK, weight: sample.weight };
        self.by_source.insert((sample.thread, sample.event), self.latest);
    }
}

#[derive(Default)]
pub struct History {
    /// The highest stack that a sample has had. One above it is new, and close to it.
    newest_stack: u64,
}

impl History {
    pub fn encode(&mut self, samples: &[Sample]) -> Vec<Column> {
        let mut columns = <[Column; 9]>::default();
        let [bases, threads, events, times, weights, counts, stacks, low_bytes, advances] =
            &mut columns;
        let mut series = Series::default();
        let mut gaps = Vec::with_capacity(samples.len());
        for sample in samples {
            let previous = series.previous((sample.thread, sample.event));
            series.note(sample);
            gaps.push((sample.time / TICK).wrapping_sub(previous.tick));
            threads.push_index(sample.thread.index());
            events.push_index(sample.event.index());
            weights.push_near(sample.weight, previous.weight);
            counts.push(sample.count.into());
        }
        let usual_gap = median(gaps.clone());
        let usual_weight = median(samples.iter().map(|sample| sample.weight).collect());
        for (&gap, sample) in gaps.iter().zip(samples) {
            times.push_near(gap, expected_gap(sample.weight, usual_gap, usual_weight));
        }
        [usual_gap, self.newest_stack, usual_weight].into_iter().for_each(|base| bases.push(base));
        for stack in samples.iter().map(|sample| u64::from(sample.stack.raw())) {
            if stack > self.newest_stack {
                stacks.push(0);
                advances.push(stack - self.newest_stack);
                self.newest_stack = stack;
            } else {
                stacks.push(1 + (stack >> 8));
                low_bytes.bytes.push(stack as u8);
            }
        }
        columns.into()
    }
}

pub fn decode(payload: &[u8]) -> Result<Vec<Sample>, Malformed> {
    let mut columns = Cursor::split(payload)?;
    let [bases, threads, events, times, weights, counts, stacks, low_bytes, advances] =
        &mut columns;
    let usual_gap = bases.number()?;
    let mut newest_stack = bases.number()?;
    // Format 1 has none.
    let usual_weight = if bases.has_more() { bases.number()? } else { 0 };
    let mut low_bytes = low_bytes.0.iter();
    let mut series = Series::default();
    let mut samples = Vec::new();
    while threads.has_more() {
        let thread = ThreadId::from_raw(narrow(threads.number()?)?);
        let event = EventId::from_raw(narrow(events.number()?)?);
        let previous = series.previous((thread, event));
        let stack = match stacks.number()? {
            0 => {
                newest_stack = newest_stack.wrapping_add(advances.number()?);
                newest_stack
            }
            high => {
                let &low = low_bytes.next().ok_or(Malformed("a sample has no stack"))?;
                (high - 1) << 8 | u64::from(low)
            }
        };
        let weight = weights.near(previous.weight)?;
        let gap = times.near(expected_gap(weight, usual_gap, usual_weight))?;
        let sample = Sample {
            time: previous.tick.wrapping_add(gap).saturating_mul(TICK),
            weight,
            count: narrow(counts.number()?)?,
            stack: StackId::from_raw(narrow(stack)?),
            thread,
            event,
        };
        series.note(&sample);
        samples.push(sample);
    }
    Ok(samples)
}

/// Periods keep changing, and a sample's weight is its period.
fn expected_gap(weight: u64, usual_gap: u64, usual_weight: u64) -> u64 {
    let scaled = usual_gap.checked_mul(weight).and_then(|it| it.checked_div(usual_weight));
    scaled.filter(|_| weight / 16 < usual_weight).unwrap_or(usual_gap)
}

fn median(mut values: Vec<u64>) -> u64 {
    let middle = values.len() / 2;
    if values.is_empty() { 0 } else { *values.select_nth_unstable(middle).1 }
}
