//! The DWARF sections of one file. The large ones are expanded only as far as the units in use.

use std::convert::Infallible;
use std::sync::Arc;

use gimli::{DebugAbbrev, DebugInfo, DebugInfoOffset, LittleEndian, Reader, SectionId, UnitHeader};

use super::{Bytes, Dwarf};
use crate::Binary;

pub(super) struct Sections<'a> {
    pub binary: &'a Binary,
    shared: Option<Arc<Dwarf<'a>>>,
    /// The offsets of the first units, and of the end of the last of them.
    bounds: Vec<usize>,
    /// How many units have been opened or stepped over.
    visits: usize,
}

pub(super) fn bytes(slice: &[u8]) -> Bytes<'_> {
    Bytes::new(slice, LittleEndian)
}

/// Loads the sections that names need, each by `load`.
pub(super) fn load<'a>(load: impl Fn(SectionId) -> &'a [u8]) -> Dwarf<'a> {
    use SectionId::*;
    let Ok(dwarf) = Dwarf::load(|id| {
        let unused = matches!(
            id,
            DebugAranges
                | DebugLoc
                | DebugLocLists
                | DebugMacinfo
                | DebugMacro
                | DebugNames
                | DebugTypes
        );
        Ok::<_, Infallible>(bytes(if unused { &[] } else { load(id) }))
    });
    dwarf
}

impl<'a> Sections<'a> {
    pub fn new(binary: &'a Binary, shared: Option<&Sections<'a>>) -> Self {
        let shared = shared.map(|shared| Arc::new(shared.tables()));
        Self { binary, shared, bounds: vec![0], visits: 0 }
    }

