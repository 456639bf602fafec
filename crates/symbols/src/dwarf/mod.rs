//! Functions, lines and inlined calls from DWARF.
//!
//! `addr2line` reads the line tables, but it is shown one unit at a time: given a whole file, it
//! opens every unit before the first answer. It also keeps to itself where a function is
//! declared, which is what tells functions apart, so the entries are walked here.

mod code;
mod declarations;
mod intervals;
mod paths;
mod sections;
mod unit;
mod units;

use std::path::Path;
use std::sync::Arc;

use gimli::UnitOffset;
use rprof_profile::{FileId, FunctionId, LibraryId, Location, LocationId};
use rustc_hash::FxHashMap;

use self::code::{Functions, Inlines};
use self::declarations::{Declaration, Nests};
use self::unit::{Unit, UnitId};
use self::units::Units;
use crate::Binary;
use crate::elf::Linked;
use crate::find::Companions;
use crate::tables::{Named, Scope, Tables};

type Bytes<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;
type Dwarf<'a> = gimli::Dwarf<Bytes<'a>>;

pub(crate) struct DebugInfo<'a> {
    sampled: FxHashMap<UnitId, SampledUnit<'a>>,
    ids: Ids<'a>,
}

/// A unit that has had an address looked up.
struct SampledUnit<'a> {
    entries: Arc<Unit<'a>>,
    lines: Option<addr2line::Context<Bytes<'a>>>,
    functions: Functions,
    bodies: FxHashMap<UnitOffset, Body<'a>>,
}

struct Body<'a> {
    function: Option<FunctionId>,
    inlines: Inlines<'a>,
    /// For each inlined call that has been met, the callee and the location of the call.
    calls: Vec<Option<(FunctionId, LocationId)>>,
}

/// Turns entries and file numbers into the ids of the profile, each once.
struct Ids<'a> {
    library: LibraryId,
    units: Units<'a>,
    nests: Nests,
    callees: FxHashMap<(UnitId, UnitOffset), Option<FunctionId>>,
    files: FxHashMap<(UnitId, u64), Option<FileId>>,
    paths: FxHashMap<String, FileId>,
}

impl<'a> DebugInfo<'a> {
    pub fn new(library: LibraryId, binary: &'a Binary, companions: &'a Companions) -> Self {
        let ids = Ids {
            library,
            units: Units::new(binary, companions),
            nests: Nests::default(),
            callees: FxHashMap::default(),
            files: FxHashMap::default(),
            paths: FxHashMap::default(),
        };
        Self { sampled: FxHashMap::default(), ids }
    }

    /// False if a `.dwo`, `.dwp` or `dwz` file has been missed.
    pub fn is_complete(&self) -> bool {
        self.ids.units.complete
    }

    /// `linked` names what DWARF gives only lines for.
    pub fn locate(
        &mut self,
        address: u64,
        linked: &mut Linked,
        tables: &mut Tables,
    ) -> Option<LocationId> {
        let ids = &mut self.ids;
        let code_start = ids.units.code_start;
        // Every stack ends in start-up code that has no DWARF, which is not worth a search.
        let unit = ids
            .units
            .at(address, false)
            .or_else(|| (!linked.is_start_up(address)).then(|| ids.units.at(address, true))?)?;
        let SampledUnit { entries, lines, functions, bodies } =
            self.sampled.entry(unit.id).or_insert_with(|| SampledUnit::new(&unit, &mut ids.units));

        let (function, inlined_into) = match functions.find(entries, code_start, address) {
            None => (linked.function_at(address, tables)?, None),
            Some((start, offset)) => {
                let body = bodies.entry(offset).or_insert_with(|| {
                    let inlines = Inlines::read(entries, offset, code_start);
                    let function = ids.outer_function(entries, offset, start, linked, tables);
                    Body { function, calls: vec![None; inlines.calls.len()], inlines }
                });
                body.innermost(address, entries, ids, linked, tables)?
            }
        };
        let line = lines.as_ref().and_then(|lines| lines.find_location(address).ok()?);
        let file = line.as_ref().and_then(|it| it.file).filter(|path| !path.is_empty());
        let file = file.map(|path| ids.path(path, tables));
        let line = line.and_then(|it| it.line).unwrap_or(0);
        Some(tables.location(Location { function, file, line, inlined_into }))
    }
}

