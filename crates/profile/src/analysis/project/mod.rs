//! Tells the user's code from that of the system, the toolchain and packages.
//!
//! A function's library is asked first, then its source file, and failing that its name.

mod libraries;
mod scopes;
mod sources;
#[cfg(test)]
mod tests;

use std::path::Path;

pub(super) use self::sources::is_library_source;
use super::python;
use crate::{FileId, Function, FunctionId, IndexVec, LibraryId, LibraryKind, Profile};

/// Which code is the project's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Project {
    /// All but that of the system, the toolchain and packages.
    Guessed,
    /// That with its source, or failing that its binary, in this directory.
    Under(String),
}

/// What a project holds of a profile.
#[derive(Debug)]
pub(super) struct Members {
    /// For the code that has no function.
    pub libraries: IndexVec<LibraryId, bool>,
    pub functions: IndexVec<FunctionId, bool>,
}

impl Project {
    /// `files` are those that [`files`] has found.
    pub(super) fn members(&self, profile: &Profile, files: &[Option<FileId>]) -> Members {
        match self {
            Project::Guessed => guess(profile, files),
            Project::Under(directory) => under(profile, files, directory),
        }
    }
}

fn under(profile: &Profile, files: &[Option<FileId>], directory: &str) -> Members {
    let holds = |path: &str| Path::new(path).starts_with(directory);
    let libraries: IndexVec<LibraryId, bool> =
        profile.libraries.iter().map(|library| holds(&library.path)).collect();
    let functions = profile.functions.iter().zip(files).map(|(function, file)| {
        let script = python::function(profile, function).map(|it| it.file);
        let source = script.or(file.map(|file| &*profile.files[file]));
        source.filter(|path| path.starts_with('/')).map_or(libraries[function.library], holds)
    });
    Members { functions: functions.collect(), libraries }
}

fn guess(profile: &Profile, files: &[Option<FileId>]) -> Members {
    let libraries = libraries::of_project(profile);
    // `cargo install` builds a program among its dependencies, and a well-known crate is the
    // project of those who work on it.
    let mains = profile.functions.iter().zip(files).filter_map(|(function, file)| {
        let name = scopes::crate_of_main(function.symbol.as_deref()?)?;
        let package = file.and_then(|file| sources::package(&profile.files[file]));
        Some((name, package, function.library))
    });
    let (crates, packages, in_rust): (Vec<_>, Vec<_>, Vec<_>) = mains.collect();
    let is_own_source = |path: &String| {
        !is_library_source(path) || packages.iter().flatten().any(|it| path.starts_with(it))
    };
    let own_sources: IndexVec<FileId, bool> = profile.files.iter().map(is_own_source).collect();
    let scopes = scopes::Scopes::new(profile, crates);
    let holds = |(function, file): (&Function, &Option<FileId>)| {
        let symbol = function.symbol.as_deref().unwrap_or_default();
        // rustc writes a `main` that starts the crate's.
        let is_start_up = symbol == "main" && in_rust.contains(&function.library);
        if !libraries[function.library] || is_start_up || scopes.is_generated(symbol) {
            false
        } else if let Some(python) = python::function(profile, function) {
            !sources::is_library_script(python.file)
        } else if profile.libraries[function.library].kind == LibraryKind::Jit {
            !scopes::is_of_runtime(symbol)
        } else {
            file.map_or_else(|| !scopes.is_system(symbol), |file| own_sources[file])
        }
    };
    Members { functions: profile.functions.iter().zip(files).map(holds).collect(), libraries }
}

/// Where each function is declared. Line tables alone do not say, and some of a function's lines
/// are its caller's, so then it is the file of most of them (Boyer and Moore's majority vote).
pub(super) fn files(profile: &Profile) -> Vec<Option<FileId>> {
    let mut votes = vec![(None, 0_u32); profile.functions.len()];
    for location in profile.locations.iter().filter(|location| location.file.is_some()) {
        let (file, lead) = &mut votes[location.function.index()];
        if *lead == 0 {
            *file = location.file;
        }
        *lead = if *file == location.file { *lead + 1 } else { *lead - 1 };
    }
    profile
        .functions
        .iter()
        .zip(votes)
        .map(|(function, (file, _))| function.file.or(file))
        .collect()
}

/// Whether any of `words`, which are separated by white space, passes `test`.
pub(super) fn any_word<'t>(words: &'t str, test: impl FnMut(&'t str) -> bool) -> bool {
    words.split_ascii_whitespace().any(test)
}
