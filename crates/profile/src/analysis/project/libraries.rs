//! Which binaries can hold the user's code.

use super::any_word;
use crate::analysis::python;
use crate::{IndexVec, Library, LibraryId, LibraryKind, Profile};

const SYSTEM_DIRECTORIES: &str = "/lib/ /lib32/ /lib64/ /usr/lib/ /usr/lib32/ /usr/lib64/ \
    /usr/libexec/ /nix/store/ /gnu/store/ /snap/";

/// These can be under any prefix.
const PACKAGE_DIRECTORIES: &str =
    "/site-packages/ /dist-packages/ /lib-dynload/ /node_modules/ /lib/rustlib/ /lib/jvm/";

/// How the names begin of libraries that toolchains, Conda and bundles bring along.
const RUNTIME_LIBRARIES: &str = "ld-linux ld-musl libc.so libm.so libpthread.so libstdc++. \
    libc++. libc++abi. libgcc_s. libgomp. libomp. libtbb. libstd- libasan. libtsan. libjemalloc. \
    libtcmalloc libmimalloc. libQt5 libQt6 libjvm. libjli. libnode.";

/// What they run is the project, and they are not.
const INTERPRETERS: &str = "node nodejs java sh bash dash";

/// A program is the project wherever it is installed, since it is what was profiled.
pub fn of_project(profile: &Profile) -> IndexVec<LibraryId, bool> {
    let is_installed = |it: &&Library| it.path.starts_with("/usr/") && !is_shared(it);
    let programs = profile.libraries.iter().filter(is_installed).filter(|it| !is_runtime(it));
    let programs: Vec<&str> = programs.map(Library::name).collect();
    let holds = |library: &Library| match library.kind {
        LibraryKind::Jit => true,
        LibraryKind::Kernel | LibraryKind::Unmapped | LibraryKind::Unsampled => false,
        _ if library.path.starts_with('[') || is_runtime(library) => false,
        _ if !is_shared(library) => true,
        _ => !is_packaged(library) || programs.iter().any(|it| is_part_of(library, it)),
    };
    profile.libraries.iter().map(holds).collect()
}

fn is_shared(library: &Library) -> bool {
    library.name().split(['.', ' ']).skip(1).any(|extension| matches!(extension, "so" | "node"))
}

fn is_runtime(library: &Library) -> bool {
    python::is_interpreter(library)
        || any_word(INTERPRETERS, |name| library.name() == name)
        || any_word(RUNTIME_LIBRARIES, |start| library.name().starts_with(start))
}

fn is_packaged(library: &Library) -> bool {
    any_word(SYSTEM_DIRECTORIES, |start| library.path.starts_with(start))
        || any_word(PACKAGE_DIRECTORIES, |part| library.path.contains(part))
}

/// As `libsqlite3.so.0` is of `sqlite3`, and `postgresql/15/lib/plpgsql.so` of `postgres`.
fn is_part_of(library: &Library, program: &str) -> bool {
    /// A shorter name begins too many others.
    const TELLING: usize = 5;
    let stem = library.name().split(['.', '-']).next().and_then(|it| it.strip_prefix("lib"));
    let mut directories = library.path.rsplit('/').skip(1);
    stem == Some(program)
        || (program.len() >= TELLING && directories.any(|it| it.starts_with(program)))
}
