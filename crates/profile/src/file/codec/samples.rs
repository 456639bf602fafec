//! Samples. Each is stored as its difference from the one before it of the same thread and
//! event. A chunk needs no other chunk of samples, so a damaged one costs only itself.

use rustc_hash::FxHashMap;

use super::leaves::Leaves;
use crate::file::Malformed;
use crate::file::columns::{Column, Cursor, narrow};
use crate::model::TICK;
use crate::{EventId, Sample, StackId, ThreadId};

/// In place of an advance: the stack is no leaf, and its id follows.
const NO_LEAF: u64 = 0;

/// What the next sample of a thread and event is compared with.
#[derive(Clone, Copy, Default)]
struct Previous {
    tick: u64,
    weight: u64,
}

type Stream = (ThreadId, EventId);

#[derive(Default)]
struct Series {
    /// All but the latest, which most samples continue.
    by_stream: FxHashMap<Stream, Previous>,
    stream: Option<Stream>,
    /// It also stands in for a stream's first sample.
    latest: Previous,
}

impl Series {
    /// What the next sample, which is of `stream`, is compared with.
    #[inline]
    fn turn_to(&mut self, stream: Stream) -> Previous {
        if let Some(other) = self.stream.replace(stream).filter(|&it| it != stream) {
            self.by_stream.insert(other, self.latest);
            return self.by_stream.get(&stream).copied().unwrap_or(self.latest);
        }
        self.latest
    }

    fn note(&mut self, sample: &Sample) {
        self.latest = Previous { tick: sample.time / TICK, weight: sample.weight };
    }
}

/// Predicts the time since a sample's predecessor. A timer's period keeps changing, and is the
/// sample's weight. An event that the kernel holds to a frequency comes at a steady pace.
#[derive(Clone, Copy)]
struct Pace {
    /// In ticks.
    steady: u64,
    /// In ticks for a weight of 2^32.
    per_weight: u64,
}

impl Pace {
    /// Whichever of the two kinds leaves fewer bits to store. Takes each sample's gap.
    fn fitting(samples: &[Sample], gaps: &[u64]) -> Self {
        // A few hundred samples tell.
        let step = samples.len() / 256 + 1;
        let pairs = || samples.iter().map(|it| it.weight).zip(gaps.iter().copied()).step_by(step);
        let rates =
            pairs().filter_map(|(weight, gap)| gap.checked_mul(1 << 32)?.checked_div(weight));
        let steady = Self { steady: median(pairs().map(|(_, gap)| gap).collect()), per_weight: 0 };
        let by_weight = Self { steady: 0, per_weight: median(rates.collect()) };
        let bits = |pace: &Self| -> u32 {
            let errors = pairs().map(|(weight, gap)| gap.abs_diff(pace.gap(weight)));
            errors.map(|error| u64::BITS - error.leading_zeros()).sum()
        };
        std::cmp::min_by_key(steady, by_weight, bits)
    }

    fn gap(self, weight: u64) -> u64 {
        let scaled = (u128::from(weight) * u128::from(self.per_weight) + (1 << 31)) >> 32;
        self.steady.wrapping_add(scaled as u64)
    }
}

#[derive(Default)]
pub struct History {
    /// The highest leaf that a sample has had. One above it is new, and most often the next.
    newest_leaf: u64,
}

