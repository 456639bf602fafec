//! Finds units, by address or by reference, and opens each on its first use.

use std::sync::Arc;

use gimli::{AttributeValue, DebugAranges, Range, UnitOffset};
use rustc_hash::{FxHashMap, FxHashSet};

use super::intervals::{Intervals, MAX_RANGES};
use super::sections::{self, Sections, bytes};
use super::unit::{Attributes, DwarfFile, Unit, UnitId};
use super::{Bytes, Dwarf};
use crate::Binary;
use crate::find::{SplitDwarfFiles, path_from};

pub(super) struct Units<'a> {
    main: Sections<'a>,
    shared: Option<Sections<'a>>,
    split_dwarf: &'a SplitDwarfFiles,
    /// The `.dwp` file, once it has been looked for.
    package: Option<Option<gimli::DwarfPackage<Bytes<'a>>>>,
    open: FxHashMap<UnitId, Option<Arc<Unit<'a>>>>,
    /// The units in `.debug_aranges`.
    listed: Intervals<usize>,
    listed_units: FxHashSet<usize>,
    /// The rest, once an address was missing from the list. clang and Go write no list.
    unlisted: Option<Intervals<usize>>,
    pub code_start: u64,
    /// False if a file that the units refer to was missing.
    pub complete: bool,
}

impl<'a> Units<'a> {
    pub fn new(binary: &'a Binary, split_dwarf: &'a SplitDwarfFiles) -> Self {
        let shared = split_dwarf.shared(binary).map(|file| Sections::new(file, None));
        let code_start = binary.code_start();
        let (mut listed, mut listed_units) = (Vec::new(), FxHashSet::default());
        let sets = DebugAranges::from(bytes(binary.data(".debug_aranges"))).headers();
        let log = |error: &_| log::debug!("{binary}: .debug_aranges is damaged: {error}");
        for set in sets.map_while(|set| set.inspect_err(log).ok()) {
            let unit = set.debug_info_offset().0;
            listed_units.insert(unit);
            let ranges = set.entries().flatten().map(|entry| entry.range());
            let live = ranges.filter(|range| code_start <= range.begin && range.begin < range.end);
            listed.extend(live.map(|range| (range, unit)));
        }
        Self {
            complete: shared.is_some() || binary.shared_link().is_none(),
            main: Sections::new(binary, shared.as_ref()),
            shared,
            split_dwarf,
            package: None,
            open: FxHashMap::default(),
            listed: Intervals::new(listed),
            listed_units,
            unlisted: None,
            code_start,
        }
    }

