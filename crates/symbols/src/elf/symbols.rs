//! Finds the symbol of the function that holds an address.

use std::cell::OnceCell;
use std::ops::Range;

use object::read::elf::Sym;
use object::{LittleEndian as LE, elf, pod};
use rprof_profile::NameQuality;
use rprof_unwind::{Image, WordSize};
use rustc_hash::FxHashMap;

use super::spelling::{Spelling, is_mangled, underscores, without_version};
use super::{Binary, until_nul};
use crate::tables::Scope;

/// How far back to look for a function that encloses smaller symbols.
const MAX_NESTED: usize = 16;

/// More names than this at one address are folded duplicates, of which any will do.
const MAX_ALIASES: usize = 64;

/// `.symtab` or `.dynsym`.
#[derive(Clone, Copy)]
pub(super) struct RawTable<'a> {
    word_size: WordSize,
    entries: &'a [u8],
    strings: &'a [u8],
}

struct RawSymbol {
    name: u32,
    address: u64,
    size: u64,
    kind: elf::SymbolType,
    binding: elf::SymbolBind,
    hidden: bool,
    defined: bool,
}

impl RawSymbol {
    fn new(symbol: &impl Sym<Endian = LE>) -> Self {
        Self {
            name: symbol.st_name(LE),
            address: symbol.st_value(LE).into(),
            size: symbol.st_size(LE).into(),
            kind: symbol.st_type(),
            binding: symbol.st_bind(),
            hidden: symbol.st_visibility() != elf::STV_DEFAULT,
            defined: !symbol.is_undefined(LE) && !symbol.is_absolute(LE),
        }
    }

    fn is_function(&self, binary: &Binary) -> bool {
        let is_code = || match self.kind {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
            elf::STT_NOTYPE => binary.code_section_around(self.address).is_some(),
            _ => false,
        };
        self.defined && self.name != 0 && is_code()
    }
}

impl<'a> RawTable<'a> {
    pub fn new(binary: &'a Binary, entries: &str, strings: &str) -> Self {
        let word_size = binary.word_size();
        Self { word_size, entries: binary.data(entries), strings: binary.data(strings) }
    }

    #[inline]
    fn get(&self, index: u32) -> Option<RawSymbol> {
        fn entry<S: Sym<Endian = LE>>(entries: &[u8], index: u32) -> Option<RawSymbol> {
            let bytes = entries.get(index as usize * size_of::<S>()..)?;
            Some(RawSymbol::new(pod::from_bytes::<S>(bytes).ok()?.0))
        }
        match self.word_size {
            WordSize::Bits32 => entry::<elf::Sym32<LE>>(self.entries, index),
            WordSize::Bits64 => entry::<elf::Sym64<LE>>(self.entries, index),
        }
    }

    fn iter(self) -> impl Iterator<Item = (u32, RawSymbol)> {
        (0..u32::MAX).map_while(move |index| Some((index, self.get(index)?)))
    }

    fn full_name(&self, symbol: &RawSymbol) -> &'a [u8] {
        until_nul(self.strings.get(symbol.name as usize..).unwrap_or_default())
    }

    pub fn name(&self, index: u32) -> Option<&'a [u8]> {
        Some(without_version(self.full_name(&self.get(index)?))).filter(|name| !name.is_empty())
    }
}

/// The function symbols of one table, in order of address.
pub(crate) struct SymbolTable<'a> {
    pub binary: &'a Binary,
    raw: RawTable<'a>,
    pub quality: NameQuality,
    functions: Vec<Entry>,
    /// The indices of the `STT_FILE` symbols. Each is followed by the static functions of a file.
    files: Vec<u32>,
    /// The whole functions with C names, by name and scope.
    by_name: OnceCell<FxHashMap<(&'a [u8], Scope), u64>>,
}

