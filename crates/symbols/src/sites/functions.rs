//! Functions by name, with their ways in and out.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use iced_x86::{Instruction, Mnemonic, Register};
use rprof_address::LinkAddress;
use rprof_profile::analysis::{Parameters, Pattern, demangle, with_typedefs};

use super::decoder_at;
use crate::binary_names::DebugFiles;
use crate::elf::SymbolTable;
use crate::symbol_name::SymbolName;
use crate::{Binary, DebugFileLocator};

/// How many functions that end by jumping to one another are followed.
const MOST_TAIL_CALLS: usize = 8;

/// All out-of-line copies of a function.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FunctionSites {
    /// Demangled.
    pub name: String,
    /// The indices of the patterns that match it.
    pub patterns: BTreeSet<usize>,
    pub entries: BTreeSet<u64>,
    pub code: Vec<Range<u64>>,
    pub returns: BTreeSet<u64>,
    /// Its own jumps to an entry, which are no calls. A conditional one comes with the instruction
    /// that runs if it is not taken.
    pub loops: BTreeMap<u64, Option<u64>>,
    /// Whether it may end by jumping to another function.
    pub jumps_away: bool,
    /// Those of the functions that it ends by jumping to, as far as the binary tells.
    pub tail_returns: BTreeSet<u64>,
    /// Whether it does not tell of all.
    pub has_unknown_returns: bool,
    /// The return addresses of some of its direct calls.
    pub call_sites: BTreeSet<u64>,
    /// Whether it is known that no jump, no pointer and no other library leads to it.
    pub has_only_direct_calls: bool,
}

impl FunctionSites {
    pub const MOST_CALL_SITES: usize = 16;
}

/// A pattern matches the full name, the name without parameters, or the symbol. Also returns the
/// names of the indirect functions that match, whose calls go to code with another name.
pub fn find_functions(
    binary: &Arc<Binary>,
    locator: &DebugFileLocator,
    patterns: &[Pattern],
) -> (Vec<FunctionSites>, Vec<String>) {
    let files =
        DebugFiles::find(binary.clone(), binary.path().cloned().unwrap_or_default(), locator);
    let tables = files.symbol_tables();
    let required: Vec<String> = patterns.iter().map(required_text).collect();
    let mut found: BTreeMap<String, SitesBuilder> = BTreeMap::new();
    let mut indirect = BTreeSet::new();
    for (symbol, code) in tables.iter().flat_map(SymbolTable::callable) {
        let stem = SymbolName::parse(symbol).function;
        let (function, suffix) = (String::from_utf8_lossy(stem), &symbol[stem.len()..]);
        let mut candidates =
            (0..patterns.len()).filter(|&it| function.contains(&required[it])).peekable();
        if candidates.peek().is_none() {
            continue;
        }
        let names = name_forms(&function);
        for index in candidates.filter(|&it| is_named(&patterns[it], &names)) {
            match &code {
                Some(code) => found.entry(names[0].clone()).or_default().add(index, suffix, code),
                None => drop(indirect.insert(names[0].clone())),
            }
        }
    }
    // A compiler's own clones for several CPUs keep the name.
    indirect.retain(|name| !found.contains_key(name));
    let functions = found.into_iter().map(|(name, builder)| builder.finish(name));
    let mut functions = without_aliases(functions.filter(|it| !it.entries.is_empty()));
    functions.iter_mut().for_each(|function| find_exits(function, binary, &tables));
    (functions, indirect.into_iter().collect())
}

pub fn find_symbol(binary: &Binary, symbol: &[u8]) -> Option<LinkAddress> {
    let tables = SymbolTable::all(binary, None, None);
    let (_, code) = tables.first()?.callable().find(|(name, _)| *name == symbol)?;
    Some(LinkAddress(code?.start))
}

/// Callgrind spells a template with its return type, which is passed over here.
pub(super) fn is_named(pattern: &Pattern, names @ [full, bare, _]: &[String; 3]) -> bool {
    let after_a_type = || {
        let text = pattern.to_string();
        let rests = text.match_indices(' ').map(|(space, _)| &text[space + 1..]);
        rests.filter(|rest| !rest.starts_with(['*', '?'])).any(|it| Pattern::from(it).matches(full))
    };
    let as_reported = || [full, bare].into_iter().filter_map(|name| with_typedefs(name));
    names.iter().any(|name| pattern.matches(name))
        || as_reported().any(|name| pattern.matches(&name))
        || (bare.ends_with('>') && after_a_type())
}

/// The full name comes first.
pub(crate) fn name_forms(symbol: &str) -> [String; 3] {
    let demangled = |parameters| demangle(symbol, parameters).unwrap_or(symbol.to_owned());
    [demangled(Parameters::Shown), demangled(Parameters::Hidden), symbol.to_owned()]
}

/// Text that is in the symbol of every function that `pattern` matches, which spares demangling
/// the rest. It may be empty.
fn required_text(pattern: &Pattern) -> String {
    let text = pattern.to_string();
    let name = text.split('(').next().unwrap_or_default();
    let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "_:".contains(it));
    // Mangling abbreviates operators, and parts of the C++ library.
    let is_spelled_out = is_plain && !name.contains("operator") && !name.contains("std::");
    name.rsplit(':').next().filter(|_| is_spelled_out).unwrap_or_default().to_owned()
}

#[derive(Default)]
struct SitesBuilder {
    sites: FunctionSites,
    /// The starts of bodies that were split from the function's first lines.
    parts: BTreeSet<u64>,
}

