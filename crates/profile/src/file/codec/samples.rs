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
        gaps.iter().for_each(|&gap| times.push_near(gap, usual_gap));
        bases.push(usual_gap);
        bases.push(self.newest_stack);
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
        let sample = Sample {
            time: previous.tick.wrapping_add(times.near(usual_gap)?).saturating_mul(TICK),
            weight: weights.near(previous.weight)?,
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

fn median(mut values: Vec<u64>) -> u64 {
    let middle = values.len() / 2;
    if values.is_empty() { 0 } else { *values.select_nth_unstable(middle).1 }
}
