//! Finds the symbol of the function that holds an address.

use std::cell::OnceCell;
use std::hash::BuildHasher;
use std::ops::Range;

use object::elf;
use rprof_profile::NameQuality;
use rustc_hash::FxBuildHasher;

use super::{Binary, RawSymbol, Symtab};
use crate::symbol_name::{SymbolName, is_mangled, underscores, without_version};
use crate::tables::Scope;

/// How far back to look for a function that encloses smaller symbols.
const MAX_NESTED: usize = 16;

/// More names than this at one address are folded duplicates, of which any will do.
const MAX_ALIASES: usize = 64;

/// The function symbols of one table, in order of address.
pub(crate) struct SymbolTable<'a> {
    pub symtab: Symtab<'a>,
    pub quality: NameQuality,
    functions: Vec<Entry>,
    /// The index of each `STT_FILE` symbol, which the static functions of a file follow, and
    /// whether it has a name.
    files: Vec<(u32, bool)>,
    /// The [`stem_hash`] and the index of each function with a C name, in order.
    by_name: OnceCell<Vec<(u32, u32)>>,
}

#[derive(Clone, Copy)]
struct Entry {
    address: u64,
    size: u32,
    index: u32,
}

/// One of the symbols at an address.
struct Alias {
    index: u32,
    symbol: RawSymbol,
    name: Vec<u8>,
}

/// A function, or one piece of it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Symbol {
    pub addresses: Range<u64>,
    /// False for a label in assembly, which is taken to reach as far as the next symbol.
    pub has_size: bool,
    /// Its aliases in `SymbolTable::functions`.
    aliases: Range<usize>,
}

impl<'a> SymbolTable<'a> {
    fn full(binary: &'a Binary) -> Option<Self> {
        Self::new(Symtab::full(binary), NameQuality::Symbols)
    }

    /// The tables that together name the most functions of `binary`.
    pub fn all(
        binary: &'a Binary,
        debug: Option<&'a Binary>,
        mini: Option<&'a Binary>,
    ) -> Vec<Self> {
        let full = debug.into_iter().chain([binary]).find_map(Self::full);
        [full.or_else(|| Self::exports(binary)), mini.and_then(Self::full)]
            .into_iter()
            .flatten()
            .collect()
    }

    fn exports(binary: &'a Binary) -> Option<Self> {
        Self::new(Symtab::dynamic(binary), NameQuality::Exports)
    }

    fn new(symtab: Symtab<'a>, quality: NameQuality) -> Option<Self> {
        let (mut functions, mut files) = (Vec::new(), Vec::new());
        symtab.scan(|index, symbol| {
            if symtab.is_function(&symbol) {
                let size = symbol.size.try_into().unwrap_or(u32::MAX);
                functions.push(Entry { address: symbol.address, size, index });
            } else if symbol.kind == elf::STT_FILE {
                files.push((index, symbol.name != 0));
            }
        });
        functions.sort_unstable_by_key(|entry| entry.address);
        let table = Self { symtab, quality, functions, files, by_name: OnceCell::new() };
        (!table.functions.is_empty()).then_some(table)
    }

    /// Every name and its code, by address. An indirect function has no code: its own only picks
    /// the real one.
    pub fn callable(&self) -> impl Iterator<Item = (&'a [u8], Option<Range<u64>>)> {
        let mut all = Vec::with_capacity(self.functions.len());
        self.symtab
            .scan(|_, symbol| all.extend(Some(symbol).filter(|it| self.symtab.is_function(it))));
        all.sort_by_key(|symbol| symbol.address);
        all.into_iter().filter_map(|symbol| {
            let code = symbol.address..symbol.address.saturating_add(symbol.size);
            let is_direct = symbol.kind != elf::STT_GNU_IFUNC;
            Some((self.symtab.mapped_name(&symbol)?, is_direct.then_some(code)))
        })
    }

    /// The start, size and index of each symbol that shares its start with another, in order.
    pub fn aliases(&self) -> impl Iterator<Item = (u64, u32, u32)> {
        let groups = self.functions.chunk_by(|a, b| a.address == b.address);
        groups.filter(|group| group.len() > 1).flatten().map(|it| (it.address, it.size, it.index))
    }

    pub fn find(&self, address: u64) -> Option<Symbol> {
        let after = self.functions.partition_point(|entry| entry.address <= address);
        let before = &self.functions[after.saturating_sub(MAX_NESTED)..after];
        let holds = |entry: &&Entry| address - entry.address < u64::from(entry.size);
        if let Some(entry) = before.iter().rfind(holds) {
            let addresses = entry.address..entry.address.saturating_add(entry.size.into());
            return Some(Symbol { addresses, has_size: true, aliases: self.at(entry.address) });
        }
        let start = before.last()?.address;
        let aliases = self.at(start);
        let section = self.symtab.binary.code_section_around(start)?;
        let next = self.functions.get(after).map_or(u64::MAX, |entry| entry.address);
        let addresses = start..next.min(section.end);
        let is_label = self.functions[aliases.clone()].iter().all(|entry| entry.size == 0);
        (is_label && addresses.contains(&address)).then_some(Symbol {
            addresses,
            has_size: false,
            aliases,
        })
    }

