//! The list of samples. Neighbours differ in few bytes, so it takes a fraction of the memory of a `Vec`.

use std::array;
use std::fmt;
use std::mem::take;

use super::{EventId, Sample, StackId, ThreadId};

const BLOCK: usize = 1024;

/// A file keeps times to the microsecond. Finer digits are the jitter of an interrupt, and would take
/// more room than all the rest of a sample. In memory they get a field of their own.
pub(crate) const TICK: u64 = 1000;

/// A sample as numbers, of which only the low bytes tend to vary.
type Fields = [u64; 7];

/// Eight bytes at any offset that a `u8` can hold, so that a field needs no check of its bounds.
const WINDOW: usize = u8::MAX as usize + 8;

/// The time counts from `start`.
#[inline]
fn to_fields(sample: &Sample, start: u64) -> Fields {
    let Sample { time, weight, count, stack, thread, event, parallelism, is_wait } = *sample;
    [
        (time - start) / TICK,
        (time - start) % TICK,
        weight,
        count.into(),
        stack.raw().into(),
        thread.raw().into(),
        u64::from(event.raw()) << 9 | u64::from(is_wait) << 8 | u64::from(parallelism),
    ]
}

#[inline]
fn from_fields(fields: Fields, start: u64) -> Sample {
    let [microseconds, nanoseconds, weight, count, stack, thread, rest] = fields;
    Sample {
        time: start + microseconds * TICK + nanoseconds,
        weight,
        count: count as u32,
        stack: StackId::from_raw(stack as u32),
        thread: ThreadId::from_raw(thread as u32),
        event: EventId::from_raw((rest >> 9) as u16),
        parallelism: rest as u8,
        is_wait: rest >> 8 & 1 == 1,
    }
}

/// Samples, in the order in which they were added.
#[derive(Clone, Default, PartialEq)]
pub struct Samples {
    blocks: Vec<Block>,
    /// The latest, which do not fill a block.
    rest: Vec<Sample>,
}

impl Samples {
    pub fn len(&self) -> usize {
        self.blocks.len() * BLOCK + self.rest.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<Sample> {
        match self.blocks.get(index / BLOCK) {
            Some(block) => Some(block.get(index % BLOCK)),
            None => self.rest.get(index - self.blocks.len() * BLOCK).copied(),
        }
    }

    pub fn iter(&self) -> SampleIter<'_> {
        SampleIter { samples: self, next: 0 }
    }

    #[inline]
    pub fn push(&mut self, sample: Sample) {
        self.rest.push(sample);
        if self.rest.len() == BLOCK {
            self.blocks.push(Block::pack(&self.rest));
            self.rest.clear();
        }
    }

    pub fn retain(&mut self, keeps: impl FnMut(&Sample) -> bool) {
        *self = take(self).into_values().filter(keeps).collect();
    }

    /// Changes each sample, in order.
    pub fn update(&mut self, mut change: impl FnMut(&mut Sample)) {
        let mut unpacked = Vec::new();
        for block in &mut self.blocks {
            unpacked.clear();
            unpacked.extend((0..BLOCK).map(|index| block.get(index)));
            unpacked.iter_mut().for_each(&mut change);
            *block = Block::pack(&unpacked);
        }
        self.rest.iter_mut().for_each(change);
    }

    /// Those with equal times keep their order.
    pub fn sort_by_time(&mut self) {
        if !self.iter().is_sorted_by_key(|sample| sample.time) {
            self.edit(|all| all.sort_by_key(|sample| sample.time));
        }
    }

    /// For any other change. All samples are unpacked meanwhile.
    pub fn edit<T>(&mut self, change: impl FnOnce(&mut Vec<Sample>) -> T) -> T {
        let mut all = take(self).into();
        let outcome = change(&mut all);
        *self = Self::from_iter(all);
        outcome
    }

    /// Frees each block once it has been read.
    pub fn into_values(self) -> impl Iterator<Item = Sample> {
        let unpack = |block: Block| (0..BLOCK).map(move |index| block.get(index));
        self.blocks.into_iter().flat_map(unpack).chain(self.rest)
    }
}

impl Extend<Sample> for Samples {
    fn extend<I: IntoIterator<Item = Sample>>(&mut self, samples: I) {
        samples.into_iter().for_each(|sample| self.push(sample));
    }
}

impl FromIterator<Sample> for Samples {
    fn from_iter<I: IntoIterator<Item = Sample>>(samples: I) -> Self {
        let mut all = Self::default();
        all.extend(samples);
        all
    }
}

