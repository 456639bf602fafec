//! The entries of `.symtab` and `.dynsym`: by index, by name, or all in order.

use std::borrow::Cow;

use object::read::elf::Sym;
use object::{LittleEndian as LE, elf, pod};
use rprof_unwind::{Image, WordSize};

use super::{Binary, until_nul};
use crate::symbol_name::{is_mangled, without_version};

/// Few names are longer, so most take one read.
const LONG_NAME: usize = 192;

/// A section of symbols, and that of their names.
#[derive(Clone, Copy)]
pub(crate) struct Symtab<'a> {
    pub binary: &'a Binary,
    entries: &'a [u8],
    strings: &'a [u8],
}

/// `Elf32_Sym` or `Elf64_Sym`.
pub(crate) struct RawSymbol {
    /// An offset into the strings.
    pub name: u32,
    pub address: u64,
    pub size: u64,
    pub kind: elf::SymbolType,
    pub binding: elf::SymbolBind,
    pub is_hidden: bool,
    pub is_defined: bool,
}

impl RawSymbol {
    #[inline]
    fn new(symbol: &impl Sym<Endian = LE>) -> Self {
        Self {
            name: symbol.st_name(LE),
            address: symbol.st_value(LE).into(),
            size: symbol.st_size(LE).into(),
            kind: symbol.st_type(),
            binding: symbol.st_bind(),
            is_hidden: symbol.st_visibility() != elf::STV_DEFAULT,
            is_defined: !symbol.is_undefined(LE) && !symbol.is_absolute(LE),
        }
    }
}

impl<'a> Symtab<'a> {
    pub fn full(binary: &'a Binary) -> Self {
        Self { binary, entries: binary.data(".symtab"), strings: binary.data(".strtab") }
    }

    pub fn dynamic(binary: &'a Binary) -> Self {
        Self { binary, entries: binary.data(".dynsym"), strings: binary.data(".dynstr") }
    }

    /// Visits each symbol with its index.
    pub fn scan(&self, mut visit: impl FnMut(u32, RawSymbol)) {
        let mut index = 0u32;
        let mut visit = |symbol| {
            visit(index, symbol);
            index = index.wrapping_add(1);
        };
        let Self { binary, entries, .. } = *self;
        match binary.word_size() {
            WordSize::Bits32 => {
                binary.scan::<elf::Sym32<LE>>(entries, |it| visit(RawSymbol::new(it)))
            }
            WordSize::Bits64 => {
                binary.scan::<elf::Sym64<LE>>(entries, |it| visit(RawSymbol::new(it)))
            }
        }
    }

    #[inline]
    pub fn is_function(&self, symbol: &RawSymbol) -> bool {
        let is_code = || match symbol.kind {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
            elf::STT_NOTYPE => self.binary.code_section_around(symbol.address).is_some(),
            _ => false,
        };
        symbol.is_defined && symbol.name != 0 && is_code()
    }

    pub fn get(&self, index: u32) -> Option<RawSymbol> {
        match self.binary.word_size() {
            WordSize::Bits32 => self.entry::<elf::Sym32<LE>>(index),
            WordSize::Bits64 => self.entry::<elf::Sym64<LE>>(index),
        }
    }

    fn entry<S: Sym<Endian = LE>>(&self, index: u32) -> Option<RawSymbol> {
        let bytes = self.entries.get(index as usize * size_of::<S>()..)?.get(..size_of::<S>())?;
        Some(RawSymbol::new(pod::from_bytes::<S>(&self.binary.peek(bytes)).ok()?.0))
    }

    /// With any version, as in `memcpy@@GLIBC_2.14`.
    pub fn full_name(&self, symbol: &RawSymbol) -> Vec<u8> {
        self.string_at(symbol.name as usize)
    }

    /// Without a version. `None` if it is empty.
    pub fn name(&self, symbol: &RawSymbol) -> Option<Vec<u8>> {
        let mut name = self.full_name(symbol);
        name.truncate(without_version(&name).len());
        (!name.is_empty()).then_some(name)
    }

