//! Which files may be quoted. A profile can name any file as a source, and what rprof prints is
//! passed on.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Unquoted, unreadable};

const EXTENSIONS: &str = "adb ads asm c c++ cc ccm cl cob cp cpp cppm cr cs cu cuh cxx cxxm d def di \
    f f03 f08 f77 f90 f95 for fpp go h h++ hh hip hpp hs hxx i icc ii inc inl ipp ispc ixx java jl js \
    kt l lex ll lpp m mjs ml mm moc nasm nim odin pas pp pxd pxi py pyx rb re rl rs s scala sx swift \
    tcc tpp ts txx v xs y ypp yy zig";

/// Opens the file that `path` leads to if that is source code, and gives its path without links.
pub fn open(path: &Path) -> Result<(PathBuf, File), Unquoted> {
    let real = fs::canonicalize(path).map_err(unreadable(path))?;
    let named = fs::symlink_metadata(&real).map_err(unreadable(path))?;
    // As under `fs.protected_symlinks`, nobody's link leads another user to a third one's file.
    let reader = fs::metadata("/proc/self").map_or(0, |it| it.uid());
    let mut steps = path.ancestors().filter_map(|step| fs::symlink_metadata(step).ok());
    let is_foreign =
        |step: Metadata| step.is_symlink() && ![0, reader, named.uid()].contains(&step.uid());
    if !is_named_as_source(&real) || steps.any(is_foreign) {
        return Err(Unquoted::NotSourceCode);
    }
    let file = File::open(&real).map_err(unreadable(path))?;
    // It may have become a link since it was checked.
    let is_same =
        file.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (named.dev(), named.ino()));
    is_same.then_some((real, file)).ok_or(Unquoted::NotSourceCode)
}

fn is_named_as_source(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match name.trim_end_matches(".in").rsplit_once('.') {
        _ if name.starts_with('.') => false,
        Some((_, extension)) => EXTENSIONS.split(' ').any(|it| it.eq_ignore_ascii_case(extension)),
        // The headers of C++'s own library, and of some others, have none.
        None => path.iter().any(|directory| directory == "include"),
    }
}