impl From<Samples> for Vec<Sample> {
    fn from(samples: Samples) -> Self {
        let mut all = Vec::with_capacity(samples.len());
        all.extend(samples.into_values());
        all
    }
}

impl fmt::Debug for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}

impl<'a> IntoIterator for &'a Samples {
    type Item = Sample;
    type IntoIter = SampleIter<'a>;

    fn into_iter(self) -> SampleIter<'a> {
        self.iter()
    }
}

/// Unpacks [`Samples`] in order.
#[derive(Clone)]
pub struct SampleIter<'a> {
    samples: &'a Samples,
    next: usize,
}

impl Iterator for SampleIter<'_> {
    type Item = Sample;

    /// Once it is inlined, the fields that a caller has no use for are not unpacked.
    #[inline(always)]
    fn next(&mut self) -> Option<Sample> {
        self.next += 1;
        self.samples.get(self.next - 1)
    }
}

/// Of each field it stores the low bytes, up to the last in which two of its samples differ.
#[derive(Clone, PartialEq)]
struct Block {
    /// The earliest time.
    start: u64,
    /// The bits that all samples have, and those that only some have.
    common: Fields,
    varying: Fields,
    /// The byte at which each field starts.
    offsets: [u8; 7],
    /// The bytes of each sample.
    stride: usize,
    bytes: Box<[u8]>,
}

impl Block {
    fn pack(samples: &[Sample]) -> Self {
        let start = samples.iter().map(|sample| sample.time).min().unwrap_or(0);
        let (mut common, mut any): (Fields, Fields) = ([u64::MAX; _], [0; _]);
        for fields in samples.iter().map(|sample| to_fields(sample, start)) {
            for at in 0..fields.len() {
                (common[at], any[at]) = (common[at] & fields[at], any[at] | fields[at]);
            }
        }
        let varying: Fields = array::from_fn(|at| common[at] ^ any[at]);
        let widths = varying.map(|bits| 8 - bits.leading_zeros() as u8 / 8);
        let offsets: [u8; 7] = array::from_fn(|at| widths[..at].iter().sum());
        let stride = widths.iter().sum::<u8>().into();
        let mut bytes = vec![0; samples.len() * stride + WINDOW].into_boxed_slice();
        for (index, sample) in samples.iter().enumerate() {
            let window = &mut bytes[index * stride..][..WINDOW];
            // What a store writes past the end of its field is overwritten by the next.
            for (field, offset) in to_fields(sample, start).into_iter().zip(offsets) {
                window[offset.into()..][..8].copy_from_slice(&field.to_le_bytes());
            }
        }
        Self { start, common, varying, offsets, stride, bytes }
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Sample {
        let window = &self.bytes[index * self.stride..][..WINDOW];
        let mut fields = self.common;
        for (at, field) in fields.iter_mut().enumerate() {
            let word = window[self.offsets[at].into()..].first_chunk().expect("it is padded");
            *field |= u64::from_le_bytes(*word) & self.varying[at];
        }
        from_fields(fields, self.start)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each field keeps only so many of its low bits.
    fn narrowed(noise: u64, widths: [u32; 8]) -> Sample {
        let [time, weight, count, stack, thread, event, parallelism, is_wait] =
            widths.map(|width| noise.rotate_left(width).unbounded_shr(64 - width));
        Sample {
            time,
            weight,
            count: count as u32,
            stack: StackId::from_raw(stack as u32),
            thread: ThreadId::from_raw(thread as u32),
            event: EventId::from_raw(event as u16),
            parallelism: parallelism as u8,
            is_wait: is_wait % 2 == 1,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn it_holds_what_a_vector_would(
            noise in prop::collection::vec(any::<u64>(), 0..3 * BLOCK),
            widths in prop_oneof![Just([64; 8]), prop::array::uniform8(0..=64_u32)],
        ) {
            let mut plain = Vec::from_iter(noise.into_iter().map(|it| narrowed(it, widths)));
            let mut packed = Samples::from_iter(plain.clone());
            prop_assert!(packed.iter().eq(plain.clone()));
            prop_assert!((0..=plain.len()).all(|at| packed.get(at) == plain.get(at).copied()));

            let change = |sample: &mut Sample| sample.weight = sample.time / 3;
            packed.update(change);
            plain.iter_mut().for_each(change);
            packed.retain(|sample| sample.time % 5 != 1);
            plain.retain(|sample| sample.time % 5 != 1);
            prop_assert_eq!(packed.len(), plain.len());
            prop_assert_eq!(Vec::from(packed), plain);
        }
    }
}
