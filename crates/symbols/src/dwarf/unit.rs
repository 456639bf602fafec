//! A compilation unit, and the entries in it.

use std::fmt;
use std::sync::{Arc, Once};

use gimli::{Abbreviation, AttributeValue, DwLang, EntriesRaw, Range, UnitOffset, UnitRef};

use super::{Bytes, Dwarf};

type Value<'a> = AttributeValue<Bytes<'a>>;

/// The file that a unit is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum DwarfFile {
    Main,
    /// The file that `dwz` makes of what several binaries share.
    Shared,
    /// A `.dwo` or `.dwp` file. The unit goes by the offset of its skeleton.
    Split,
}

/// A unit's file, and its offset there.
pub(super) type UnitId = (DwarfFile, usize);

pub(super) struct Unit<'a> {
    pub id: UnitId,
    pub dwarf: Arc<Dwarf<'a>>,
    pub inner: gimli::Unit<Bytes<'a>>,
    pub language: Option<DwLang>,
    damage_logged: Once,
}

/// The attributes of an entry that say where code is, and what it is called.
#[derive(Default)]
pub(super) struct Attributes<'a> {
    pub low_pc: Option<Value<'a>>,
    high_pc: Option<Value<'a>>,
    ranges: Option<Value<'a>>,
    /// The entry that this one is an instance or the definition of, or that a call site calls.
    pub origin: Option<Value<'a>>,
    pub name: Option<Value<'a>>,
    pub linkage_name: Option<Value<'a>>,
    pub is_external: bool,
    pub is_artificial: bool,
    pub decl_file: Option<u64>,
    pub decl_line: Option<u32>,
    pub call_file: Option<u64>,
    pub call_line: u32,
    pub call_pc: Option<Value<'a>>,
    pub language: Option<DwLang>,
    pub addr_base: usize,
    pub rnglists_base: usize,
}

impl<'a> Attributes<'a> {
    pub fn read(
        entries: &mut EntriesRaw<Bytes<'a>>,
        abbreviation: &Abbreviation,
    ) -> gimli::Result<Self> {
        let mut all = Self::default();
        for &spec in abbreviation.attributes() {
            let attribute = entries.read_attribute(spec)?;
            let value = || Some(attribute.value());
            let line = || attribute.udata_value().and_then(|line| line.try_into().ok());
            match spec.name() {
                // `DW_TAG_GNU_call_site` has the former for the latter.
                gimli::DW_AT_low_pc | gimli::DW_AT_call_return_pc => all.low_pc = value(),
                gimli::DW_AT_high_pc => all.high_pc = value(),
                gimli::DW_AT_ranges => all.ranges = value(),
                gimli::DW_AT_abstract_origin
                | gimli::DW_AT_specification
                | gimli::DW_AT_call_origin => all.origin = value(),
                gimli::DW_AT_call_pc => all.call_pc = value(),
                gimli::DW_AT_name => all.name = value(),
                gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => {
                    all.linkage_name = value();
                }
                gimli::DW_AT_external => all.is_external = value() == Some(Value::Flag(true)),
                gimli::DW_AT_artificial => all.is_artificial = value() == Some(Value::Flag(true)),
                gimli::DW_AT_decl_file => all.decl_file = attribute.udata_value(),
                gimli::DW_AT_decl_line => all.decl_line = line(),
                gimli::DW_AT_call_file => all.call_file = attribute.udata_value(),
                gimli::DW_AT_call_line => all.call_line = line().unwrap_or(0),
                gimli::DW_AT_language => all.language = attribute.u16_value().map(DwLang),
                gimli::DW_AT_addr_base | gimli::DW_AT_GNU_addr_base => {
                    all.addr_base = attribute.offset_value().unwrap_or(0);
                }
                gimli::DW_AT_rnglists_base => {
                    all.rnglists_base = attribute.offset_value().unwrap_or(0);
                }
                _ => {}
            }
        }
        Ok(all)
    }

    pub fn at(unit: &gimli::Unit<Bytes<'a>>, offset: Option<UnitOffset>) -> gimli::Result<Self> {
        let mut entries = unit.entries_raw(offset)?;
        let null = gimli::Error::NoEntryAtGivenOffset(entries.next_offset().0 as u64);
        let abbreviation = entries.read_abbreviation()?.ok_or(null)?;
        Self::read(&mut entries, abbreviation)
    }

    /// Visits the addresses of the entry's code. Linkers move the code that they discard to
    /// address 0 or near it, so nothing below `code_start` counts.
    pub fn each_range(
        &self,
        unit: UnitRef<Bytes<'a>>,
        code_start: u64,
        mut visit: impl FnMut(Range),
    ) -> gimli::Result<()> {
        let mut visit_live = |range: Range| {
            if code_start <= range.begin && range.begin < range.end {
                visit(range);
            }
        };
        let address = |value: Option<_>| value.map_or(Ok(None), |it| unit.attr_address(it));
        if let Some(ranges) = self.ranges {
            for range in unit.attr_ranges(ranges)?.into_iter().flatten() {
                visit_live(range?);
            }
        } else if let Some(begin) = address(self.low_pc)? {
            let end = match self.high_pc {
                Some(Value::Udata(size)) => begin.checked_add(size),
                high_pc => address(high_pc)?,
            };
            visit_live(Range { begin, end: end.unwrap_or(begin) });
        }
        Ok(())
    }
}