impl SitesBuilder {
    fn add(&mut self, pattern: usize, suffix: &[u8], code: &Range<u64>) {
        let has = |piece: &[u8]| suffix.split(|&byte| byte == b'.').any(|word| word == piece);
        self.sites.patterns.insert(pattern);
        self.sites.code.push(code.clone());
        match (has(b"cold") || has(b"resolver"), has(b"part")) {
            (true, _) => false,
            (false, true) => self.parts.insert(code.start),
            (false, false) => self.sites.entries.insert(code.start),
        };
    }

    fn finish(self, name: String) -> FunctionSites {
        let SitesBuilder { sites, parts } = self;
        // Where the first lines were inlined everywhere, the rest is all that can be called.
        let entries = if sites.entries.is_empty() { parts } else { sites.entries };
        FunctionSites { name, entries, ..sites }
    }
}

/// Of several names for the same code, the shortest stays.
fn without_aliases(functions: impl Iterator<Item = FunctionSites>) -> Vec<FunctionSites> {
    let mut by_entries: BTreeMap<BTreeSet<u64>, FunctionSites> = BTreeMap::new();
    for function in functions {
        let kept = by_entries.entry(function.entries.clone()).or_insert_with(|| function.clone());
        kept.patterns.extend(function.patterns);
        if function.name.len() < kept.name.len() {
            kept.name = function.name;
        }
    }
    by_entries.into_values().collect()
}

fn find_exits(function: &mut FunctionSites, binary: &Binary, tables: &[SymbolTable]) {
    let mut pieces = function.code.clone();
    let mut next = 0;
    while let Some(piece) = pieces.get(next).cloned() {
        let is_own = next < function.code.len();
        let returns = if is_own { &mut function.returns } else { &mut function.tail_returns };
        let instructions = decoder_at(binary, piece.start).into_iter().flatten();
        let mut previous = Instruction::default();
        for instruction in instructions.take_while(|it| it.ip() < piece.end) {
            let target = instruction.near_branch_target();
            match instruction.mnemonic() {
                Mnemonic::Ret => drop(returns.insert(instruction.ip())),
                Mnemonic::Call => {}
                mnemonic if is_own && function.entries.contains(&target) => {
                    let otherwise = (mnemonic != Mnemonic::Jmp).then(|| instruction.next_ip());
                    function.loops.insert(instruction.ip(), otherwise);
                }
                Mnemonic::Jmp if target == 0 => {
                    let leaves = !is_switch(&previous, &instruction, binary, &pieces);
                    function.jumps_away |= leaves;
                    function.has_unknown_returns |= leaves;
                }
                _ if target == 0 || pieces.iter().any(|piece| piece.contains(&target)) => {}
                _ if pieces.len() >= function.code.len() + MOST_TAIL_CALLS => {
                    function.has_unknown_returns = true
                }
                _ => {
                    function.jumps_away = true;
                    let callee = tables.iter().find_map(|table| table.find(target));
                    let callee = callee.filter(|it| it.has_size);
                    function.has_unknown_returns |= callee.is_none();
                    pieces.extend(callee.map(|it| it.addresses));
                }
            }
            previous = instruction;
        }
        next += 1;
    }
}

/// A switch adds an entry of its table to the table's address, or takes its target from a table
/// that leads into `code`. Another table may hold functions.
fn is_switch(
    previous: &Instruction,
    jump: &Instruction,
    binary: &Binary,
    code: &[Range<u64>],
) -> bool {
    let target = jump.op0_register();
    let is_sum = previous.mnemonic() == Mnemonic::Add && previous.op0_register() == target;
    let first_case = || {
        let constants = binary.section(".rodata")?;
        let offset = jump.memory_displacement64().checked_sub(constants.address)?;
        Some(u32::from_le_bytes(*constants.bytes.get(offset as usize..)?.first_chunk()?).into())
    };
    let is_table = jump.memory_index() != Register::None && jump.memory_base() == Register::None;
    (target != Register::None && is_sum)
        || (is_table && first_case().is_some_and(|case| code.iter().any(|it| it.contains(&case))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_may_have_its_return_type() {
        let names = |pattern: &str| is_named(&pattern.into(), &name_forms("_Z5twiceIjET_S0_"));
        let full = "unsigned int twice<unsigned int>(unsigned int)";
        assert!([full, "twice<unsigned int>", "* twice<*"].into_iter().all(names));
        assert!(!["twice", "void *", "int once<*"].into_iter().any(names));
    }

    #[test]
    fn a_name_may_be_spelled_as_the_report_has_it() {
        let symbol = "_ZN1A4nextB5cxx11ERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
        let names = |pattern: &str| is_named(&pattern.into(), &name_forms(symbol));
        let forms = ["A::next", "*::next", "A::next[abi:cxx11]", "A::next(std::string const&)"];
        assert!(forms.into_iter().all(names) && !names("next"));
    }

    #[test]
    fn the_required_text_is_only_what_mangling_keeps() {
        let required_text = |pattern: &str| required_text(&pattern.into());
        assert_eq!(
            [required_text("main"), required_text("ns::C::m(char*)"), required_text("_Z1fv")],
            ["main", "m", "_Z1fv"]
        );
        for pattern in ["*alloc*", "std::allocator", "operator new", "f<int>", "A::~A", "größe"] {
            assert_eq!(required_text(pattern), "", "{pattern}");
        }
    }
}
