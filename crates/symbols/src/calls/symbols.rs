//! The entries of `.symtab` and `.dynsym`, by index and by name.

use object::read::elf::Sym;
use object::{LittleEndian as LE, elf, pod};
use rprof_unwind::{Image, WordSize};

use crate::Binary;
use crate::elf::until_nul;

#[derive(Clone, Copy)]
pub(super) struct Symbols<'a> {
    word_size: WordSize,
    entries: &'a [u8],
    strings: &'a [u8],
}

pub(super) struct Symbol {
    pub name: u32,
    pub address: u64,
    pub size: u64,
    pub kind: elf::SymbolType,
    pub binding: elf::SymbolBind,
    pub is_defined: bool,
}

impl<'a> Symbols<'a> {
    pub fn full(binary: &'a Binary) -> Self {
        Self::new(binary, ".symtab", ".strtab")
    }

    pub fn dynamic(binary: &'a Binary) -> Self {
        Self::new(binary, ".dynsym", ".dynstr")
    }

    fn new(binary: &'a Binary, entries: &str, strings: &str) -> Self {
        let word_size = binary.word_size();
        Self { word_size, entries: binary.data(entries), strings: binary.data(strings) }
    }

    #[inline]
    pub fn get(&self, index: u32) -> Option<Symbol> {
        fn entry<S: Sym<Endian = LE>>(entries: &[u8], index: u32) -> Option<Symbol> {
            let bytes = entries.get(index as usize * size_of::<S>()..)?;
            let (symbol, _) = pod::from_bytes::<S>(bytes).ok()?;
            Some(Symbol {
                name: symbol.st_name(LE),
                address: symbol.st_value(LE).into(),
                size: symbol.st_size(LE).into(),
                kind: symbol.st_type(),
                binding: symbol.st_bind(),
                is_defined: !symbol.is_undefined(LE),
            })
        }
        match self.word_size {
            WordSize::Bits32 => entry::<elf::Sym32<LE>>(self.entries, index),
            WordSize::Bits64 => entry::<elf::Sym64<LE>>(self.entries, index),
        }
    }

    pub fn iter(self) -> impl Iterator<Item = (u32, Symbol)> {
        (0..u32::MAX).map_while(move |index| Some((index, self.get(index)?)))
    }

    pub fn name(&self, symbol: &Symbol) -> &'a [u8] {
        until_nul(self.strings.get(symbol.name as usize..).unwrap_or_default())
    }
}

/// Every version of `name` that `binary` defines for other libraries.
pub(super) fn exports(binary: &Binary, name: &[u8]) -> Vec<Symbol> {
    let symbols = Symbols::dynamic(binary);
    let is_wanted = |symbol: &Symbol| symbol.is_defined && symbols.name(symbol) == name;
    match binary.data(".gnu.hash") {
        [] => symbols.iter().map(|(_, symbol)| symbol).filter(is_wanted).collect(),
        table => {
            let indices = hash_chain(table, binary.word_size(), elf::gnu_hash(name));
            let candidates = indices.into_iter().flatten().map_while(|index| symbols.get(index));
            candidates.filter(is_wanted).collect()
        }
    }
}

/// The symbols in a bucket of `.gnu.hash`. `object` stops at the first version that it finds.
fn hash_chain(table: &[u8], word_size: WordSize, hash: u32) -> Option<std::ops::Range<u32>> {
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
    Some(start..start.saturating_add(last as u32 + 1))
}
