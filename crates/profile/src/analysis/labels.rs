//! Some readers of a call graph know a function by its name alone, so no two may share one.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Code, SymbolId, plain};
use crate::{FileId, IndexVec};

/// Hands out names, each only once.
#[derive(Default)]
pub struct Unique {
    taken: FxHashSet<String>,
    last_numbers: FxHashMap<String, u32>,
}

impl Unique {
    /// `name`, with a number after it if it is taken.
    pub fn claim(&mut self, name: String) -> String {
        let mut unique = name.clone();
        while !self.taken.insert(unique.clone()) {
            let number = self.last_numbers.entry(name.clone()).or_insert(1);
            *number += 1;
            unique = format!("{name} #{number}");
        }
        unique
    }
}

/// What a symbol is known by. It does not depend on which samples are selected, so that the
/// threads and parts of one recording agree.
#[derive(Clone, Debug, Default)]
pub struct Label {
    /// The earliest function keeps its name, and a later one gets its library or file added.
    pub name: String,
    pub file: Option<FileId>,
}

/// A label for each symbol that some frame has, and an empty one for the others.
pub fn of(code: &Code) -> IndexVec<SymbolId, Label> {
    let mut places: Vec<(SymbolId, Option<FileId>)> =
        code.sites().iter().map(|site| (site.symbol, site.source.file)).collect();
    places.sort_unstable();
    let mut labels = IndexVec::from_vec(vec![Label::default(); code.symbol_count()]);
    let mut owners: FxHashMap<&str, SymbolId> = FxHashMap::default();
    let mut unique = Unique::default();
    for places in places.chunk_by(|a, b| a.0 == b.0) {
        let symbol = places[0].0;
        let name = code.name(symbol);
        let owner = *owners.entry(name).or_insert(symbol);
        let name = unique.claim(match difference(code, symbol, owner) {
            Some(place) => format!("{name} [{}]", plain(place)),
            None => name.to_owned(),
        });
        // A function may be declared in a header that has none of its lines.
        let declared = code.function(symbol).and_then(|function| function.file);
        let files =
            places.chunk_by(|a, b| a == b).filter_map(|same| Some((same[0].1?, same.len())));
        let home = files.max_by_key(|&(file, sites)| (Some(file) == declared, sites));
        labels[symbol] = Label { name, file: home.map(|(file, _)| file).or(declared) };
    }
    labels
}

/// The name of the library or file of `symbol`, if `other` is elsewhere.
fn difference<'p>(code: &Code<'p>, symbol: SymbolId, other: SymbolId) -> Option<&'p str> {
    let profile = code.profile();
    if code.library(symbol) != code.library(other) {
        return Some(profile.libraries[code.library(symbol)?].name().trim_matches(['[', ']']));
    }
    let file = |symbol| code.function(symbol)?.file;
    let own_file = file(symbol).filter(|&own| Some(own) != file(other))?;
    profile.files[own_file].rsplit('/').next()
}
