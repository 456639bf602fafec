//! Tells the user's code from that of the system, the toolchain and packages.

use crate::{Library, LibraryKind};

const SYSTEM_SOURCES: [&str; 7] = [
    "/usr/include/",
    "/usr/lib/",
    "/usr/lib64/",
    "/usr/local/include/",
    "/usr/local/go/",
    "/rustc/",
    "/rust/deps/",
];

/// These can be under any prefix.
const TOOLCHAIN_SOURCES: [&str; 8] = [
    "/include/c++/",
    "/lib/gcc/",
    "/lib/clang/",
    "/lib/rustlib/",
    "/.cargo/registry/",
    "/.cargo/git/",
    "/cargo/registry/",
    "/go/pkg/mod/",
];

const SYSTEM_LIBRARIES: [&str; 7] =
    ["/lib/", "/lib32/", "/lib64/", "/usr/lib/", "/usr/lib32/", "/usr/lib64/", "["];

/// Which code is the project's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Project {
    /// All but that of the system, the toolchain and packages.
    Guessed,
    /// That with its source, or failing that its binary, in this directory.
    Under(String),
}

impl Project {
    pub(super) fn holds(&self, library: &Library, source: Option<&str>) -> bool {
        match self {
            Project::Guessed => {
                let is_system = library.kind != LibraryKind::Jit
                    && SYSTEM_LIBRARIES.iter().any(|start| library.path.starts_with(start));
                !is_system && !source.is_some_and(is_library_source)
            }
            Project::Under(directory) => {
                let path = source.filter(|path| path.starts_with('/')).unwrap_or(&library.path);
                std::path::Path::new(path).starts_with(directory)
            }
        }
    }
}

/// Whether a source file comes with the system, the toolchain or a package.
pub(super) fn is_library_source(path: &str) -> bool {
    SYSTEM_SOURCES.iter().any(|start| path.starts_with(start))
        || TOOLCHAIN_SOURCES.iter().any(|part| path.contains(part))
}
