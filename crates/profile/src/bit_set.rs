//! Sets of stacks or rows. At a bit each, millions of them stay in the cache.

const WORD: usize = u64::BITS as usize;

/// Some of the numbers up to a bound.
#[derive(Clone, Debug)]
pub struct BitSet(Vec<u64>);

impl BitSet {
    pub fn up_to(bound: usize) -> Self {
        Self(vec![0; bound / WORD + 1])
    }

    /// Those below `bound` that pass `test`.
    pub fn of(bound: usize, test: impl Fn(usize) -> bool) -> Self {
        let word = |start| {
            let numbers = start..bound.min(start + WORD);
            numbers.rfold(0, |word, number| word << 1 | u64::from(test(number)))
        };
        Self((0..=bound).step_by(WORD).map(word).collect())
    }

    #[inline]
    pub fn contains(&self, number: usize) -> bool {
        self.0[number / WORD] >> (number % WORD) & 1 == 1
    }

    #[inline]
    pub fn insert(&mut self, number: usize) {
        self.0[number / WORD] |= 1 << (number % WORD);
    }
}

/// A set that numbers its members, so that a table needs rows only for those.
#[derive(Clone, Debug)]
pub struct RankedSet {
    members: BitSet,
    /// For each word, how many members the earlier ones have.
    before: Vec<u32>,
    len: usize,
}

impl From<BitSet> for RankedSet {
    fn from(members: BitSet) -> Self {
        let mut len = 0;
        let count = |word: &u64| {
            len += word.count_ones();
            len - word.count_ones()
        };
        let before = members.0.iter().map(count).collect();
        Self { members, before, len: len as usize }
    }
}

impl RankedSet {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn contains(&self, number: usize) -> bool {
        self.members.contains(number)
    }

    /// Adds `number`, which must be above all members and in no earlier word than the bound.
    pub fn push(&mut self, number: usize) {
        self.members.0.resize(self.members.0.len().max(number / WORD + 1), 0);
        self.before.resize(self.members.0.len(), self.len as u32);
        self.members.insert(number);
        self.len += 1;
    }

    /// The rank of a member. `number` may be past the bound.
    #[inline]
    pub fn position(&self, number: usize) -> Option<usize> {
        (number / WORD < self.before.len() && self.contains(number)).then(|| self.rank(number))
    }

    /// How many members are less than `number`.
    #[inline]
    pub fn rank(&self, number: usize) -> usize {
        let lower = self.members.0[number / WORD] & ((1 << (number % WORD)) - 1);
        (self.before[number / WORD] + lower.count_ones()) as usize
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_rank_counts_the_lesser_members(flags in prop::collection::vec(any::<bool>(), 0..200)) {
            let set = RankedSet::from(BitSet::of(flags.len(), |number| flags[number]));
            for number in 0..=flags.len() {
                prop_assert_eq!(set.contains(number), flags.get(number) == Some(&true));
                prop_assert_eq!(set.rank(number), flags[..number].iter().filter(|&&it| it).count());
            }
            prop_assert_eq!(set.len(), set.rank(flags.len()));

            let mut grown = RankedSet::from(BitSet::up_to(0));
            (0..flags.len()).filter(|&number| flags[number]).for_each(|number| grown.push(number));
            prop_assert!((0..300).all(|number| grown.position(number) == set.position(number)));
        }
    }
}
