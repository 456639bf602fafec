//! Functions, lines and inlined calls from DWARF.
//!
//! The `addr2line` crate opens every unit before its first answer, and does not tell where a
//! function is declared, which is what tells functions apart. So gimli is used directly, and a test
//! holds the results to those of `addr2line`.

mod call_sites;
mod declarations;
mod functions;
mod ids;
mod intervals;
mod lines;
mod paths;
mod sections;
mod unit;
mod units;

use std::ops::Range;
use std::sync::Arc;

use gimli::UnitOffset;
use rprof_profile::{FileId, FunctionId, LibraryId, Location, LocationId};
use rustc_hash::FxHashMap;

use self::call_sites::CallSites;
use self::functions::{Functions, Inlines};
use self::ids::{Ids, Instance};
use self::lines::LineTable;
use self::unit::{Unit, UnitId};
use self::units::Units;
use crate::Binary;
use crate::elf::ElfNames;
use crate::find::SplitDwarfFiles;
use crate::tables::Tables;

type Bytes<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;
type Dwarf<'a> = gimli::Dwarf<Bytes<'a>>;

pub(crate) struct DebugInfo<'a> {
    sampled: FxHashMap<UnitId, SampledUnit<'a>>,
    ids: Ids<'a>,
}

/// A unit that has had an address looked up.
struct SampledUnit<'a> {
    entries: Arc<Unit<'a>>,
    lines: LineTable,
    functions: Functions,
    bodies: FxHashMap<UnitOffset, SampledFunction<'a>>,
    call_sites: FxHashMap<UnitOffset, CallSites<'a>>,
}

/// A function that has had an address looked up.
struct SampledFunction<'a> {
    entry: UnitOffset,
    start: u64,
    function: Option<FunctionId>,
    inlines: Inlines<'a>,
    /// For each inlined call that has been met, the callee and the location of the call.
    calls: Vec<Option<(FunctionId, Option<LocationId>)>>,
}

impl<'a> DebugInfo<'a> {
    pub fn new(library: LibraryId, binary: &'a Binary, split_dwarf: &'a SplitDwarfFiles) -> Self {
        Self {
            sampled: FxHashMap::default(),
            ids: Ids::new(library, Units::new(binary, split_dwarf)),
        }
    }

    /// False if a `.dwo`, `.dwp` or `dwz` file has been missed.
    pub fn is_complete(&self) -> bool {
        self.ids.units.complete
    }

    /// `elf` names what DWARF gives only lines for.
    pub fn locate(
        &mut self,
        address: u64,
        elf: &mut ElfNames,
        tables: &mut Tables,
    ) -> Option<LocationId> {
        let ids = &mut self.ids;
        let code_start = ids.units.code_start;
        // Every stack ends in start-up code that has no DWARF, which is not worth a search.
        let unit = ids
            .units
            .at(address, false)
            .or_else(|| (!elf.is_start_up(address)).then(|| ids.units.at(address, true))?)?;
        let SampledUnit { entries, lines, functions, bodies, .. } =
            self.sampled.entry(unit.id).or_insert_with(|| SampledUnit::new(&unit, &mut ids.units));

        let row = lines.at(address);
        let file = row.and_then(|row| ids.file(&unit, row.file.into(), tables));
        let line = row.map_or(0, |row| row.line);

        let (function, inlined_into) = match functions.find(entries, code_start, address) {
            None => (elf.function_at(address, tables)?, None),
            Some((start, entry)) => {
                let body = bodies.entry(entry).or_insert_with(|| {
                    let inlines = Inlines::read(entries, entry, code_start);
                    let calls = vec![None; inlines.calls.len()];
                    SampledFunction { entry, start, function: None, inlines, calls }
                });
                body.innermost(address, file, entries, ids, elf, tables)?
            }
        };
        Some(tables.location(Location { function, file, line, inlined_into }))
    }

    /// The function that the source calls with the instruction at `call`, whose target is `start`.
    pub fn callee(
        &mut self,
        call: Range<u64>,
        start: u64,
        elf: &ElfNames,
        tables: &mut Tables,
    ) -> Option<FunctionId> {
        let ids = &mut self.ids;
        let unit = ids.units.at(call.start, true)?;
        let SampledUnit { entries, functions, call_sites, .. } =
            self.sampled.entry(unit.id).or_insert_with(|| SampledUnit::new(&unit, &mut ids.units));
        // LLVM's MergeFunctions, which rustc runs, points all calls at the function that it keeps.
        if entries.language == Some(gimli::DW_LANG_Rust) {
            return None;
        }
        let (_, caller) = functions.find(entries, ids.units.code_start, call.start)?;
        let sites = call_sites.entry(caller).or_insert_with(|| CallSites::read(entries, caller));
        let instance = Instance { start, file: None };
        Some(ids.referred_to(entries, sites.origin(&call)?, instance, elf, tables)?.function)
    }
}

impl<'a> SampledUnit<'a> {
    fn new(unit: &Arc<Unit<'a>>, units: &mut Units<'a>) -> Self {
        let entries = units.entries_of(unit);
        Self {
            lines: LineTable::read(unit, units.code_start),
            functions: Functions::outermost(&entries, units.code_start),
            bodies: FxHashMap::default(),
            call_sites: FxHashMap::default(),
            entries,
        }
    }
}

impl<'a> SampledFunction<'a> {
    /// The function that the code at `address`, from `file`, was written in, and the call to it.
    fn innermost(
        &mut self,
        address: u64,
        file: Option<FileId>,
        unit: &Arc<Unit<'a>>,
        ids: &mut Ids<'a>,
        elf: &mut ElfNames,
        tables: &mut Tables,
    ) -> Option<(FunctionId, Option<LocationId>)> {
        let calls = &self.inlines.calls;
        // A function's code is in the file of the next call inward.
        let file_before =
            |next: Option<&(u64, usize)>, ids: &mut Ids, tables: &mut Tables| match next {
                Some(&(_, index)) => ids.file(unit, calls[index].file?, tables),
                None => file,
            };
        let mut inward = self.inlines.at(address).peekable();
        if self.function.is_none() {
            let instance =
                Instance { start: self.start, file: file_before(inward.peek(), ids, tables) };
            self.function = ids.outer_function(unit, self.entry, instance, elf, tables);
        }
        let (mut function, mut inlined_into) = (self.function?, None);
        while let Some(step @ (start, index)) = inward.next() {
            (function, inlined_into) = *self.calls[index].get_or_insert_with(|| {
                let instance = Instance { start, file: file_before(inward.peek(), ids, tables) };
                let callee = ids.callee(unit, &calls[index], instance, elf, tables);
                let (file, line) = (file_before(Some(&step), ids, tables), calls[index].line);
                // gcc splits a function in two, and may then inline the second half into the
                // first. That call is on the line of the declaration, and is no recursion.
                if callee.function == function && callee.line == Some(line) {
                    return (function, inlined_into);
                }
                (
                    callee.function,
                    Some(tables.location(Location { function, file, line, inlined_into })),
                )
            });
        }
        Some((function, inlined_into))
    }
}
