//! Names the addresses of one binary from the best that its files have.

use std::ops::Range;
use std::sync::Arc;

use rprof_profile::{FrameId, LibraryId, LocationId, NameQuality};

use crate::dwarf::DebugInfo;
use crate::elf::{ElfNames, FoldedCode, FoldedFunctions, SymbolTable};
use crate::find::{RootedPath, SplitDwarfFiles};
use crate::tables::{Named, Scope, Tables};
use crate::{Binary, DebugFileLocator};

/// The files that describe one library.
pub(crate) struct DebugFiles {
    /// The library itself or, if that is lost, its debug file.
    binary: Arc<Binary>,
    debug: Option<Binary>,
    mini_debug: Option<Binary>,
    split_dwarf: SplitDwarfFiles,
}

impl DebugFiles {
    /// `target_path` is where the target knows `binary` to be.
    pub fn find(binary: Arc<Binary>, target_path: RootedPath, locator: &DebugFileLocator) -> Self {
        let query = binary.debug_file_query(target_path.clone());
        let debug = if binary.has_dwarf() { None } else { locator.debug_file(&query) };
        let debug = debug.filter(|file| file.has_dwarf() || !binary.has_section(".symtab"));
        for file in debug.iter().chain([&*binary]) {
            file.log_damage();
        }
        let has_symbols = debug.iter().chain([&*binary]).any(|file| file.has_section(".symtab"));
        let mini_debug = if has_symbols { None } else { binary.mini_debug_info() };
        Self {
            binary,
            debug,
            mini_debug,
            split_dwarf: SplitDwarfFiles::new(locator.clone(), target_path),
        }
    }

    pub fn symbol_tables(&self) -> Vec<SymbolTable<'_>> {
        SymbolTable::all(&self.binary, self.debug.as_ref(), self.mini_debug.as_ref())
    }

    fn with_dwarf(&self) -> Option<&Binary> {
        self.debug.iter().chain([&*self.binary]).find(|file| file.has_dwarf())
    }

    fn are_intact(&self) -> bool {
        let files = [&*self.binary].into_iter().chain(&self.debug);
        files.chain(self.split_dwarf.iter()).all(Binary::is_intact)
    }
}

/// What tells which of several folded functions was called.
pub(crate) enum Evidence {
    /// The name that the call was linked to.
    Symbol(Vec<u8>),
    /// The call or jump, which is in the same binary.
    CallSite(Range<u64>),
}

struct Resolver<'a> {
    library: LibraryId,
    folded: Option<FoldedCode<'a>>,
    elf: ElfNames<'a>,
    dwarf: Option<DebugInfo<'a>>,
}

self_cell::self_cell! {
    pub(crate) struct BinaryNames {
        owner: DebugFiles,
        #[not_covariant]
        dependent: Resolver,
    }
}

impl BinaryNames {
    pub fn open(
        library: LibraryId,
        binary: Arc<Binary>,
        target_path: RootedPath,
        locator: &DebugFileLocator,
    ) -> Self {
        Self::new(DebugFiles::find(binary, target_path, locator), |files| {
            let symbols = files.symbol_tables();
            Resolver {
                library,
                folded: symbols.first().map(|table| FoldedCode::new(&files.binary, table)),
                elf: ElfNames::new(library, &files.binary, symbols),
                dwarf: files
                    .with_dwarf()
                    .map(|file| DebugInfo::new(library, file, &files.split_dwarf)),
            }
        })
    }

    pub fn has_dwarf(&self) -> bool {
        self.borrow_owner().with_dwarf().is_some()
    }

    /// It falls when an address turns out to need a file that is missing.
    pub fn quality(&self) -> NameQuality {
        self.with_dependent(|_, resolver| match &resolver.dwarf {
            Some(dwarf) if dwarf.is_complete() => NameQuality::DebugInfo,
            _ => resolver.elf.quality,
        })
    }