impl<'a> Unit<'a> {
    pub fn new(id: UnitId, dwarf: Arc<Dwarf<'a>>, inner: gimli::Unit<Bytes<'a>>) -> Self {
        let language = Attributes::at(&inner, None).ok().and_then(|root| root.language);
        Self { id, dwarf, inner, language, damage_logged: Once::new() }
    }

    /// Logs the first error in the unit. What was read before it is kept.
    pub fn undamaged<T>(&self, result: gimli::Result<T>) -> Option<T> {
        let log = |error: &_| log::debug!("{self} is damaged: {error}");
        result.inspect_err(|error| self.damage_logged.call_once(|| log(error))).ok()
    }

    pub fn as_ref(&self) -> UnitRef<'_, Bytes<'a>> {
        self.inner.unit_ref(&self.dwarf)
    }

    pub fn string(&self, value: Option<Value<'a>>) -> Option<&'a [u8]> {
        Some(self.undamaged(self.as_ref().attr_string(value?))?.slice())
            .filter(|text| !text.is_empty())
    }

    /// The path of an entry in the unit's table of files.
    pub fn path(&self, index: u64) -> Option<std::path::PathBuf> {
        let header = self.inner.line_program.as_ref()?.header();
        // Before DWARF 5, 0 stands for no file.
        let file = header.file(index).filter(|_| index > 0 || header.version() >= 5)?;
        let directory = file.directory(header).filter(|_| file.directory_index() != 0);
        let parts = [
            self.inner.comp_dir.map(|it| it.slice()),
            self.string(directory),
            Some(self.string(Some(file.path_name()))?),
        ];
        Some(parts.into_iter().flatten().map(crate::find::path_from).collect())
    }
}

impl fmt::Display for Unit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.inner.name.map(|name| name.to_string_lossy()).unwrap_or_default();
        write!(f, "DWARF unit {name:?} at {:#x}", self.id.1)
    }
}

/// Goes through entries in order, decoding as little as it can.
pub(super) struct DieCursor<'u, 'a> {
    unit: &'u Unit<'a>,
    entries: EntriesRaw<'u, Bytes<'a>>,
    /// Of the next entry, below the first.
    depth: isize,
}

/// An entry whose attributes are yet to be read or skipped.
pub(super) struct Entry<'u> {
    pub offset: UnitOffset,
    pub depth: isize,
    pub abbreviation: &'u Abbreviation,
}

impl Entry<'_> {
    pub fn has_code(&self) -> bool {
        let mut names = self.abbreviation.attributes().iter().map(|spec| spec.name());
        names.any(|name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
    }
}

impl<'u, 'a> DieCursor<'u, 'a> {
    /// Over the entry at `offset`, or the unit's root, and all below it.
    pub fn new(unit: &'u Unit<'a>, offset: Option<UnitOffset>) -> Option<Self> {
        Some(Self { unit, entries: unit.undamaged(unit.inner.entries_raw(offset))?, depth: 0 })
    }

    pub fn next(&mut self) -> Option<Entry<'u>> {
        while self.depth >= 0 && !self.entries.is_empty() {
            let (offset, depth) = (self.entries.next_offset(), self.depth);
            let abbreviation = self.unit.undamaged(self.entries.read_abbreviation())?;
            self.depth +=
                abbreviation.map_or(-1, |abbreviation| abbreviation.has_children().into());
            if self.depth == 0 {
                self.depth = -1;
            }
            if let Some(abbreviation) = abbreviation {
                return Some(Entry { offset, depth, abbreviation });
            }
        }
        None
    }

    pub fn read(&mut self, entry: &Entry) -> Option<Attributes<'a>> {
        self.unit.undamaged(Attributes::read(&mut self.entries, entry.abbreviation))
    }

    pub fn skip(&mut self, entry: &Entry) -> Option<()> {
        self.unit.undamaged(self.entries.skip_attributes(entry.abbreviation.attributes()))
    }

    /// Skips the entry's children too if it says where they end, as gcc's entries do.
    pub fn skip_subtree(&mut self, entry: &Entry) -> Option<()> {
        let specs = entry.abbreviation.attributes();
        let position = match entry.abbreviation.has_children() && entry.depth > 0 {
            true => specs.iter().rposition(|spec| spec.name() == gimli::DW_AT_sibling),
            false => None,
        };
        let Some(position) = position else { return self.skip(entry) };
        self.unit.undamaged(self.entries.skip_attributes(&specs[..position]))?;
        match self.unit.undamaged(self.entries.read_attribute(specs[position]))?.raw_value() {
            Value::UnitRef(sibling) if sibling >= self.entries.next_offset() => {
                self.entries = self.unit.undamaged(self.unit.inner.entries_raw(Some(sibling)))?;
                self.depth = entry.depth;
                Some(())
            }
            _ => self.unit.undamaged(self.entries.skip_attributes(&specs[position + 1..])),
        }
    }

    /// Like [`Self::skip_subtree`], but reads the attributes.
    pub fn read_and_skip_subtree(&mut self, entry: &Entry) -> Option<Attributes<'a>> {
        let attributes = Attributes::read(&mut self.entries.clone(), entry.abbreviation);
        self.skip_subtree(entry).and(self.unit.undamaged(attributes))
    }
}
