//! What one file says of a process's code.

use std::collections::BTreeMap;

use rangemap::RangeSet;

use super::JitCode;

#[derive(Default)]
pub(super) struct Listing {
    /// In the order of the file.
    code: Vec<JitCode>,
    /// Their positions, by the order of their size and then by start. A search of each order finds
    /// what covers an address, however the pieces overlap.
    by_size: BTreeMap<u32, BTreeMap<(u64, usize), u64>>,
}

impl Listing {
    pub fn code(&self) -> &[JitCode] {
        &self.code
    }

    /// `read` only appends.
    pub fn extend_with<T>(&mut self, read: impl FnOnce(&mut Vec<JitCode>) -> T) -> T {
        let known = self.code.len();
        let result = read(&mut self.code);
        for (position, code) in self.code.iter().enumerate().skip(known) {
            let (start, end) = (code.addresses.start, code.addresses.end);
            if let Some(order) = (end - start).checked_ilog2() {
                self.by_size.entry(order).or_default().insert((start, position), end);
            }
        }
        result
    }

    /// Forgets the pieces that later ones had covered wholly by `time`. Returns where each is now.
    pub fn forget_replaced(&mut self, time: u64) -> Vec<Option<usize>> {
        let mut covered = RangeSet::new();
        let mut is_kept = |code: &JitCode| {
            let is_kept = covered.gaps(&code.addresses).next().is_some();
            if is_kept && code.since.end <= time {
                covered.insert(code.addresses.clone());
            }
            is_kept
        };
        let old = std::mem::take(self).code;
        let kept = Vec::from_iter(old.iter().rev().map(&mut is_kept));
        self.extend_with(|code| {
            let mut keep = |piece| {
                code.push(piece);
                code.len() - 1
            };
            let pieces = old.into_iter().zip(kept.into_iter().rev());
            pieces.map(|(piece, is_kept)| is_kept.then(|| keep(piece))).collect()
        })
    }

    /// The positions of the pieces that cover `address`, in no order.
    pub fn at(&self, address: u64) -> impl Iterator<Item = usize> {
        self.by_size.iter().flat_map(move |(&order, pieces)| {
            let lowest = address.saturating_sub(u64::MAX >> (63 - order));
            let near = pieces.range((lowest, 0)..=(address, usize::MAX));
            near.filter(move |&(_, &end)| address < end).map(|(&(_, position), _)| position)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_that_no_later_sample_can_be_in_is_forgotten() {
        let mut listing = Listing::default();
        let pieces = [(0..8, 1), (8..24, 1), (32..40, 1), (0..4, 2), (4..12, 3), (32..40, 9)];
        listing.extend_with(|code| {
            code.extend(pieces.map(|(addresses, time)| JitCode {
                addresses,
                since: time..time,
                name: "f".into(),
                lines: Box::default(),
            }));
        });
        assert_eq!(listing.forget_replaced(5), [None, Some(0), Some(1), Some(2), Some(3), Some(4)]);
        assert_eq!([2, 20].map(|address| Vec::from_iter(listing.at(address))), [[2], [0]]);
    }
}
