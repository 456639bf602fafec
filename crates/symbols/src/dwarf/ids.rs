//! Turns entries and file numbers into the ids of the profile, each once.

use std::sync::Arc;

use gimli::{AttributeValue, UnitOffset};
use rprof_profile::{FileId, FunctionId, LibraryId};
use rustc_hash::FxHashMap;

use super::declarations::{Declaration, ParentEntries};
use super::functions::Call;
use super::unit::{Unit, UnitId};
use super::units::Units;
use super::{Bytes, paths};
use crate::elf::ElfNames;
use crate::tables::{Named, Scope, Tables};

pub(super) struct Ids<'a> {
    library: LibraryId,
    pub units: Units<'a>,
    parents: ParentEntries,
    callees: FxHashMap<(UnitId, UnitOffset), Option<Callee>>,
    files: FxHashMap<(UnitId, u64), Option<FileId>>,
}

#[derive(Clone, Copy)]
pub(super) struct Callee {
    pub function: FunctionId,
    /// Where it is declared.
    pub line: Option<u32>,
}

/// A copy of a function, inlined or not.
#[derive(Clone, Copy)]
pub(super) struct Instance {
    pub start: u64,
    /// The source of some of its code.
    pub file: Option<FileId>,
}

impl<'a> Ids<'a> {
    pub fn new(library: LibraryId, units: Units<'a>) -> Self {
        let (parents, callees, files) = Default::default();
        Self { library, units, parents, callees, files }
    }

    pub fn outer_function(
        &mut self,
        unit: &Arc<Unit<'a>>,
        entry: UnitOffset,
        instance: Instance,
        elf: &mut ElfNames,
        tables: &mut Tables,
    ) -> Option<FunctionId> {
        let declaration = Declaration::read(&mut self.units, unit, entry);
        if declaration.has_only_name() && !declaration.is_c() && elf.has_symbol(instance.start) {
            return elf.function_at(instance.start, tables);
        }
        let declared = self.function(&declaration, instance, elf, tables);
        declared.or_else(|| elf.function_at(instance.start, tables))
    }

    pub fn callee(
        &mut self,
        unit: &Arc<Unit<'a>>,
        call: &Call<'a>,
        instance: Instance,
        elf: &ElfNames,
        tables: &mut Tables,
    ) -> Callee {
        let declared = call.callee.and_then(|it| self.referred_to(unit, it, instance, elf, tables));
        // Its name is in a file that is missing.
        declared.unwrap_or_else(|| {
            let Instance { start: address, file } = instance;
            let scope = file.map_or(Scope::Library, |file| Scope::Source(file, 0));
            let named = Named { name: b"[inlined]", scope, file, address };
            Callee { function: tables.function(self.library, named), line: None }
        })
    }

    /// The function that an attribute in `unit` refers to.
    pub fn referred_to(
        &mut self,
        unit: &Arc<Unit<'a>>,
        reference: AttributeValue<Bytes<'a>>,
        instance: Instance,
        elf: &ElfNames,
        tables: &mut Tables,
    ) -> Option<Callee> {
        let (unit, entry) = self.units.follow(unit, reference)?;
        if let Some(&known) = self.callees.get(&(unit.id, entry)) {
            return known;
        }
        let declaration = Declaration::read(&mut self.units, &unit, entry);
        let function = self.function(&declaration, instance, elf, tables);
        let callee = function.map(|function| Callee { function, line: declaration.line });
        self.callees.insert((unit.id, entry), callee);
        callee
    }

    fn function(
        &mut self,
        declaration: &Declaration<'a>,
        instance: Instance,
        elf: &ElfNames,
        tables: &mut Tables,
    ) -> Option<FunctionId> {
        let symbol = declaration.symbol(&mut self.parents, &mut self.units)?;
        let declared =
            declaration.file.as_ref().and_then(|(unit, it)| self.file(unit, *it, tables));
        // With line tables alone, this is all that tells one `new` or `next` from another.
        let file = declared.or(instance.file);
        let (is_c, is_external) = (declaration.is_c(), declaration.is_external);
        let scope = match file {
            Some(file) if !is_external && !Scope::is_library_wide(&symbol) => {
                Scope::Source(file, declaration.line.filter(|_| !is_c).unwrap_or(0))
            }
            _ => Scope::Library,
        };
        let public = if is_c && is_external { elf.public_name(&symbol) } else { None };
        let name = public.as_deref().unwrap_or(&symbol);
        let named = Named { name, scope, file, address: instance.start };
        let line = declared.and(declaration.line).unwrap_or(0);
        Some(tables.declared_function(self.library, named, line))
    }

    pub fn file(&mut self, unit: &Unit, index: u64, tables: &mut Tables) -> Option<FileId> {
        let add = || Some(tables.file(&paths::tidy(&unit.path(index)?)));
        *self.files.entry((unit.id, index)).or_insert_with(add)
    }
}