    /// Whether a symbol starts in `extent`, after its first byte.
    pub fn has_start_inside(&self, extent: &Range<u64>) -> bool {
        let after = self.functions.partition_point(|entry| entry.address <= extent.start);
        self.functions.get(after).is_some_and(|entry| entry.address < extent.end)
    }

    fn at(&self, address: u64) -> Range<usize> {
        let start = self.functions.partition_point(|entry| entry.address < address);
        let rest = self.functions[start..].iter().take(MAX_ALIASES);
        start..start + rest.take_while(|entry| entry.address == address).count()
    }

    /// The name by which a user knows the function, and where that name means this function.
    pub fn identify(&self, symbol: &Symbol) -> Option<(Vec<u8>, Scope)> {
        let Alias { index, symbol, name } =
            self.best_alias(symbol.aliases.clone(), elf::STT_FUNC)?;
        let (SymbolName { function, is_piece, .. }, scope) = self.parse_name(index, &symbol, &name);
        let is_defined_in = |scope| self.address_of(function, scope).is_some();
        // The pieces of a global function are local symbols too.
        let is_global = is_piece
            && matches!(scope, Scope::Object(_))
            && !is_mangled(function)
            && !is_defined_in(scope)
            && is_defined_in(Scope::Library);
        let public = if is_piece { self.public_name(function) } else { None };
        Some((
            public.unwrap_or_else(|| function.to_vec()),
            if is_global { Scope::Library } else { scope },
        ))
    }

    /// `malloc` for `__libc_malloc`: the better known alias of a C library's internal name.
    pub fn public_name(&self, name: &[u8]) -> Option<Vec<u8>> {
        if underscores(name) == 0 || is_mangled(name) {
            return None;
        }
        let address = self.address_of(name, Scope::Library)?;
        Some(self.best_alias(self.at(address), elf::STT_FUNC)?.name)
    }

    /// The name of the indirect function whose implementation `resolver` picks.
    pub fn indirect_name(&self, resolver: u64) -> Option<Vec<u8>> {
        Some(self.best_alias(self.at(resolver), elf::STT_GNU_IFUNC)?.name)
    }

    fn best_alias(&self, aliases: Range<usize>, kind: elf::SymbolType) -> Option<Alias> {
        let aliases = self.functions[aliases].iter().filter_map(|&Entry { index, .. }| {
            let symbol = self.symtab.get(index)?;
            Some(Alias { index, name: self.symtab.name(&symbol)?, symbol })
        });
        let rank = |Alias { symbol, name, .. }: &Alias| {
            let (is_piece, is_local) =
                (SymbolName::parse(name).is_piece, symbol.binding == elf::STB_LOCAL);
            (symbol.kind != kind, is_piece, underscores(name), is_local, name.len())
        };
        aliases.min_by(|a, b| (rank(a), &a.name, a.index).cmp(&(rank(b), &b.name, b.index)))
    }

    fn parse_name<'n>(
        &self,
        index: u32,
        symbol: &RawSymbol,
        name: &'n [u8],
    ) -> (SymbolName<'n>, Scope) {
        let is_local = symbol.binding == elf::STB_LOCAL && !symbol.is_hidden;
        let mut parsed = SymbolName::parse(name);
        if !is_local && parsed.private.is_none() {
            // Such as a Go function that is called `part`.
            parsed = SymbolName { function: name, is_piece: false, private: None };
        }
        // GNU ld lists the globals that it made local after a file symbol without a name.
        let file = self.files[..self.files.partition_point(|&(file, _)| file < index)].last();
        let file = file.filter(|&&(_, has_name)| is_local && has_name);
        let scope = match (parsed.private, file) {
            _ if Scope::is_library_wide(parsed.function) => Scope::Library,
            (Some(number), _) => Scope::Private(number),
            (None, Some(&(file, _))) => Scope::Object(file),
            (None, None) => Scope::Library,
        };
        (parsed, scope)
    }

    /// Of a whole function with a C name.
    fn address_of(&self, name: &[u8], scope: Scope) -> Option<u64> {
        let by_name = self.by_name.get_or_init(|| {
            let mut all = Vec::new();
            self.symtab.scan_unmangled(|index, name| all.push((stem_hash(name), index)));
            all.sort_unstable();
            all
        });
        let hash = stem_hash(name);
        let before = by_name[..by_name.partition_point(|it| it.0 <= hash)].iter().rev();
        before.take_while(|it| it.0 == hash).find_map(|&(_, index)| {
            let symbol = self.symtab.get(index)?;
            let found = self.symtab.name(&symbol)?;
            let (parsed, found_in) = self.parse_name(index, &symbol, &found);
            let is_meant = parsed.function == name && !parsed.is_piece && found_in == scope;
            is_meant.then_some(symbol.address)
        })
    }
}

/// It is the same for a function's name with any version or suffix.
fn stem_hash(name: &[u8]) -> u32 {
    FxBuildHasher.hash_one(SymbolName::parse(without_version(name)).function) as u32
}