    /// The sections that units only point into.
    pub fn tables(&self) -> Dwarf<'a> {
        let mut dwarf = load(|id| match id {
            SectionId::DebugInfo | SectionId::DebugAbbrev | SectionId::DebugLine => &[],
            _ => self.binary.data(id.name()),
        });
        dwarf.sup.clone_from(&self.shared);
        dwarf
    }

    /// A section up to the end of the unit or line program at `offset`.
    fn through(&self, section: &str, offset: usize) -> gimli::Result<&'a [u8]> {
        let mut rest = bytes(self.binary.data_prefix(section, offset.saturating_add(12)));
        rest.skip(offset)?;
        let (length, format) = rest.read_initial_length()?;
        let end = (offset + usize::from(format.initial_length_size())).saturating_add(length);
        Ok(bytes(self.binary.data_prefix(section, end)).split(end)?.slice())
    }

    pub fn header(&self, offset: usize) -> gimli::Result<UnitHeader<Bytes<'a>>> {
        let info = DebugInfo::from(bytes(self.through(".debug_info", offset)?));
        info.header_from_offset(DebugInfoOffset(offset))
    }

    /// Logs an error in the unit at `offset`.
    pub fn undamaged<T>(&self, offset: usize, result: gimli::Result<T>) -> Option<T> {
        let binary = self.binary;
        result.inspect_err(|error| log::debug!("{binary}: DWARF unit {offset:#x}: {error}")).ok()
    }

    /// The offset of the unit with this index.
    pub fn nth_unit(&mut self, index: usize) -> Option<usize> {
        while self.bounds.len() <= index + 1 {
            let end = self.through(".debug_info", *self.bounds.last()?).ok()?.len();
            self.bounds.push(end);
            self.count_visit();
        }
        Some(self.bounds[index])
    }

    /// For when [`Self::nth_unit`] has found no more.
    pub fn log_unread_end(&self) {
        let (binary, size) = (self.binary, self.binary.data(".debug_info").len());
        if let Some(end) = self.bounds.last().filter(|&&end| end < size) {
            log::debug!("{binary}: .debug_info has a bad unit length at {end:#x}, and ends there");
        }
    }

    /// Units are read once, and the kernel maps many pages for each one that is touched, so they
    /// would add up to most of the file.
    fn count_visit(&mut self) {
        self.visits += 1;
        if self.visits.is_multiple_of(32) {
            self.binary.release(".debug_info");
            self.binary.release(".debug_line");
        }
    }

    /// The offset of the unit that holds `offset`.
    pub fn unit_around(&mut self, offset: usize) -> Option<usize> {
        while *self.bounds.last()? <= offset {
            self.nth_unit(self.bounds.len() - 1)?;
        }
        Some(self.bounds[self.bounds.partition_point(|&start| start <= offset) - 1])
    }

    /// Opens a unit. The sections that come with it hold no other unit.
    pub fn unit(&mut self, offset: usize) -> gimli::Result<(Dwarf<'a>, gimli::Unit<Bytes<'a>>)> {
        self.count_visit();
        let header = self.header(offset)?;
        let mut dwarf = self.tables();
        dwarf.debug_info = bytes(&self.through(".debug_info", offset)?[offset..]).into();
        let table = self.abbreviations_from(header.debug_abbrev_offset().0)?;
        let abbreviations = Arc::new(parse_abbreviations(table)?);
        dwarf.abbreviations_cache.set::<Bytes>(header.debug_abbrev_offset(), abbreviations.clone());
        let root = header.entry(&abbreviations, header.root_offset())?;
        if let Some(gimli::AttributeValue::DebugLineRef(lines)) =
            root.attr_value(gimli::DW_AT_stmt_list)
        {
            dwarf.debug_line = bytes(self.through(".debug_line", lines.0)?).into();
        }
        let unit = gimli::Unit::new_with_abbreviations(&dwarf, header, abbreviations)?;
        Ok((dwarf, unit))
    }

    /// A table does not say how long it is, so it is expanded until its end is in sight.
    fn abbreviations_from(&self, offset: usize) -> gimli::Result<&'a [u8]> {
        let mut wanted: usize = 8 << 10;
        loop {
            let section = self.binary.data_prefix(".debug_abbrev", offset.saturating_add(wanted));
            let mut table = bytes(section);
            table.skip(offset)?;
            if !self.binary.is_compressed(".debug_abbrev")
                || table.len() < wanted
                || skip_abbreviations(table).is_ok()
            {
                return Ok(table.slice());
            }
            wanted = table.len().saturating_mul(2);
        }
    }

    /// Only the abbreviation of the unit's root, which is much quicker to parse than all.
    pub fn root_abbreviation(
        &self,
        unit: &UnitHeader<Bytes<'a>>,
    ) -> gimli::Result<gimli::Abbreviations> {
        let wanted = unit.range_from(unit.root_offset()..)?.read_uleb128()?;
        let mut table = bytes(self.abbreviations_from(unit.debug_abbrev_offset().0)?);
        loop {
            let start = table.slice();
            let code = table.read_uleb128()?;
            if code == 0 {
                return Err(gimli::Error::InvalidAbbreviationCode(wanted));
            }
            skip_abbreviation(&mut table)?;
            if code == wanted {
                return parse_abbreviations(&start[..start.len() - table.len()]);
            }
        }
    }
}

fn parse_abbreviations(table: &[u8]) -> gimli::Result<gimli::Abbreviations> {
    DebugAbbrev::from(bytes(table)).abbreviations(gimli::DebugAbbrevOffset(0))
}

/// Skips to the code 0 that ends a table.
fn skip_abbreviations(mut table: Bytes) -> gimli::Result<()> {
    while table.read_uleb128()? != 0 {
        skip_abbreviation(&mut table)?;
    }
    Ok(())
}

/// Skips a tag, the flag for children, and pairs of attribute and form up to a pair of zeros.
fn skip_abbreviation(table: &mut Bytes) -> gimli::Result<()> {
    table.skip_leb128()?;
    table.skip(1)?;
    loop {
        match (table.read_uleb128()?, table.read_uleb128()?) {
            (0, 0) => return Ok(()),
            (_, form) if form == u64::from(gimli::DW_FORM_implicit_const.0) => {
                table.skip_leb128()?
            }
            _ => {}
        }
    }
}
