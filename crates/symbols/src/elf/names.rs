//! What a binary says of its functions without DWARF: symbols, stubs, or bare extents.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rprof_profile::{FunctionId, LibraryId, NameQuality};
use rprof_unwind::{Cfi, Image};

use super::Binary;
use super::plt::{Callee, Plt};
use super::symbols::{Symbol, SymbolTable};
use crate::tables::{Named, Scope, Tables};

pub(crate) struct ElfNames<'a> {
    library: LibraryId,
    pub quality: NameQuality,
    symbols: Vec<SymbolTable<'a>>,
    plt: Plt<'a>,
    cfi: Cfi,
    binary: &'a Binary,
    /// Those that have been met, by their last address. They are far fewer than the symbols.
    functions: BTreeMap<u64, (u64, Option<FunctionId>)>,
}

impl<'a> ElfNames<'a> {
    pub fn new(library: LibraryId, binary: &'a Arc<Binary>, symbols: Vec<SymbolTable<'a>>) -> Self {
        let cfi = Cfi::new(binary.clone());
        let of_go = cfi.has_go_names().then_some(NameQuality::Symbols);
        Self {
            library,
            quality: symbols
                .iter()
                .map(|table| table.quality)
                .chain(of_go)
                .max()
                .unwrap_or_default(),
            symbols,
            plt: Plt::new(binary),
            cfi,
            binary,
            functions: BTreeMap::new(),
        }
    }

    /// The stub at `address`, if there is one.
    pub fn stub_at(&self, address: u64, tables: &mut Tables) -> Option<FunctionId> {
        let callee = match self.plt.callee(address)? {
            Callee::Named(name) => Some(name),
            Callee::Resolver(resolver) => {
                self.symbols.iter().find_map(|it| it.indirect_name(resolver))
            }
            Callee::Unknown => None,
        };
        let name = &callee.map_or(b"[plt]".to_vec(), |callee| [&callee[..], b"@plt"].concat());
        Some(
            tables
                .function(self.library, Named { name, scope: Scope::Library, file: None, address }),
        )
    }

    pub fn function_at(&mut self, address: u64, tables: &mut Tables) -> Option<FunctionId> {
        if let Some((_, &(start, known))) = self.functions.range(address..).next()
            && start <= address
        {
            return known;
        }
        let (extent, function) = match self.symbol_at(address) {
            Some((table, symbol)) => {
                let address = symbol.addresses.start;
                let function = table.identify(&symbol).map(|(ref name, scope)| {
                    tables.function(self.library, Named { name, scope, file: None, address })
                });
                // A label's extent is a guess, which is checked for each address.
                (symbol.has_size.then_some(symbol.addresses), function)
            }
            None => {
                let (extent, name) = self.without_symbol(address)?;
                let (scope, address) = (Scope::Library, extent.start);
                let function = match name {
                    Some(name) => {
                        tables.function(self.library, Named { name, scope, file: None, address })
                    }
                    None => tables.stripped_function(self.library, address),
                };
                (Some(extent), Some(function))
            }
        };
        // Hand-written assembly may have entry points inside a function, or share an FDE.
        let is_alone =
            |extent: &Range<u64>| self.symbols.iter().all(|it| !it.has_start_inside(extent));
        if let Some(extent) = extent.filter(is_alone) {
            self.functions.insert(extent.end - 1, (extent.start, function));
        }
        function
    }

    pub fn has_symbol(&self, address: u64) -> bool {
        self.symbol_at(address).is_some()
    }

    /// Whether `address` is in the C library's `_start`.
    pub fn is_start_up(&self, address: u64) -> bool {
        self.symbol_at(address).is_some_and(|(table, symbol)| {
            Some(symbol.addresses.start) == self.binary.entry_point()
                && table.identify(&symbol).is_some_and(|(name, _)| name == b"_start")
        })
    }

    /// See [`SymbolTable::public_name`].
    pub fn public_name(&self, name: &[u8]) -> Option<Vec<u8>> {
        self.symbols.iter().find_map(|table| table.public_name(name))
    }

    /// The extent of the function at `address`, and its name if even a stripped binary has that.
    fn without_symbol(&self, address: u64) -> Option<(Range<u64>, Option<&[u8]>)> {
        if let Some(extent) = self.cfi.function_at(address) {
            return Some((extent, self.cfi.go_name_at(address)));
        }
        [(".init", b"_init"), (".fini", b"_fini")].into_iter().find_map(|(section, name)| {
            let extent = self.binary.code_section_around(address)?;
            (self.binary.section(section)?.address == extent.start)
                .then_some((extent, Some(&name[..])))
        })
    }

    fn symbol_at(&self, address: u64) -> Option<(&SymbolTable<'a>, Symbol)> {
        // What follows a symbol without a size may be another function, whose symbol is gone.
        let tables = || self.symbols.iter();
        let reaches = |symbol: &Symbol| match self.cfi.function_at(address) {
            Some(function) => function.start <= symbol.addresses.start,
            None => tables().any(|table| table.quality >= NameQuality::Symbols),
        };
        let found = || tables().filter_map(|table| Some((table, table.find(address)?)));
        found().find(|(_, it)| it.has_size).or_else(|| {
            found().max_by_key(|(_, it)| it.addresses.start).filter(|(_, it)| reaches(it))
        })
    }
}
