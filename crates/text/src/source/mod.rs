//! Finds source files, and notices those that have changed since the recording.

mod trust;

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rprof_profile::{Library, Profile};

use crate::plain;

/// Several times the largest amalgamation.
const LARGEST_SOURCE: u64 = 64 << 20;

/// Where to look for source files.
#[derive(Clone, Debug, Default)]
pub struct SourceLocator {
    /// Searched for each ending of a source's path, the longest first, before the path itself.
    pub directories: Vec<PathBuf>,
    /// Quote any file that the profile names, and not only source code.
    pub trust_paths: bool,
}

pub struct SourceFile {
    /// Where any links led.
    pub path: PathBuf,
    /// Safe to print.
    pub lines: Vec<String>,
    /// What it is newer than.
    pub changed_since: Option<&'static str>,
}

/// Why a file's text is not shown.
#[derive(Clone, Copy, Debug)]
pub enum Unquoted {
    Missing,
    NotSourceCode,
}

impl SourceLocator {
    /// Reads the file that `library` was built from and that the profile knows as `path`.
    pub fn read(
        &self,
        profile: &Profile,
        library: &Library,
        path: &str,
    ) -> Result<SourceFile, Unquoted> {
        let moved = copies(self.directories.iter(), path);
        let is_small =
            |path: &PathBuf| regular_file(path).is_some_and(|it| it.len() <= LARGEST_SOURCE);
        let found = moved.chain([path.into()]).find(is_small).ok_or(Unquoted::Missing)?;
        let (found, mut file) = match self.trust_paths {
            true => (found.clone(), File::open(&found).map_err(unreadable(&found))?),
            false => trust::open(&found)?,
        };
        let mut text = Vec::new();
        let metadata =
            file.read_to_end(&mut text).and(file.metadata()).map_err(unreadable(&found))?;
        let text = String::from_utf8_lossy(&text);
        let lines = text.trim_start_matches('\u{feff}').lines();
        let lines = lines.map(|line| plain(&line.trim_end().replace('\t', "    ")).into_owned());
        let built = regular_file(library.path.as_ref()).and_then(|it| it.modified().ok());
        let changed_since = if is_newer(&metadata, profile) {
            Some("the profile")
        } else {
            built
                .filter(|&built| metadata.modified().is_ok_and(|it| it > built))
                .map(|_| "the binary")
        };
        Ok(SourceFile { path: found, lines: lines.collect(), changed_since })
    }
}

/// Logs why a file that is there counts as missing.
fn unreadable(path: &Path) -> impl Fn(io::Error) -> Unquoted {
    move |error| {
        log::debug!("cannot read the source file {path:?}: {error}");
        Unquoted::Missing
    }
}

/// Each ending of `path` in each directory, the longest first.
pub fn copies<'a>(
    directories: impl Iterator<Item = &'a PathBuf>,
    path: &str,
) -> impl Iterator<Item = PathBuf> {
    directories.flat_map(move |directory| {
        let endings = path.match_indices('/').map(|(slash, _)| &path[slash + 1..]);
        let endings = [path].into_iter().chain(endings).filter(|it| !it.starts_with('/'));
        endings.map(|ending| directory.join(ending)).collect::<Vec<_>>()
    })
}

/// A path from a profile may lead to a pipe or a device.
pub fn regular_file(path: &Path) -> Option<Metadata> {
    fs::metadata(path).ok().filter(Metadata::is_file)
}

/// Whether a file was written after the recording began.
pub fn is_newer(file: &Metadata, profile: &Profile) -> bool {
    profile.run.started_at > 0
        && u64::try_from(file.mtime()).is_ok_and(|it| it > profile.run.started_at)
}
