//! What one file says of a process's code.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use rangemap::RangeSet;

use super::JitCode;
use super::archive::{Archive, Block};
use super::succession::Succession;

/// How many bytes stay in memory from one segment to the next, and within one. The latter is more
/// than ends a segment, so that a runtime that reuses its addresses needs no archive.
const MOST_KEPT: u64 = 8 << 20;
const MOST_HELD: u64 = 128 << 20;

/// The archive is read no further for an address that has had so many pieces since.
const LONGEST_HISTORY: usize = 256;

#[derive(Default)]
pub(super) struct Listing {
    /// The latest pieces, in the order of the file.
    held: Vec<JitCode>,
    /// Their positions, by the order of their size and then by start. A search of each order finds
    /// what covers an address, however the pieces overlap.
    by_size: BTreeMap<u32, BTreeMap<(u64, usize), u64>>,
    /// The earlier ones.
    archive: Option<Archive>,
    count: u64,
    /// Of all that it has ever had, and of those since the latest that went to the archive.
    pub footprint: u64,
    held_footprint: u64,
}

impl Listing {
    /// How many pieces it has ever had, which is the serial of the next.
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn push(&mut self, code: JitCode) {
        self.footprint += code.footprint();
        self.held_footprint += code.footprint();
        self.held.push(JitCode { serial: self.count, ..code });
        self.index(self.held.len() - 1);
        self.count += 1;
        if self.held_footprint > MOST_HELD {
            self.archive_held();
        }
    }

    fn index(&mut self, position: usize) {
        let Range { start, end } = self.held[position].addresses;
        if let Some(order) = (end - start).checked_ilog2() {
            self.by_size.entry(order).or_default().insert((start, position), end);
        }
    }

    /// Forgets the pieces that later ones had covered wholly by `time`, and archives the rest if
    /// they are many.
    pub fn shrink(&mut self, time: u64) {
        let mut covered = RangeSet::new();
        let is_kept = |code: &JitCode| {
            let is_kept = covered.gaps(&code.addresses).next().is_some();
            if is_kept && code.since.end <= time {
                covered.insert(code.addresses.clone());
            }
            is_kept
        };
        self.by_size.clear();
        self.held = std::mem::take(&mut self.held).into_iter().rev().filter(is_kept).collect();
        self.held.reverse();
        self.held_footprint = self.held.iter().map(JitCode::footprint).sum();
        if self.held_footprint > MOST_KEPT {
            self.archive_held();
        }
        (0..self.held.len()).for_each(|position| self.index(position));
    }

    fn archive_held(&mut self) {
        // If this fails, it is tried again only after as much more.
        self.held_footprint = 0;
        let mut add = || {
            let archive = self.archive.take().map_or_else(Archive::new, io::Result::Ok)?;
            self.archive.insert(archive).add(&self.held)
        };
        match add() {
            Ok(()) => (self.held, self.by_size) = Default::default(),
            Err(error) => log::debug!("the names of generated code stay in memory: {error}"),
        }
    }

    /// The pieces that can have been at `address` from `time` on, as [`Succession::into_sorted`]
    /// gives them.
    pub fn at(&self, address: u64, time: u64) -> Vec<JitCode> {
        let held = self.by_size.iter().flat_map(|(&order, pieces)| {
            let lowest = address.saturating_sub(u64::MAX >> (63 - order));
            let near = pieces.range((lowest, 0)..=(address, usize::MAX));
            near.filter(|&(_, &end)| address < end).map(|(&(_, position), _)| &self.held[position])
        });
        let serial_if_before = |it: &JitCode| (it.since.end <= time).then_some(it.serial);
        let first = held.clone().filter_map(serial_if_before).max().unwrap_or(0);
        let mut succession = Succession::default();
        succession.begin_at(first);
        held.filter(|it| it.serial >= first).for_each(|it| succession.add(it.clone()));
        for block in self.archive.iter().flat_map(Archive::blocks) {
            let first = succession.first;
            if block.addresses.contains(&address) && block.last_serial >= first {
                let found = self.read(block, |it, serial| it.contains(&address) && serial >= first);
                let before = found.iter().filter_map(serial_if_before).max();
                before.into_iter().for_each(|serial| succession.begin_at(serial));
                found.into_iter().for_each(|piece| succession.add(piece));
                succession.keep_latest(LONGEST_HISTORY);
            }
        }
        // Those that were not read may be of any time.
        succession.unclear_since = succession.unclear_since.map(|_| 0);
        succession.into_sorted()
    }

