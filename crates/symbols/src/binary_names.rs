//! Names the addresses of one binary from the best that its files have.

use std::ops::Range;
use std::sync::Arc;

use rprof_profile::{FrameId, LibraryId, LocationId, NameQuality};

use crate::calls::{FoldedCode, Twins};
use crate::dwarf::DebugInfo;
use crate::elf::{Linked, SymbolTable};
use crate::find::{RootedPath, SplitDwarfFiles};
use crate::tables::{Named, Scope, Tables};
use crate::{Binary, DebugFileLocator};

/// The files that describe one library.
pub(crate) struct Files {
    /// The library itself or, if that is lost, its debug file.
    binary: Arc<Binary>,
    debug: Option<Binary>,
    mini_debug: Option<Binary>,
    split_dwarf: SplitDwarfFiles,
}

impl Files {
    /// `home` is where the target knows `binary` to be.
    pub fn find(binary: Arc<Binary>, home: RootedPath, finder: &DebugFileLocator) -> Self {
        let wanted = binary.wanted(home.clone());
        let debug = if binary.has_dwarf() { None } else { finder.debug_file(&wanted) };
        let debug = debug.filter(|file| file.has_dwarf() || !binary.has_section(".symtab"));
        for file in debug.iter().chain([&*binary]) {
            file.log_damage();
        }
        let has_symbols = debug.iter().chain([&*binary]).any(|file| file.has_section(".symtab"));
        let mini_debug = if has_symbols { None } else { binary.mini_debug_info() };
        Self { binary, debug, mini_debug, split_dwarf: SplitDwarfFiles::new(finder.clone(), home) }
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

struct Reader<'a> {
    library: LibraryId,
    folded: Option<FoldedCode<'a>>,
    linked: Linked<'a>,
    dwarf: Option<DebugInfo<'a>>,
}

self_cell::self_cell! {
    pub(crate) struct BinaryNames {
        owner: Files,
        #[not_covariant]
        dependent: Reader,
    }
}

impl BinaryNames {
    pub fn open(
        library: LibraryId,
        binary: Arc<Binary>,
        home: RootedPath,
        finder: &DebugFileLocator,
    ) -> Self {
        Self::new(Files::find(binary, home, finder), |files| {
            let symbols = files.symbol_tables();
            Reader {
                library,
                folded: symbols.first().map(|table| FoldedCode::new(&files.binary, table)),
                linked: Linked::new(library, &files.binary, symbols),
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
        self.with_dependent(|_, reader| match &reader.dwarf {
            Some(dwarf) if dwarf.is_complete() => NameQuality::DebugInfo,
            _ => reader.linked.quality,
        })
    }

    /// Names frames, given with their link-time addresses. If one of the files has been
    /// overwritten, it names none, returns false, and is of no more use.
    pub fn name(&mut self, frames: &[(FrameId, u64)], tables: &mut Tables) -> bool {
        if !self.borrow_owner().are_intact() {
            return false;
        }
        let known = tables.new.frames.len();
        self.with_dependent_mut(|_, reader| {
            for &(frame, address) in frames {
                let location = reader.locate(address, tables);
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
        self.with_dependent_mut(|_, reader| reader.locate(address, tables))
    }

    /// `None` unless `address` is in shared code, and `evidence` tells whose it was.
    pub fn locate_twin(
        &mut self,
        address: u64,
        evidence: Evidence,
        tables: &mut Tables,
    ) -> Option<LocationId> {
        self.with_dependent_mut(|_, reader| reader.locate_twin(address, evidence, tables))
    }
}

impl Reader<'_> {
    fn twins_at(&mut self, address: u64) -> Option<&Twins> {
        self.folded.as_mut()?.twins_at(address)
    }

    fn locate(&mut self, address: u64, tables: &mut Tables) -> Option<LocationId> {
        let twins = self.twins_at(address);
        let Some((name, start, have_same_source)) =
            twins.map(|it| (it.symbol.clone(), it.start, it.have_same_source))
        else {
            return self.locate_in_kept(address, tables);
        };
        let kept = have_same_source.then(|| self.locate_in_kept(address, tables)).flatten();
        let file = kept.and_then(|kept| tables.outermost(kept).file);
        let named = Named { name: &name, scope: Scope::Library, file, address: start };
        let function = tables.shared_function(self.library, named);
        Some(match kept {
            Some(kept) => tables.moved_into(function, kept),
            None => tables.somewhere_in(function),
        })
    }

    fn locate_twin(
        &mut self,
        address: u64,
        evidence: Evidence,
        tables: &mut Tables,
    ) -> Option<LocationId> {
        let &Twins { start, have_same_source, .. } = self.twins_at(address)?;
        let twin = match evidence {
            Evidence::Symbol(ref name) => {
                let named = Named { name, scope: Scope::Library, file: None, address: start };
                tables.function(self.library, named)
            }
            // Twins can differ in which twins they call, and the call sites of only one are left.
            Evidence::CallSite(call) if self.twins_at(call.start).is_some() => return None,
            Evidence::CallSite(call) => {
                self.dwarf.as_mut()?.callee(call, start, &self.linked, tables)?
            }
        };
        Some(match self.locate_in_kept(address, tables) {
            Some(kept) if have_same_source || tables.outer_function(kept) == twin => {
                tables.moved_into(twin, kept)
            }
            _ => tables.somewhere_in(twin),
        })
    }

    /// Takes shared code for that of the one twin that DWARF or the symbol table puts first.
    fn locate_in_kept(&mut self, address: u64, tables: &mut Tables) -> Option<LocationId> {
        if let Some(stub) = self.linked.stub_at(address, tables) {
            return Some(tables.somewhere_in(stub));
        }
        let dwarf = self.dwarf.as_mut();
        dwarf.and_then(|dwarf| dwarf.locate(address, &mut self.linked, tables)).or_else(|| {
            let function = self.linked.function_at(address, tables)?;
            Some(tables.somewhere_in(function))
        })
    }
}