impl History {
    pub fn encode(&mut self, samples: &[Sample], leaves: &Leaves) -> Vec<Column> {
        let mut columns = <[Column; 9]>::default();
        let [bases, threads, events, times, weights, counts, stacks, low_bytes, advances] =
            &mut columns;
        let mut series = Series::default();
        let mut gaps = Vec::with_capacity(samples.len());
        for sample in samples {
            let previous = series.turn_to((sample.thread, sample.event));
            series.note(sample);
            gaps.push((sample.time / TICK).wrapping_sub(previous.tick));
            threads.push_index(sample.thread.index());
            events.push_index(sample.event.index());
            weights.push_near(sample.weight, previous.weight);
            counts.push(sample.count.into());
        }
        let pace = Pace::fitting(samples, &gaps);
        for (&gap, sample) in gaps.iter().zip(samples) {
            times.push_near(gap, pace.gap(sample.weight));
        }
        for base in [pace.steady, self.newest_leaf, pace.per_weight] {
            bases.push(base);
        }
        for sample in samples {
            match leaves.number_of(sample.stack) {
                Some(leaf) if leaf > self.newest_leaf => {
                    stacks.push(0);
                    advances.push(leaf - self.newest_leaf);
                    self.newest_leaf = leaf;
                }
                Some(leaf) => {
                    stacks.push(1 + (leaf >> 8));
                    low_bytes.bytes.push(leaf as u8);
                }
                None => {
                    stacks.push(0);
                    advances.push(NO_LEAF);
                    advances.push_index(sample.stack.index());
                }
            }
        }
        // The last value holds for the rest, so a serial program needs one byte.
        let mut parallelism = Vec::from_iter(samples.iter().map(|sample| sample.parallelism));
        let last = parallelism.last().copied();
        parallelism
            .truncate(parallelism.iter().rposition(|&it| Some(it) != last).map_or(1, |at| at + 2));
        columns.into_iter().chain([Column { bytes: parallelism }]).collect()
    }
}

/// Format 1 has no `leaves`: its numbers are the ids of stacks.
pub fn decode(payload: &[u8], leaves: Option<&Leaves>) -> Result<Vec<Sample>, Malformed> {
    let mut columns = Cursor::split(payload)?;
    let [bases, threads, events, times, weights, counts, stacks, low_bytes, advances] =
        &mut columns;
    let (steady, mut newest_leaf) = (bases.number()?, bases.number()?);
    let pace = Pace { steady, per_weight: if leaves.is_some() { bases.number()? } else { 0 } };
    // The positions of the samples whose stacks are not given as leaves.
    let mut spelled = Vec::new();
    let mut low_bytes = low_bytes.0.iter();
    let parallelism = Cursor::split::<10>(payload).map_or(&[][..], |[.., last]| last.0);
    let mut series = Series::default();
    let mut samples = Vec::with_capacity(threads.0.len().min(1 << 20));
    while threads.has_more() {
        let thread = ThreadId::from_raw(narrow(threads.number()?)?);
        let event = EventId::from_raw(narrow(events.number()?)?);
        let previous = series.turn_to((thread, event));
        let number = match stacks.number()? {
            0 => match advances.number()? {
                NO_LEAF => {
                    spelled.push(samples.len());
                    advances.number()?
                }
                advance => {
                    newest_leaf = newest_leaf.wrapping_add(advance);
                    newest_leaf
                }
            },
            high => {
                let &low = low_bytes.next().ok_or(Malformed("a sample has no stack"))?;
                (high - 1) << 8 | u64::from(low)
            }
        };
        let weight = weights.near(previous.weight)?;
        let gap = times.near(pace.gap(weight))?;
        let sample = Sample {
            time: previous.tick.wrapping_add(gap).saturating_mul(TICK),
            weight,
            count: narrow(counts.number()?)?,
            stack: StackId::from_raw(narrow(number)?),
            thread,
            event,
            parallelism: parallelism.get(samples.len()).or(parallelism.last()).map_or(0, |&it| it),
            is_wait: false,
        };
        series.note(&sample);
        samples.push(sample);
    }
    // The lookups get a loop of their own: see `batches`.
    let Some(leaves) = leaves else { return Ok(samples) };
    let mut start = 0;
    for end in spelled.into_iter().chain([samples.len()]) {
        for Sample { stack, .. } in &mut samples[start..end] {
            let leaf = leaves.stack(stack.raw().into());
            *stack = leaf.ok_or(Malformed("a sample has an undefined stack"))?;
        }
        start = end + 1;
    }
    Ok(samples)
}

fn median(mut values: Vec<u64>) -> u64 {
    let middle = values.len() / 2;
    if values.is_empty() { 0 } else { *values.select_nth_unstable(middle).1 }
}
