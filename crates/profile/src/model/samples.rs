//! The list of samples. Neighbours differ in few bits, so it takes a fifth of the memory of a `Vec`.

use std::array;
use std::fmt;
use std::mem::take;

use super::{EventId, Sample, StackId, ThreadId};

const BLOCK: usize = 1024;

/// A file has times in whole microseconds, so the digits below get a field of their own.
const MICROSECOND: u64 = 1000;

/// A sample as numbers, of at most 250 bits together. Only the first can have more than 57, so each
/// is within the eight bytes from where it starts.
type Fields = [u64; 9];

/// The bytes that the fields of a sample may be read from.
const WINDOW: usize = 256 / 8 + 8;

#[inline]
fn to_fields(sample: &Sample) -> Fields {
    [
        sample.weight,
        sample.time / MICROSECOND,
        sample.time % MICROSECOND,
        sample.count.into(),
        sample.stack.raw().into(),
        sample.thread.raw().into(),
        sample.event.raw().into(),
        sample.parallelism.into(),
        sample.is_wait.into(),
    ]
}

#[inline]
fn from_fields(fields: Fields) -> Sample {
    let [weight, microseconds, nanoseconds, count, stack, thread, event, parallelism, is_wait] =
        fields;
    Sample {
        time: microseconds * MICROSECOND + nanoseconds,
        weight,
        count: count as u32,
        stack: StackId::from_raw(stack as u32),
        thread: ThreadId::from_raw(thread as u32),
        event: EventId::from_raw(event as u16),
        parallelism: parallelism as u8,
        is_wait: is_wait != 0,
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
            unpacked.splice(.., (0..BLOCK).map(|index| block.get(index)));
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

/// Each field is stored as its distance from the least in the block, in as many bits as that takes.
#[derive(Clone, PartialEq)]
struct Block {
    least: Fields,
    masks: Fields,
    /// The bit at which each field starts.
    offsets: [u8; 9],
    /// The bytes of each sample.
    stride: usize,
    bytes: Box<[u8]>,
}

impl Block {
    fn pack(samples: &[Sample]) -> Self {
        let (mut least, mut most): (Fields, Fields) = ([u64::MAX; _], [0; _]);
        for fields in samples.iter().map(to_fields) {
            least = array::from_fn(|at| least[at].min(fields[at]));
            most = array::from_fn(|at| most[at].max(fields[at]));
        }
        let widths: [u32; 9] = array::from_fn(|at| 64 - (most[at] - least[at]).leading_zeros());
        let offsets = array::from_fn(|at| widths[..at].iter().sum::<u32>() as u8);
        let stride = widths.iter().sum::<u32>().div_ceil(8) as usize;
        let mut bytes = vec![0; samples.len() * stride + WINDOW].into_boxed_slice();
        let varying = Vec::from_iter((0..widths.len()).filter(|&at| widths[at] > 0));
        for (index, fields) in samples.iter().map(to_fields).enumerate() {
            // Each store overwrites what follows, which is yet to be stored. Reading it back
            // instead of keeping the unfinished byte would stall the CPU.
            let mut unfinished = 0;
            for &at in &varying {
                let (byte, shift) = (usize::from(offsets[at] / 8), u32::from(offsets[at] % 8));
                let word = unfinished | (fields[at] - least[at]) << shift;
                bytes[index * stride + byte..][..8].copy_from_slice(&word.to_le_bytes());
                unfinished = word.unbounded_shr((shift + widths[at]) / 8 * 8);
            }
        }
        let masks = widths.map(|width| u64::MAX.unbounded_shr(64 - width));
        Self { least, masks, offsets, stride, bytes }
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Sample {
        let window: &[u8; WINDOW] =
            self.bytes[index * self.stride..].first_chunk().expect("it is padded");
        from_fields(array::from_fn(|at| {
            let (byte, shift) = (usize::from(self.offsets[at] / 8), self.offsets[at] % 8);
            let word = u64::from_le_bytes(*window[byte..].first_chunk().expect("it is padded"));
            self.least[at] + (word >> shift & self.masks[at])
        }))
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
