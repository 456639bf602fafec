//! What one file says of a process's code.

use std::collections::BTreeMap;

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

    /// The positions of the pieces that cover `address`, in no order.
    pub fn at(&self, address: u64) -> impl Iterator<Item = usize> {
        self.by_size.iter().flat_map(move |(&order, pieces)| {
            let lowest = address.saturating_sub(u64::MAX >> (63 - order));
            let near = pieces.range((lowest, 0)..=(address, usize::MAX));
            near.filter(move |&(_, &end)| address < end).map(|(&(_, position), _)| position)
        })
    }
}
