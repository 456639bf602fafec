//! The sorted table of FDEs in `.eh_frame_hdr`.

use crate::Section;

/// The table as every linker encodes it. gimli would decode it anew at each step of a search.
#[derive(Clone, Copy)]
pub struct SearchTable<'a> {
    base: u64,
    /// The start of a function and the address of its FDE, from `base`.
    rows: &'a [[[u8; 4]; 2]],
}

pub struct TableRow {
    /// The function's first address.
    pub start: u64,
    /// The address of its FDE.
    pub fde: u64,
}

impl<'a> SearchTable<'a> {
    /// `None` unless the rows are `DW_EH_PE_datarel | DW_EH_PE_sdata4`.
    pub fn of(header: Section<'a>) -> Option<Self> {
        const VERSION_AND_ENCODINGS: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        let &[VERSION_AND_ENCODINGS, _, count, ref rows @ ..] = header.bytes.as_chunks().0 else {
            return None;
        };
        let rows = rows.as_chunks().0.get(..u32::from_le_bytes(count) as usize)?;
        Some(Self { base: header.address, rows })
    }

    /// The row of the only FDE that can cover `address`.
    pub fn search(&self, address: u64) -> Option<TableRow> {
        let count = self.rows.partition_point(|&[start, _]| self.address(start) <= address);
        let &[start, fde] = self.rows[..count].last()?;
        Some(TableRow { start: self.address(start), fde: self.address(fde) })
    }

    fn address(&self, field: [u8; 4]) -> u64 {
        self.base.wrapping_add_signed(i32::from_le_bytes(field).into())
    }
}

/// Narrows a search to a few rows. In a large table, most steps of a binary search miss the cache.
pub(super) struct RowIndex {
    /// The code from `first` on is divided into buckets of `1 << shift` bytes.
    first: u64,
    shift: u32,
    /// How many rows start before each bucket.
    rows_before: Vec<u32>,
}

impl RowIndex {
    const ROWS_PER_BUCKET: usize = 8;

    pub fn new(table: SearchTable) -> Self {
        let starts = || table.rows.iter().map(|&[start, _]| table.address(start));
        let first = starts().next().unwrap_or(0);
        let span = starts().next_back().unwrap_or(0).saturating_sub(first);
        let buckets = table.rows.len() / Self::ROWS_PER_BUCKET + 1;
        let shift = (span / buckets as u64).checked_ilog2().map_or(0, |log| log.min(62) + 1);
        let mut index = Self { first, shift, rows_before: Vec::with_capacity(buckets) };
        for (row, start) in (0..).zip(starts()) {
            let bucket = index.bucket(start).min(buckets);
            index.rows_before.resize(index.rows_before.len().max(bucket + 1), row);
        }
        index
    }

    fn bucket(&self, address: u64) -> usize {
        (address.saturating_sub(self.first) >> self.shift) as usize
    }

    /// The part of `table` in which a search for `address` ends.
    pub fn near<'a>(&self, table: SearchTable<'a>, address: u64) -> Option<SearchTable<'a>> {
        let bucket = self.bucket(address).min(self.rows_before.len().checked_sub(1)?);
        let start = (self.rows_before[bucket] as usize).saturating_sub(1);
        let end = self.rows_before.get(bucket + 1).map_or(table.rows.len(), |&end| end as usize);
        Some(SearchTable { rows: table.rows.get(start..end)?, ..table })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_index_changes_no_answer(starts in prop::collection::btree_set(-500..500i32, 0..99)) {
            let rows = Vec::from_iter(starts.iter().map(|start| [start.to_le_bytes(); 2]));
            let table = SearchTable { base: 600, rows: &rows };
            let index = RowIndex::new(table);
            for address in 0..1200 {
                let start = |table: SearchTable| Some(table.search(address)?.start);
                prop_assert_eq!(index.near(table, address).and_then(start), start(table));
            }
        }
    }
}
