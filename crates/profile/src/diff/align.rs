//! Makes the name of a function and that of its library mean the same code in every run.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::signatures::FunctionNames;
use crate::analysis::{Parameters, demangle};
use crate::{BuildId, LibraryId, Profile};

/// Rewrites the profiles for a [`Comparison`](super::Comparison). The first `old` of them are
/// the old side. A library takes the path that it has in the last.
pub fn align(profiles: &mut [Profile], old: usize) {
    let mut names: Vec<_> = profiles.iter().map(function_names).collect();
    if let (Some((last, earlier)), Some(last_names)) = (profiles.split_last_mut(), names.last()) {
        for (profile, names) in earlier.iter_mut().zip(&names) {
            for (own, other) in renamed_libraries((profile, names), (last, last_names)) {
                profile.libraries[own].path.clone_from(&last.libraries[other].path);
            }
        }
    }
    super::signatures::follow(profiles, &mut names, old);
    let rebuilt = rebuilt_libraries(profiles);
    for (profile, names) in profiles.iter_mut().zip(&names) {
        forget_addresses(profile, &rebuilt);
        join_namesakes(profile, names);
    }
}

/// Without the hashes in Rust's symbols, which change from one build to the next.
fn function_names(profile: &Profile) -> FunctionNames {
    let name = |symbol: &str| demangle(symbol, Parameters::Shown).unwrap_or(symbol.to_owned());
    profile.functions.iter().map(|function| function.symbol.as_deref().map(name)).collect()
}

/// Pairs the libraries whose names only one profile has: by build id, or else by the most
/// functions in common.
fn renamed_libraries(
    (own, own_names): (&Profile, &FunctionNames),
    (other, other_names): (&Profile, &FunctionNames),
) -> Vec<(LibraryId, LibraryId)> {
    let unmatched = |here: &Profile, there: &Profile| -> FxHashSet<LibraryId> {
        let taken: FxHashSet<&str> = there.libraries.iter().map(|it| it.name()).collect();
        here.libraries.indices().filter(|&id| !taken.contains(here.libraries[id].name())).collect()
    };
    let (mut own_left, mut other_left) = (unmatched(own, other), unmatched(other, own));

    let mut homes: FxHashMap<&str, FxHashSet<LibraryId>> = FxHashMap::default();
    for (function, name) in other.functions.iter().zip(other_names) {
        if let Some(name) = name.as_deref().filter(|_| other_left.contains(&function.library)) {
            homes.entry(name).or_default().insert(function.library);
        }
    }
    let mut likeness: FxHashMap<(LibraryId, LibraryId), usize> = FxHashMap::default();
    for (function, name) in own.functions.iter().zip(own_names) {
        for &home in name.as_deref().and_then(|name| homes.get(name)).into_iter().flatten() {
            *likeness.entry((function.library, home)).or_default() += 1;
        }
    }
    let builds: FxHashMap<&BuildId, LibraryId> = (other.libraries.iter_enumerated())
        .filter_map(|(id, library)| Some((library.build_id.as_ref()?, id)))
        .collect();
    for (id, library) in own.libraries.iter_enumerated() {
        if let Some(&same) = library.build_id.as_ref().and_then(|build| builds.get(build)) {
            likeness.insert((id, same), usize::MAX);
        }
    }
    let mut pairs = Vec::from_iter(likeness);
    pairs.sort_unstable_by_key(|&(pair, likeness)| (Reverse(likeness), pair));
    let is_free = |(own, other): &(LibraryId, LibraryId)| {
        own_left.contains(own) && other_left.remove(other) && own_left.remove(own)
    };
    pairs.into_iter().map(|(pair, _)| pair).filter(is_free).collect()
}

/// The names of the libraries that are not known to be one build in all runs.
fn rebuilt_libraries(profiles: &[Profile]) -> FxHashSet<String> {
    let mut builds = FxHashMap::default();
    let libraries = profiles.iter().flat_map(|profile| &profile.libraries);
    let rebuilt = libraries.filter(|library| {
        let first = *builds.entry(library.name()).or_insert(&library.build_id);
        first.is_none() || *first != library.build_id
    });
    rebuilt.map(|library| library.name().to_owned()).collect()
}

/// A stripped function is known by its address, which says nothing of another build.
fn forget_addresses(profile: &mut Profile, rebuilt: &FxHashSet<String>) {
    let Profile { frame_locations, locations, functions, libraries, .. } = profile;
    for location in frame_locations {
        location.take_if(|&mut id| {
            let function = &functions[locations[id].function];
            function.symbol.is_none() && rebuilt.contains(libraries[function.library].name())
        });
    }
}

/// Nothing tells which of a library's functions of one name is which in another run.
fn join_namesakes(profile: &mut Profile, names: &FunctionNames) {
    let mut firsts = FxHashMap::default();
    for location in &mut profile.locations {
        if let Some(name) = &names[location.function] {
            let library = profile.libraries[profile.functions[location.function].library].name();
            location.function = *firsts.entry((library, name)).or_insert(location.function);
        }
    }
}
