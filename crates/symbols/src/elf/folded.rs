//! Identical code folding (ICF): compilers and linkers keep one copy of functions with the same
//! code, and leave a symbol for each. Those have to be told from the aliases of one function.

use std::collections::BTreeMap;

use object::elf;
use rprof_profile::Function;
use rprof_profile::analysis::{Parameters, demangle};
use rustc_hash::FxHashSet;

use super::{Binary, RawSymbol, SymbolTable, Symtab};
use crate::symbol_name::{SymbolName, is_mangled, without_version};

/// How many functions a shared function's name lists. Templates can have hundreds.
const MAX_LISTED: usize = 3;

/// Functions that share one copy.
pub(crate) struct FoldedFunctions {
    pub start: u64,
    /// For [`Function::symbol`].
    pub symbol: Vec<u8>,
    /// Whether they are instances of one template, so that the lines of any are those of all.
    pub have_same_source: bool,
}

pub(crate) struct FoldedCode<'a> {
    symbols: Symtab<'a>,
    /// Whether two global C functions can have been folded. GNU ld never does, and gcc folds only
    /// static ones.
    folds_globals: bool,
    /// The start, size and index of each symbol that shares its start with another, in order.
    aliases: Vec<(u64, u32, u32)>,
    /// By start, for those that have been met.
    folded: BTreeMap<u64, Option<FoldedFunctions>>,
}

impl<'a> FoldedCode<'a> {
    /// `table` is the best that `binary` and its debug file have.
    pub fn new(binary: &'a Binary, table: &SymbolTable<'a>) -> Self {
        let symbols = table.symtab;
        let folds_globals = [binary, symbols.binary].into_iter().any(can_fold_globals);
        let aliases = table.aliases().filter(|&(_, size, _)| size > 0).collect();
        Self { symbols, folds_globals, aliases, folded: BTreeMap::new() }
    }

    pub fn functions_at(&mut self, address: u64) -> Option<&FoldedFunctions> {
        let before = &self.aliases[..self.aliases.partition_point(|it| it.0 <= address)];
        let &(start, size, _) = before.last()?;
        if address - start >= u64::from(size) {
            return None;
        }
        let group = &before[before.partition_point(|it| it.0 < start)..];
        let (symbols, folds_globals) = (self.symbols, self.folds_globals);
        let find = || {
            let all = group.iter().filter_map(|&(.., index)| symbols.get(index));
            let named = all
                .filter(|it| it.kind == elf::STT_FUNC && it.size == u64::from(size))
                .map(|it| (symbols.full_name(&it), it));
            folded(start, named.collect(), folds_globals)
        };
        self.folded.entry(start).or_insert_with(find).as_ref()
    }
}

fn can_fold_globals(binary: &Binary) -> bool {
    let comment = binary.data(".comment");
    let is_named = |tool: &str| memchr::memmem::find(comment, tool.as_bytes()).is_some();
    binary.has_section(".note.gnu.gold-version")
        || ["LLD", "mold", "rustc"].into_iter().any(is_named)
}

fn folded(
    start: u64,
    mut symbols: Vec<(Vec<u8>, RawSymbol)>,
    folds_globals: bool,
) -> Option<FoldedFunctions> {
    symbols.sort_unstable_by(|(a, _), (b, _)| (a.len(), a).cmp(&(b.len(), b)));
    let mut has_global = false;
    let functions = symbols.iter().filter_map(|(name, symbol)| {
        let function = SymbolName::parse(without_version(name)).function;
        if !is_mangled(function) {
            let is_global = symbol.binding != elf::STB_LOCAL;
            if is_alias(name, symbol) || is_global && has_global && !folds_globals {
                return None;
            }
            has_global |= is_global;
        }
        str::from_utf8(function).ok()
    });
    let functions: Vec<&str> = functions.collect();
    // The variants of a constructor have one name in the source.
    let mut seen = FxHashSet::default();
    let is_new = |it: &&str| seen.insert(demangle(it, Parameters::Shown).unwrap_or(it.to_string()));
    let mut listed = Vec::from_iter(functions.iter().copied().filter(is_new).take(MAX_LISTED + 1));
    if listed.len() < 2 {
        return None;
    }
    if listed.len() > MAX_LISTED {
        listed.splice(MAX_LISTED - 1.., ["…"]);
    }
    let first = template(functions[0]);
    let have_same_source = first.is_some() && functions[1..].iter().all(|it| template(it) == first);
    Some(FoldedFunctions {
        start,
        symbol: listed.join(Function::TWIN_SEPARATOR).into(),
        have_same_source,
    })
}

/// Whether a C name is of a kind that libraries give to a function as a second one: `__libc_malloc`,
/// `fopen64`, an old version or a weak symbol.
fn is_alias(name: &[u8], symbol: &RawSymbol) -> bool {
    name.starts_with(b"__")
        || name.starts_with(b"_IO_")
        || name.ends_with(b"64")
        || name.contains(&b'@')
        || symbol.binding == elf::STB_WEAK
}

/// The name of an instance of a template, without its arguments.
fn template(symbol: &str) -> Option<String> {
    let name = demangle(symbol, Parameters::Hidden)?;
    let (mut template, mut depth) = (String::new(), 0);
    for character in name.chars() {
        match character {
            // Rust's `<T as Trait>::f` begins with one that is no list of arguments.
            '<' if !template.is_empty() => depth += 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => template.push(character),
            _ => {}
        }
    }
    (template != name).then_some(template)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A name that begins with `+` is global, and one that begins with `?` is weak.
    fn shared(names: &str, folds_globals: bool) -> Option<(String, bool)> {
        let symbols = names.split(' ').map(|name| {
            let binding = match name.as_bytes()[0] {
                b'+' => elf::STB_GLOBAL,
                b'?' => elf::STB_WEAK,
                _ => elf::STB_LOCAL,
            };
            let (kind, is_hidden, is_defined) = (elf::STT_FUNC, false, true);
            let symbol =
                RawSymbol { name: 0, address: 0, size: 1, kind, binding, is_hidden, is_defined };
            (name.trim_start_matches(['+', '?']).into(), symbol)
        });
        let folded = folded(0, symbols.collect(), folds_globals)?;
        Some((String::from_utf8(folded.symbol).unwrap(), folded.have_same_source))
    }

    #[test]
    fn aliases_are_not_folded_functions() {
        for names in [
            "+malloc +__libc_malloc __GI___libc_malloc",
            "+memcmp ?bcmp",
            "+fopen +fopen64 _IO_new_fopen",
            "+free +cfree@GLIBC_2.2.5",
            "+step step.localalias",
            "+_ZN1AC1Ev +_ZN1AC2Ev",
            "_ZN3app4sort17h0123456789abcdefE _ZN3app4sort17hfedcba9876543210E",
        ] {
            assert_eq!(shared(names, true), None, "{names}");
        }
        assert_eq!(shared("+parse +read", false), None);
    }

    #[test]
    fn folded_functions_are_listed_by_their_shortest_names() {
        for (names, folds_globals, symbol, have_same_source) in [
            ("+parse +read", true, "read | parse", false),
            ("+parse read.isra.0", false, "parse | read", false),
            ("d c b a", false, "a | b | …", false),
            ("?_Z1fi ?_Z1fj", false, "_Z1fi | _Z1fj", false),
            ("?_ZN1VIiE3popEv ?_ZN1VIjE3popEv", false, "_ZN1VIiE3popEv | _ZN1VIjE3popEv", true),
        ] {
            assert_eq!(shared(names, folds_globals), Some((symbol.into(), have_same_source)));
        }
    }
}