    /// The pieces from the serial `first` on, in no order.
    pub fn later(&self, first: u64) -> impl Iterator<Item = JitCode> {
        let blocks = self.archive.iter().flat_map(Archive::blocks);
        let blocks = blocks.filter(move |block| block.last_serial >= first);
        let archived = blocks.flat_map(move |block| self.read(block, |_, serial| serial >= first));
        let held = &self.held[self.held.partition_point(|code| code.serial < first)..];
        archived.chain(held.iter().cloned())
    }

    fn read(&self, block: &Block, is_wanted: impl Fn(Range<u64>, u64) -> bool) -> Vec<JitCode> {
        let read = self.archive.as_ref().expect("it has a block").read(block, is_wanted);
        let log = |error: &_| log::debug!("some names of generated code are lost: {error}");
        read.inspect_err(log).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::jit::UNCLEAR;

    fn serials(code: impl IntoIterator<Item = JitCode>) -> Vec<u64> {
        code.into_iter().map(|piece| piece.serial).collect()
    }

    #[test]
    fn only_code_that_no_later_sample_can_be_in_is_forgotten() {
        let mut listing = Listing::default();
        let pieces = [(0..8, 1), (8..24, 1), (32..40, 1), (0..4, 2), (4..12, 3), (32..40, 9)];
        for (addresses, time) in pieces {
            listing.push(JitCode::new(addresses, time..time, "f".into()));
        }
        listing.shrink(5);
        assert_eq!(serials(listing.later(0)), [1, 2, 3, 4, 5]);
        assert_eq!([2, 20].map(|address| serials(listing.at(address, 5))), [[3], [1]]);
    }

    #[test]
    fn ever_new_addresses_leave_memory_and_keep_their_names() {
        let mut listing = Listing::default();
        for at in 0..MOST_KEPT / 256 {
            listing.push(JitCode::new(16 * at..16 * at + 8, 0..0, format!("f\"{at}").into()));
        }
        listing.shrink(1);
        assert!(listing.held.is_empty());
        assert_eq!(&*listing.at(16 * 777 + 7, 1)[0].name, "f\"777");
        assert!(listing.at(16 * 777 + 8, 1).is_empty());
    }

    #[test]
    fn a_very_long_history_begins_with_doubt() {
        let mut listing = Listing::default();
        (1..=1000).for_each(|time| listing.push(JitCode::new(0..8, time..time, "f".into())));
        listing.archive_held();
        let pieces = listing.at(4, 0);
        assert_eq!((&*pieces[0].name, pieces[0].since.clone()), (UNCLEAR, 0..745));
        assert!(pieces[1..].iter().map(|it| it.since.start).eq(745..=1000));
        assert_eq!(serials(listing.at(4, 999)), [998, 999]);
    }

    proptest! {
        #[test]
        fn the_archive_changes_no_answer(
            pieces in prop::collection::vec((0..300_u64, 0..40_u64, prop::bool::weighted(0.02)), 0..300),
            (address, time) in (0..340_u64, 0..300_u64),
        ) {
            let (mut plain, mut archived) = (Listing::default(), Listing::default());
            for (since, (start, size, archives)) in (0..).zip(pieces) {
                let code = JitCode::new(start..start + size, since..since, "f".into());
                plain.push(code.clone());
                archived.push(code);
                if archives {
                    archived.archive_held();
                }
            }
            prop_assert_eq!(serials(archived.at(address, time)), serials(plain.at(address, time)));
            let mut later = serials(archived.later(time));
            later.sort_unstable();
            prop_assert_eq!(later, serials(plain.later(time)));
        }
    }
}