    /// Names frames, given with their link-time addresses. If one of the files has been
    /// overwritten, it names none, returns false, and is of no more use.
    pub fn name(&mut self, frames: &[(FrameId, u64)], tables: &mut Tables) -> bool {
        if !self.borrow_owner().are_intact() {
            return false;
        }
        let known = tables.new.frames.len();
        self.with_dependent_mut(|_, resolver| {
            for &(frame, address) in frames {
                let location = resolver.locate(address, tables);
                tables.new.frames.extend(location.map(|location| (frame, location)));
            }
        });
        let intact = self.borrow_owner().are_intact();
        if !intact {
            tables.new.frames.truncate(known);
        }
        intact
    }

    pub fn locate(&mut self, address: u64, tables: &mut Tables) -> Option<LocationId> {
        self.with_dependent_mut(|_, resolver| resolver.locate(address, tables))
    }

    /// `None` unless `address` is in shared code, and `evidence` tells whose it was.
    pub fn locate_folded(
        &mut self,
        address: u64,
        evidence: Evidence,
        tables: &mut Tables,
    ) -> Option<LocationId> {
        self.with_dependent_mut(|_, resolver| resolver.locate_folded(address, evidence, tables))
    }
}

impl Resolver<'_> {
    fn folded_at(&mut self, address: u64) -> Option<&FoldedFunctions> {
        self.folded.as_mut()?.functions_at(address)
    }

    fn locate(&mut self, address: u64, tables: &mut Tables) -> Option<LocationId> {
        let folded = self.folded_at(address);
        let Some((name, start, have_same_source)) =
            folded.map(|it| (it.symbol.clone(), it.start, it.have_same_source))
        else {
            return self.locate_in_kept(address, tables);
        };
        let kept = have_same_source.then(|| self.lines_of_kept(address, tables)).flatten();
        let file = kept.and_then(|kept| tables.outermost(kept).file);
        let named = Named { name: &name, scope: Scope::Library, file, address: start };
        let function = tables.shared_function(self.library, named);
        Some(match kept {
            Some(kept) => tables.moved_into(function, kept),
            None => tables.somewhere_in(function),
        })
    }

    fn locate_folded(
        &mut self,
        address: u64,
        evidence: Evidence,
        tables: &mut Tables,
    ) -> Option<LocationId> {
        let &FoldedFunctions { start, have_same_source, .. } = self.folded_at(address)?;
        let callee = match evidence {
            Evidence::Symbol(ref name) => {
                let named = Named { name, scope: Scope::Library, file: None, address: start };
                tables.function(self.library, named)
            }
            // Folded callers can differ in what they call, and DWARF has the calls of only one.
            Evidence::CallSite(call) if self.folded_at(call.start).is_some() => return None,
            Evidence::CallSite(call) => {
                self.dwarf.as_mut()?.callee(call, start, &self.elf, tables)?
            }
        };
        Some(match self.lines_of_kept(address, tables) {
            Some(kept) if have_same_source || tables.outer_function(kept) == callee => {
                tables.moved_into(callee, kept)
            }
            _ => tables.somewhere_in(callee),
        })
    }

    /// The ELF symbol of the copy that was kept would add nothing to a folded function's name.
    fn lines_of_kept(&mut self, address: u64, tables: &mut Tables) -> Option<LocationId> {
        self.dwarf.as_mut()?.locate(address, &mut self.elf, tables)
    }

    /// Takes folded code for the one function that DWARF or the symbol table puts first.
    fn locate_in_kept(&mut self, address: u64, tables: &mut Tables) -> Option<LocationId> {
        if let Some(stub) = self.elf.stub_at(address, tables) {
            return Some(tables.somewhere_in(stub));
        }
        let dwarf = self.dwarf.as_mut();
        dwarf.and_then(|dwarf| dwarf.locate(address, &mut self.elf, tables)).or_else(|| {
            let function = self.elf.function_at(address, tables)?;
            Some(tables.somewhere_in(function))
        })
    }
}
