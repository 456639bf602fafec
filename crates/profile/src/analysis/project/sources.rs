//! Which source files come with the system, the toolchain or a package.

use super::any_word;

const SYSTEM_SOURCES: &str = "/usr/include/ /usr/lib/ /usr/lib64/ /usr/local/include/ \
    /usr/local/go/ /rustc/ /rust/deps/ /nix/store/";

/// These can be under any prefix.
const TOOLCHAIN_SOURCES: &str = "/include/c++/ /lib/gcc/ /lib/clang/ /lib/rustlib/ \
    /.cargo/registry/ /.cargo/git/ /cargo/registry/ /registry/src/index.crates.io- /go/pkg/mod/ \
    /sysroot/usr/include/ /include/QtCore/ /include/QtGui/ /include/QtWidgets/ \
    /include/QtConcurrent/ /include/boost/ /.conan/ /.conan2/ /vcpkg_installed/ /_deps/";

const PYTHON_LIBRARIES: &str = "/lib/python3 /lib64/python3 /site-packages/ /dist-packages/";

pub fn is_library_source(path: &str) -> bool {
    any_word(SYSTEM_SOURCES, |start| path.starts_with(start))
        || any_word(TOOLCHAIN_SOURCES, |part| path.contains(part))
}

pub fn is_library_script(path: &str) -> bool {
    path.starts_with("<frozen ") || any_word(PYTHON_LIBRARIES, |part| path.contains(part))
}

/// The directory, with its slash, into which Cargo unpacked the package that has this file.
pub fn package(path: &str) -> Option<&str> {
    // Two levels follow either: the registry and the package, or the repository and the commit.
    let (_, rest) = path.split_once("/registry/src/").or(path.split_once("/git/checkouts/"))?;
    let within = rest.splitn(3, '/').nth(2)?;
    Some(&path[..path.len() - within.len()])
}
