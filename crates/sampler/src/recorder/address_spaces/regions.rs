//! The executable memory of one process.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use rprof_address::{LoadBias, RuntimeAddress};
use rprof_profile::Unsampled;

/// The index of a library, whether or not it has a `LibraryId` in the profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LibraryIndex(pub usize);

impl LibraryIndex {
    pub const KERNEL: LibraryIndex = LibraryIndex(0);
    pub const UNMAPPED: LibraryIndex = LibraryIndex(1);
    /// How many are there from the start.
    pub(super) const RESERVED: usize = 2 + Unsampled::ALL.len();

    /// The one whose frame stands for cost without a sample.
    pub fn unsampled(cause: Unsampled) -> LibraryIndex {
        LibraryIndex(2 + cause as usize)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    pub start: RuntimeAddress,
    pub end: RuntimeAddress,
    /// It leads to what the library's frames hold: see `LibraryKind`.
    pub bias: LoadBias,
    pub library: LibraryIndex,
}

impl Region {
    pub fn addresses(&self) -> Range<RuntimeAddress> {
        self.start..self.end
    }
}

/// Sorted, and without overlaps.
#[derive(Clone, Debug, Default)]
pub struct Regions {
    regions: Vec<Region>,
    /// Changes whenever an address may have changed its meaning. Only clones share one.
    pub generation: u64,
}

impl Regions {
    pub fn at(&self, address: RuntimeAddress) -> Option<Region> {
        let index = self.regions.partition_point(|region| region.end <= address);
        self.regions.get(index).filter(|region| region.start <= address).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = Region> {
        self.regions.iter().copied()
    }

    /// The parts of regions that are in `addresses`.
    pub fn within(&self, addresses: Range<RuntimeAddress>) -> impl Iterator<Item = Region> {
        let Range { start, end } = addresses;
        let from_first =
            &self.regions[self.regions.partition_point(|region| region.end <= start)..];
        let overlapped = from_first.iter().take_while(move |region| region.start < end);
        overlapped.map(move |&it| Region { start: it.start.max(start), end: it.end.min(end), ..it })
    }

    pub fn count(&self) -> usize {
        self.regions.len()
    }

    /// `gone` are sorted. One that has been cut or replaced since stays.
    pub fn remove(&mut self, gone: &[Region]) {
        if !gone.is_empty() {
            let find = |region: &Region| gone.binary_search_by_key(&region.start, |it| it.start);
            self.regions.retain(|region| !find(region).is_ok_and(|index| gone[index] == *region));
            self.generation = new_generation();
        }
    }

    /// Gives the regions of one library to another.
    pub fn replace(&mut self, old: LibraryIndex, new: LibraryIndex) {
        self.regions.iter_mut().filter(|it| it.library == old).for_each(|it| it.library = new);
        self.generation = new_generation();
    }

    /// The kernel does not report unmapping, so a new region evicts whatever it overlaps.
    pub fn insert(&mut self, new: Region) {
        if new.start >= new.end {
            return;
        }
        let first = self.regions.partition_point(|region| region.end <= new.start);
        let last = self.regions.partition_point(|region| region.start < new.end);
        let overlapped = &self.regions[first..last];
        let before = overlapped.first().map(|&region| Region { end: new.start, ..region });
        let after = overlapped.last().map(|&region| Region { start: new.end, ..region });
        let parts = [before, Some(new), after].into_iter().flatten();
        self.regions.splice(first..last, parts.filter(|region| region.start < region.end));
        self.generation = new_generation();
    }
}

fn new_generation() -> u64 {
    static LATEST: AtomicU64 = AtomicU64::new(0);
    LATEST.fetch_add(1, Ordering::Relaxed) + 1
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn an_address_belongs_to_its_latest_mapping(
            ranges in proptest::collection::vec((0..40u64, 0..40u64), 0..12)
        ) {
            let mut regions = Regions::default();
            for (index, &(start, end)) in ranges.iter().enumerate() {
                regions.insert(Region { start: RuntimeAddress(start), end: RuntimeAddress(end), bias: LoadBias::NONE, library: LibraryIndex(index) });
            }
            for address in 0..40 {
                let latest = ranges.iter().rposition(|&(start, end)| (start..end).contains(&address));
                prop_assert_eq!(regions.at(RuntimeAddress(address)).map(|region| region.library.0), latest);
            }
        }
    }
}
