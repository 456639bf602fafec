//! One form for the path of each source file.

use std::path::{Component, Path, PathBuf};

/// Resolves `.` and `..`, so that a header is one file however it was included.
pub(super) fn tidy(path: &Path) -> String {
    let mut tidied = PathBuf::new();
    let mut climbs = false;
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if tidied.file_name().is_some() => climbs = tidied.pop(),
            _ => tidied.push(component),
        }
    }
    // `..` after a symbolic link leads elsewhere, as in clang's `/bin/../lib/gcc/..`.
    if climbs && path.is_absolute() && !tidied.exists() {
        tidied = path.canonicalize().unwrap_or(tidied);
    }
    tidied.to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_are_resolved() {
        for (path, tidied) in [
            ("/src/build/../lib/./a.c", "/src/lib/a.c"),
            ("./csu/../sysdeps/start.S", "sysdeps/start.S"),
            ("../../a.c", "../../a.c"),
        ] {
            assert_eq!(tidy(Path::new(path)), tidied);
        }
    }
}