impl<'a> SampledUnit<'a> {
    fn new(unit: &Arc<Unit<'a>>, units: &mut Units<'a>) -> Self {
        let entries = units.entries_of(unit);
        Self {
            lines: addr2line::Context::from_arc_dwarf(unit.dwarf.clone()).ok(),
            functions: Functions::outermost(&entries, units.code_start),
            bodies: FxHashMap::default(),
            entries,
        }
    }
}

impl<'a> Body<'a> {
    /// The function whose source the code at `address` comes from, and the call to it.
    fn innermost(
        &mut self,
        address: u64,
        unit: &Arc<Unit<'a>>,
        ids: &mut Ids<'a>,
        linked: &Linked,
        tables: &mut Tables,
    ) -> Option<(FunctionId, Option<LocationId>)> {
        let (mut function, mut inlined_into) = (self.function?, None);
        for (start, index) in self.inlines.at(address) {
            if self.calls[index].is_none() {
                let call = &self.inlines.calls[index];
                let callee = call.callee.and_then(|it| ids.units.follow(unit, it));
                let callee =
                    callee.and_then(|(unit, it)| ids.callee(&unit, it, start, linked, tables));
                let callee = callee.unwrap_or_else(|| ids.unknown_callee(start, tables));
                let file = call.file.and_then(|index| ids.file(unit, index, tables));
                let site = Location { function, file, line: call.line, inlined_into };
                self.calls[index] = Some((callee, tables.location(site)));
            }
            let (callee, site) = self.calls[index]?;
            (function, inlined_into) = (callee, Some(site));
        }
        Some((function, inlined_into))
    }
}

impl<'a> Ids<'a> {
    fn outer_function(
        &mut self,
        unit: &Arc<Unit<'a>>,
        offset: UnitOffset,
        start: u64,
        linked: &mut Linked,
        tables: &mut Tables,
    ) -> Option<FunctionId> {
        let declaration = Declaration::read(&mut self.units, unit, offset);
        let symbol_is_better =
            declaration.is_sketchy() && !declaration.is_c() && linked.has_symbol(start);
        let declared = match symbol_is_better {
            true => None,
            false => self.function(&declaration, start, linked, tables),
        };
        declared.or_else(|| linked.function_at(start, tables))
    }

    fn callee(
        &mut self,
        unit: &Arc<Unit<'a>>,
        offset: UnitOffset,
        start: u64,
        linked: &Linked,
        tables: &mut Tables,
    ) -> Option<FunctionId> {
        if let Some(&known) = self.callees.get(&(unit.id, offset)) {
            return known;
        }
        let declaration = Declaration::read(&mut self.units, unit, offset);
        let function = self.function(&declaration, start, linked, tables);
        self.callees.insert((unit.id, offset), function);
        function
    }

    /// Stands for an inlined function whose name is in a missing file.
    fn unknown_callee(&self, address: u64, tables: &mut Tables) -> FunctionId {
        let named = Named { name: b"[inlined]", scope: Scope::Library, file: None, address };
        tables.function(self.library, named)
    }

    fn function(
        &mut self,
        declaration: &Declaration<'a>,
        address: u64,
        linked: &Linked,
        tables: &mut Tables,
    ) -> Option<FunctionId> {
        let symbol = declaration.symbol(&mut self.nests, &mut self.units)?;
        let file = declaration.file.as_ref().and_then(|(unit, it)| self.file(unit, *it, tables));
        let is_c = declaration.is_c();
        let scope = match file {
            _ if declaration.is_external || Scope::is_library_wide(&symbol) => Scope::Library,
            Some(file) => Scope::Source(file, declaration.line.filter(|_| !is_c).unwrap_or(0)),
            None => Scope::Library,
        };
        let public =
            if is_c && declaration.is_external { linked.public_name(&symbol) } else { None };
        let name = public.unwrap_or(&symbol);
        Some(tables.function(self.library, Named { name, scope, file, address }))
    }

    fn file(&mut self, unit: &Unit, index: u64, tables: &mut Tables) -> Option<FileId> {
        let add = || Some(tables.file(&paths::tidy(&unit.path(index)?)));
        *self.files.entry((unit.id, index)).or_insert_with(add)
    }

    fn path(&mut self, path: &str, tables: &mut Tables) -> FileId {
        if let Some(&known) = self.paths.get(path) {
            return known;
        }
        let file = tables.file(&paths::tidy(Path::new(path)));
        self.paths.insert(path.to_owned(), file);
        file
    }
}
