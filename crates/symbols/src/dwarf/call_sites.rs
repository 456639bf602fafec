//! The function that each call names in the source. After code folding, its instruction cannot tell.

use std::ops::Range;

use gimli::{AttributeValue, UnitOffset};
use rustc_hash::FxHashMap;

use super::Bytes;
use super::unit::{DieCursor, Unit};

/// The `DW_AT_call_origin` of each call in a function.
#[derive(Default)]
pub(super) struct CallSites<'a> {
    by_end: FxHashMap<u64, AttributeValue<Bytes<'a>>>,
    /// clang gives a tail call's own address.
    by_start: FxHashMap<u64, AttributeValue<Bytes<'a>>>,
}

impl<'a> CallSites<'a> {
    pub fn read(unit: &Unit<'a>, function: UnitOffset) -> Self {
        let mut sites = Self::default();
        // What comes before any damage is kept.
        let mut scan = || {
            let mut cursor = DieCursor::new(unit, Some(function))?;
            while let Some(entry) = cursor.next() {
                if !matches!(
                    entry.abbreviation.tag(),
                    gimli::DW_TAG_call_site | gimli::DW_TAG_GNU_call_site
                ) {
                    cursor.skip(&entry)?;
                    continue;
                }
                let site = cursor.read_and_skip_subtree(&entry)?;
                let address = |value| unit.as_ref().attr_address(value).ok()?;
                sites.by_end.extend(site.low_pc.and_then(address).zip(site.origin));
                sites.by_start.extend(site.call_pc.and_then(address).zip(site.origin));
            }
            Some(())
        };
        scan();
        sites
    }

    pub fn origin(&self, call: &Range<u64>) -> Option<AttributeValue<Bytes<'a>>> {
        self.by_start.get(&call.start).or_else(|| self.by_end.get(&call.end)).copied()
    }
}