    /// Like [`Self::name`], but through the mapping, which is quicker for most of a table.
    pub fn mapped_name(&self, symbol: &RawSymbol) -> Option<&'a [u8]> {
        let name = without_version(until_nul(self.strings.get(symbol.name as usize..)?));
        (!name.is_empty()).then_some(name)
    }

    fn string_at(&self, offset: usize) -> Vec<u8> {
        let mut string = Vec::new();
        for chunk in self.strings.get(offset..).unwrap_or_default().chunks(LONG_NAME) {
            let chunk = self.binary.peek(chunk);
            let part = until_nul(&chunk);
            string.extend_from_slice(part);
            if part.len() < chunk.len() {
                break;
            }
        }
        string
    }

    /// Visits the index and the name of each function that is neither C++ nor Rust. The strings may
    /// be in any order, and are mostly mangled ones, so they are read block by block.
    pub fn scan_unmangled(&self, mut visit: impl FnMut(u32, &[u8])) {
        const BLOCK: usize = 64 << 10;
        let mut blocks = vec![Vec::new(); self.strings.len().div_ceil(BLOCK)];
        self.scan(|index, symbol| {
            if self.is_function(&symbol)
                && let Some(block) = blocks.get_mut(symbol.name as usize / BLOCK)
            {
                block.push((index, symbol.name));
            }
        });
        for (symbols, block) in blocks.into_iter().zip(self.strings.chunks(BLOCK)) {
            let block = self.binary.peek(block);
            for (index, offset) in symbols {
                let rest = block.get(offset as usize % BLOCK..).unwrap_or_default();
                if is_mangled(rest) {
                    continue;
                }
                let name = match until_nul(rest) {
                    name if name.len() < rest.len() => Cow::Borrowed(name),
                    _ => self.string_at(offset as usize).into(),
                };
                if !name.is_empty() && !is_mangled(&name) {
                    visit(index, &name);
                }
            }
        }
    }
}

impl Binary {
    /// The name of an entry of `.dynsym`.
    pub(crate) fn imported_name(&self, index: u32) -> Option<Vec<u8>> {
        let symbols = Symtab::dynamic(self);
        symbols.name(&symbols.get(index)?)
    }

    /// Every version of `name` that it defines for other libraries.
    pub(crate) fn exports(&self, name: &[u8]) -> Vec<RawSymbol> {
        let (symbols, mut found) = (Symtab::dynamic(self), Vec::new());
        match self.data(".gnu.hash") {
            [] => symbols.scan(|_, symbol| {
                if symbol.is_defined && symbols.mapped_name(&symbol) == Some(name) {
                    found.push(symbol);
                }
            }),
            table => {
                let indices = with_hash(table, self.word_size(), elf::gnu_hash(name));
                let candidates = indices.into_iter().flatten().map_while(|it| symbols.get(it));
                found
                    .extend(candidates.filter(|it| it.is_defined && symbols.full_name(it) == name));
            }
        }
        found
    }
}

/// The indices of the symbols with this `hash` in `.gnu.hash`. `object` stops at the first version
/// that it finds.
fn with_hash(table: &[u8], word_size: WordSize, hash: u32) -> Option<impl Iterator<Item = u32>> {
    let &[buckets, first_hashed, bloom, _, ref rest @ ..] = table.as_chunks().0 else {
        return None;
    };
    let [count, first_hashed, bloom] = [buckets, first_hashed, bloom].map(u32::from_le_bytes);
    let rest = rest.get(bloom as usize * word_size as usize / 4..)?;
    let (buckets, chains) = rest.split_at_checked(count as usize)?;
    let start = u32::from_le_bytes(buckets[hash.checked_rem(count)? as usize]);
    let chain = chains.get(start.checked_sub(first_hashed)? as usize..)?;
    // The lowest bit marks a chain's last hash.
    let last = chain.iter().position(|hash| hash[0] & 1 == 1)?;
    let hashes = (start..u32::MAX).zip(&chain[..=last]);
    Some(hashes.filter(move |&(_, &it)| u32::from_le_bytes(it) | 1 == hash | 1).map(|it| it.0))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_name_past_the_end_of_the_strings_is_left_out() {
        let binary = Binary::from_file(&std::fs::File::open("/proc/self/exe").unwrap()).unwrap();
        let whole = Symtab::full(&binary);
        let names = |symtab: Symtab| {
            let mut names = BTreeMap::new();
            symtab.scan_unmangled(|index, name| {
                names.insert(symtab.get(index).unwrap().name, name.to_vec());
            });
            names
        };
        let (first, name) = names(whole).pop_first().unwrap();
        let cut = Symtab { strings: &whole.strings[..first as usize + 1], ..whole };
        assert_eq!(Vec::from_iter(names(cut)), [(first, name[..1].to_vec())]);
    }
}
