//! Pairs the functions whose names changed with their signatures.

use rustc_hash::FxHashMap;

use crate::analysis::without_parameters;
use crate::{FunctionId, IndexVec, Profile};

/// The demangled name of each function of a profile.
pub type FunctionNames = IndexVec<FunctionId, Option<String>>;

/// A function's library and name.
type Key = (String, String);

/// Gives a function that only the first `old` profiles have the symbol of one that only the others
/// have, if no third differs from them in just its parameters, template arguments or clone suffix.
pub fn follow(profiles: &mut [Profile], names: &mut [FunctionNames], old: usize) {
    for stem in [without_signature, without_template_arguments] {
        let successors = successors(profiles, names, old, stem);
        for (profile, names) in profiles.iter_mut().zip(&mut *names).take(old) {
            for (function, name) in profile.functions.iter_mut().zip(names) {
                let library = profile.libraries[function.library].name().to_owned();
                let successor = name.clone().and_then(|name| successors.get(&(library, name)));
                if let Some((symbol, new_name)) = successor {
                    (function.symbol, *name) = (Some(symbol.clone()), Some(new_name.clone()));
                }
            }
        }
    }
}

/// The new symbol and name of each old function that has one.
fn successors(
    profiles: &[Profile],
    names: &[FunctionNames],
    old: usize,
    stem: fn(&str) -> String,
) -> FxHashMap<Key, (String, String)> {
    let mut symbols = [FxHashMap::default(), FxHashMap::default()];
    for (run, (profile, names)) in profiles.iter().zip(names).enumerate() {
        for (function, name) in profile.functions.iter().zip(names) {
            if let Some((symbol, name)) = function.symbol.as_deref().zip(name.as_deref()) {
                let library = profile.libraries[function.library].name();
                symbols[usize::from(run >= old)].insert((library, name), symbol);
            }
        }
    }
    let mut unmatched: FxHashMap<_, [Vec<&str>; 2]> = FxHashMap::default();
    for side in [0, 1] {
        for &(library, name) in
            symbols[side].keys().filter(|it| !symbols[1 - side].contains_key(it))
        {
            unmatched.entry((library, stem(name))).or_default()[side].push(name);
        }
    }
    let pairs = unmatched.into_iter().filter_map(|((library, _), sides)| {
        let [before, after] = sides.map(|it| it.first().copied().filter(|_| it.len() == 1));
        let (before, after) = before.zip(after)?;
        let successor = (symbols[1][&(library, after)].to_owned(), after.to_owned());
        Some(((library.to_owned(), before.to_owned()), successor))
    });
    pairs.collect()
}

/// GCC names a copy of `f` with other parameters `f.isra.0` or `f.constprop.0`, and one that returns
/// a `std::string` `f[abi:cxx11]`.
fn without_signature(name: &str) -> String {
    let name = &name.replace("[abi:cxx11]", "");
    let ends = [" [clone ", ".isra.", ".constprop."].map(|suffix| name.find(suffix));
    without_parameters(&name[..ends.into_iter().flatten().min().unwrap_or(name.len())]).to_owned()
}

fn without_template_arguments(name: &str) -> String {
    let name = without_signature(name);
    // Rust's `<T as Trait>::f` and C++'s `operator<` have brackets that hold no arguments.
    if name.starts_with('<') || name.contains("operator<") {
        return name;
    }
    let mut depth = 0_usize;
    let is_outside = |character: &char| {
        depth += usize::from(*character == '<');
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(*character == '>'));
        is_outside
    };
    name.chars().filter(is_outside).collect()
}