#[derive(Clone, Copy)]
struct Entry {
    address: u64,
    size: u32,
    index: u32,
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
        Self::new(binary, RawTable::new(binary, ".symtab", ".strtab"), NameQuality::Symbols)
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
        Self::new(binary, RawTable::new(binary, ".dynsym", ".dynstr"), NameQuality::Exports)
    }

    fn new(binary: &'a Binary, raw: RawTable<'a>, quality: NameQuality) -> Option<Self> {
        let (mut functions, mut files) = (Vec::new(), Vec::new());
        for (index, symbol) in raw.iter() {
            if symbol.kind == elf::STT_FILE {
                files.push(index);
            } else if symbol.is_function(binary) {
                let size = symbol.size.try_into().unwrap_or(u32::MAX);
                functions.push(Entry { address: symbol.address, size, index });
            }
        }
        functions.sort_unstable_by_key(|entry| entry.address);
        let table = Self { binary, raw, quality, functions, files, by_name: OnceCell::new() };
        (!table.functions.is_empty()).then_some(table)
    }

    /// Every name and its code. An indirect function has none: its code only picks the real one.
    pub fn callable(&self) -> impl Iterator<Item = (&'a [u8], Option<Range<u64>>)> {
        self.functions.iter().filter_map(|entry| {
            let is_direct = self.raw.get(entry.index)?.kind != elf::STT_GNU_IFUNC;
            let end = entry.address.saturating_add(entry.size.into());
            Some((self.raw.name(entry.index)?, is_direct.then_some(entry.address..end)))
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
        let section = self.binary.code_section_around(start)?;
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
    pub fn identify(&self, symbol: &Symbol) -> Option<(&'a [u8], Scope)> {
        let (index, name) = self.best_alias(symbol.aliases.clone(), elf::STT_FUNC)?;
        let (spelling, scope) = self.spell(index, name);
        // The pieces of a global function are local symbols too.
        let is_global = spelling.is_piece
            && matches!(scope, Scope::Object(_))
            && !is_mangled(spelling.function)
            && !self.by_name().contains_key(&(spelling.function, scope))
            && self.by_name().contains_key(&(spelling.function, Scope::Library));
        let scope = if is_global { Scope::Library } else { scope };
        let public = if spelling.is_piece { self.public_name(spelling.function) } else { None };
        Some((public.unwrap_or(spelling.function), scope))
    }

    /// `malloc` for `__libc_malloc`: the better known alias of a C library's internal name.
    pub fn public_name(&self, name: &[u8]) -> Option<&'a [u8]> {
        if underscores(name) == 0 || is_mangled(name) {
            return None;
        }
        let &address = self.by_name().get(&(name, Scope::Library))?;
        Some(self.best_alias(self.at(address), elf::STT_FUNC)?.1)
    }

    /// The name of the indirect function whose implementation `resolver` picks.
    pub fn indirect_name(&self, resolver: u64) -> Option<&'a [u8]> {
        Some(self.best_alias(self.at(resolver), elf::STT_GNU_IFUNC)?.1)
    }

    fn best_alias(&self, aliases: Range<usize>, kind: elf::SymbolType) -> Option<(u32, &'a [u8])> {
        let entries = &self.functions[aliases];
        if let [only] = entries {
            return Some((only.index, self.raw.name(only.index)?));
        }
        let ranked = entries.iter().filter_map(|entry| {
            let (symbol, name) = (self.raw.get(entry.index)?, self.raw.name(entry.index)?);
            let is_local = symbol.binding == elf::STB_LOCAL;
            let is_piece = Spelling::of(name).is_piece;
            let rank = (symbol.kind != kind, is_piece, underscores(name), is_local, name.len());
            Some((rank, name, entry.index))
        });
        ranked.min().map(|(_, name, index)| (index, name))
    }

    fn spell(&self, index: u32, name: &'a [u8]) -> (Spelling<'a>, Scope) {
        let symbol = self.raw.get(index);
        let is_local = symbol.is_some_and(|it| it.binding == elf::STB_LOCAL && !it.hidden);
        let mut spelling = Spelling::of(name);
        if !is_local && spelling.private.is_none() {
            // Such as a Go function that is called `part`.
            spelling = Spelling { function: name, is_piece: false, private: None };
        }
        // GNU ld lists the globals that it made local after a file symbol without a name.
        let file = self.files[..self.files.partition_point(|&file| file < index)].last();
        let file = file.filter(|&&file| is_local && self.raw.name(file).is_some());
        let scope = match (spelling.private, file) {
            _ if Scope::is_library_wide(spelling.function) => Scope::Library,
            (Some(number), _) => Scope::Private(number),
            (None, Some(&file)) => Scope::Object(file),
            (None, None) => Scope::Library,
        };
        (spelling, scope)
    }

    fn by_name(&self) -> &FxHashMap<(&'a [u8], Scope), u64> {
        self.by_name.get_or_init(|| {
            // In the table's own order, which is about that of the strings.
            let functions = self.raw.iter().filter(|(_, symbol)| symbol.is_function(self.binary));
            let whole = functions.filter_map(|(index, symbol)| {
                let start = self.raw.strings.get(symbol.name as usize..)?;
                let name = (!is_mangled(start)).then(|| self.raw.name(index))??;
                let (spelling, scope) = self.spell(index, name);
                (!spelling.is_piece).then_some(((spelling.function, scope), symbol.address))
            });
            let by_name = whole.collect();
            self.binary.release(".strtab");
            by_name
        })
    }
}