    /// The unit whose code holds `address`. `search` allows a visit to every unit.
    pub fn at(&mut self, address: u64, search: bool) -> Option<Arc<Unit<'a>>> {
        let mut found = self.listed.at(address).next();
        if found.is_none() {
            if search && self.unlisted.is_none() {
                self.unlisted = Some(self.search_unlisted());
            }
            found = self.unlisted.as_ref()?.at(address).next();
        }
        self.get((DwarfFile::Main, found?.1))
    }

    fn search_unlisted(&mut self) -> Intervals<usize> {
        let tables = self.main.tables();
        let mut ranges = Vec::new();
        for index in 0.. {
            let Some(offset) = self.main.nth_unit(index) else { break };
            if !self.listed_units.contains(&offset) && ranges.len() < MAX_RANGES {
                let read =
                    self.each_range_of(offset, &tables, |range| ranges.push((range, offset)));
                self.main.undamaged(offset, read);
            }
        }
        self.main.log_unread_end();
        Intervals::new(ranges)
    }

    /// Reads the ranges of a unit without the cost of opening it.
    fn each_range_of(
        &self,
        offset: usize,
        tables: &Dwarf<'a>,
        visit: impl FnMut(Range),
    ) -> gimli::Result<()> {
        let header = self.main.header(offset)?;
        let mut unit = gimli::Unit {
            abbreviations: Arc::new(self.main.root_abbreviation(&header)?),
            header,
            name: None,
            comp_dir: None,
            low_pc: 0,
            str_offsets_base: gimli::DebugStrOffsetsBase(0),
            addr_base: gimli::DebugAddrBase(0),
            loclists_base: gimli::DebugLocListsBase(0),
            rnglists_base: gimli::DebugRngListsBase(0),
            line_program: None,
            dwo_id: None,
        };
        let root = Attributes::at(&unit, None)?;
        unit.addr_base.0 = root.addr_base;
        unit.rnglists_base.0 = root.rnglists_base;
        unit.low_pc = root.low_pc.and_then(|it| tables.attr_address(&unit, it).ok()?).unwrap_or(0);
        root.each_range(unit.unit_ref(tables), self.code_start, visit)
    }

    fn sections(&mut self, file: DwarfFile) -> Option<&mut Sections<'a>> {
        match file {
            DwarfFile::Main => Some(&mut self.main),
            DwarfFile::Shared => self.shared.as_mut(),
            DwarfFile::Split => None,
        }
    }

    fn get(&mut self, id: UnitId) -> Option<Arc<Unit<'a>>> {
        if let Some(known) = self.open.get(&id) {
            return known.clone();
        }
        let opened = self.sections(id.0).and_then(|sections| {
            let unit = sections.unit(id.1);
            sections.undamaged(id.1, unit)
        });
        let unit = opened.map(|(dwarf, inner)| Arc::new(Unit::new(id, Arc::new(dwarf), inner)));
        self.open.insert(id, unit.clone());
        unit
    }

    /// The entry that an attribute in `unit` refers to.
    pub fn follow(
        &mut self,
        unit: &Arc<Unit<'a>>,
        reference: AttributeValue<Bytes<'a>>,
    ) -> Option<(Arc<Unit<'a>>, UnitOffset)> {
        let (file, offset) = match reference {
            AttributeValue::UnitRef(offset) => return Some((unit.clone(), offset)),
            AttributeValue::DebugInfoRef(offset) => (unit.id.0, offset.0),
            AttributeValue::DebugInfoRefSup(offset) => (DwarfFile::Shared, offset.0),
            _ => return None,
        };
        let start = self.sections(file)?.unit_around(offset)?;
        Some((self.get((file, start))?, UnitOffset(offset - start)))
    }

    /// The unit that has the entries of `unit`: itself, unless it is a skeleton.
    pub fn entries_of(&mut self, unit: &Arc<Unit<'a>>) -> Arc<Unit<'a>> {
        let Some(id) = unit.inner.dwo_id else { return unit.clone() };
        let split = self.packaged(unit, id).or_else(|| self.loose(unit, id));
        if split.is_none() {
            log::debug!("{}: no .dwo or .dwp file has {unit}", self.main.binary);
            self.complete = false;
        }
        split.map_or_else(|| unit.clone(), Arc::new)
    }

    fn packaged(&mut self, skeleton: &Unit<'a>, id: gimli::DwoId) -> Option<Unit<'a>> {
        let package = self.package.get_or_insert_with(|| {
            let file = self.split_dwarf.package(self.main.binary)?;
            let load = |id| Ok::<_, gimli::Error>(bytes(split_section(file, id)));
            gimli::DwarfPackage::load(load, bytes(&[]))
                .inspect_err(|error| log::debug!("{file} is damaged: {error}"))
                .ok()
        });
        split_unit(package.as_ref()?.find_cu(id, &skeleton.dwarf).ok()??, skeleton)
    }

    fn loose(&self, skeleton: &Unit<'a>, id: gimli::DwoId) -> Option<Unit<'a>> {
        let name = path_from(skeleton.string(skeleton.inner.dwo_name().ok()?)?);
        let directory = path_from(skeleton.inner.comp_dir.map_or(&[], |it| it.slice()));
        let file = self.split_dwarf.split(directory, name, |file| {
            let dwarf = sections::load(|id| split_section(file, id));
            find_split(&as_split(dwarf), id).is_some()
        })?;
        let mut dwarf = sections::load(|id| split_section(file, id));
        dwarf.make_dwo(&skeleton.dwarf);
        split_unit(dwarf, skeleton)
    }
}

fn split_section(file: &Binary, id: gimli::SectionId) -> &[u8] {
    id.dwo_name().map_or(&[], |name| file.data(name))
}

fn as_split(mut dwarf: Dwarf) -> Dwarf {
    dwarf.file_type = gimli::DwarfFileType::Dwo;
    dwarf
}

fn find_split<'a>(dwarf: &Dwarf<'a>, id: gimli::DwoId) -> Option<gimli::Unit<Bytes<'a>>> {
    let headers = dwarf.units().map_while(Result::ok);
    let code = headers.filter(|it| !matches!(it.type_(), gimli::UnitType::SplitType { .. }));
    code.filter_map(|header| dwarf.unit(header).ok()).find(|unit| unit.dwo_id == Some(id))
}

fn split_unit<'a>(mut dwarf: Dwarf<'a>, skeleton: &Unit<'a>) -> Option<Unit<'a>> {
    let mut inner = find_split(&dwarf, skeleton.inner.dwo_id?)?;
    inner.copy_relocated_attributes(&skeleton.inner);
    // The table of files stays with the skeleton.
    inner.line_program.clone_from(&skeleton.inner.line_program);
    inner.comp_dir = skeleton.inner.comp_dir;
    dwarf.debug_line_str = skeleton.dwarf.debug_line_str;
    Some(Unit::new((DwarfFile::Split, skeleton.id.1), Arc::new(dwarf), inner))
}
