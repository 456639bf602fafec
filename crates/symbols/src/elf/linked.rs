//! What a binary says of its functions without DWARF: symbols, stubs, or bare extents.

use std::sync::Arc;

use rprof_profile::{FunctionId, LibraryId, NameQuality};
use rprof_unwind::{Cfi, Image};
use rustc_hash::FxHashMap;

use super::Binary;
use super::plt::{Callee, Plt};
use super::symbols::{Symbol, SymbolTable};
use crate::tables::{Named, Scope, Tables};

pub(crate) struct Linked<'a> {
    library: LibraryId,
    pub quality: NameQuality,
    symbols: Vec<SymbolTable<'a>>,
    plt: Plt<'a>,
    cfi: Cfi,
    entry_point: Option<u64>,
    /// By the address of their symbol.
    functions: FxHashMap<u64, Option<FunctionId>>,
}

impl<'a> Linked<'a> {
    pub fn new(
        library: LibraryId,
        binary: &'a Arc<Binary>,
        debug: Option<&'a Binary>,
        mini_debug: Option<&'a Binary>,
    ) -> Self {
        let full = debug.into_iter().chain([&**binary]).find_map(SymbolTable::full);
        let mini = mini_debug.and_then(SymbolTable::full);
        let exports = if full.is_some() { None } else { SymbolTable::exports(binary) };
        let quality = match (full.is_some() || mini.is_some(), &exports) {
            (true, _) => NameQuality::Symbols,
            (false, Some(_)) => NameQuality::Exports,
            (false, None) => NameQuality::Nothing,
        };
        Self {
            library,
            quality,
            symbols: [full, exports, mini].into_iter().flatten().collect(),
            plt: Plt::new(binary),
            cfi: Cfi::new(binary.clone()),
            entry_point: binary.entry_point(),
            functions: FxHashMap::default(),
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
        let name = &callee.map_or(b"[plt]".to_vec(), |callee| [callee, b"@plt"].concat());
        Some(
            tables
                .function(self.library, Named { name, scope: Scope::Library, file: None, address }),
        )
    }

    pub fn function_at(&mut self, address: u64, tables: &mut Tables) -> Option<FunctionId> {
        let Some((table, symbol)) = self.symbol_at(address) else {
            let start = self.cfi.function_at(address)?.start;
            return Some(tables.stripped_function(self.library, start));
        };
        let address = symbol.addresses.start;
        if let Some(&known) = self.functions.get(&address) {
            return known;
        }
        let function = table.identify(&symbol).map(|(name, scope)| {
            tables.function(self.library, Named { name, scope, file: None, address })
        });
        self.functions.insert(address, function);
        function
    }

    pub fn has_symbol(&self, address: u64) -> bool {
        self.symbol_at(address).is_some()
    }

    /// Whether `address` is in the C library's `_start`.
    pub fn is_start_up(&self, address: u64) -> bool {
        self.symbol_at(address).is_some_and(|(table, symbol)| {
            Some(symbol.addresses.start) == self.entry_point
                && table.identify(&symbol).is_some_and(|(name, _)| name == b"_start")
        })
    }

    /// See [`SymbolTable::public_name`].
    pub fn public_name(&self, name: &[u8]) -> Option<&'a [u8]> {
        self.symbols.iter().find_map(|table| table.public_name(name))
    }

    fn symbol_at(&self, address: u64) -> Option<(&SymbolTable<'a>, Symbol)> {
        // What follows a symbol without a size may be another function, whose symbol is gone.
        let reaches = |symbol: &Symbol| match self.cfi.function_at(address) {
            Some(function) => function.start <= symbol.addresses.start,
            None => self.quality >= NameQuality::Symbols,
        };
        let tables = || self.symbols.iter();
        let found = || tables().filter_map(|table| Some((table, table.find(address)?)));
        found().find(|(_, it)| it.has_size).or_else(|| {
            found().max_by_key(|(_, it)| it.addresses.start).filter(|(_, it)| reaches(it))
        })
    }
}
