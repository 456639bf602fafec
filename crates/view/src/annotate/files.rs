//! Finds sources and binaries, and notices those that are not what was recorded.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rprof_profile::{Library, LibraryKind, Profile};
use rprof_symbols::{Binary, DebugFileLocator};

use super::Syntax;
use crate::plain;

/// Several times the largest amalgamation.
const LARGEST_SOURCE: u64 = 64 << 20;

/// Where to look, and how to spell instructions.
#[derive(Clone, Debug, Default)]
pub struct Files {
    pub finder: DebugFileLocator,
    /// Searched for each ending of a source's path, the longest first.
    pub source_dirs: Vec<PathBuf>,
    pub syntax: Syntax,
}

pub struct Source {
    pub path: PathBuf,
    /// Safe to print.
    pub lines: Vec<String>,
    /// What it is newer than.
    pub changed_since: Option<&'static str>,
}

impl Files {
    pub fn source(&self, profile: &Profile, library: &Library, path: &str) -> Option<Source> {
        let endings = path.match_indices('/').map(|(slash, _)| &path[slash + 1..]);
        let endings: Vec<&str> = [path].into_iter().chain(endings).collect();
        let directories = self.source_dirs.iter().chain(&self.finder.symfs);
        let moved = directories.flat_map(|directory| {
            endings.iter().filter(|it| !it.starts_with('/')).map(|ending| directory.join(ending))
        });
        let (found, metadata) = moved.chain([path.into()]).find_map(|path| {
            let metadata = regular_file(&path).filter(|it| it.len() <= LARGEST_SOURCE)?;
            Some((path, metadata))
        })?;
        let text = fs::read(&found).ok()?;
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
        Some(Source { path: found, lines: lines.collect(), changed_since })
    }

    /// The error says why there is none.
    pub(super) fn binary(&self, profile: &Profile, library: &Library) -> Result<Binary, String> {
        let path = &library.path;
        if library.kind != LibraryKind::Binary {
            return Err(format!("The code of {path} is not in any file that rprof can read."));
        } else if let Some(binary) = self.finder.binary(library) {
            return Ok(binary);
        }
        let Some(metadata) = regular_file(path.as_ref()) else {
            return Err(format!(
                "{path} is not there. --debug-dir and --symfs can point to a copy."
            ));
        };
        // Without a build id, only the time can tell.
        if library.build_id.is_some() || is_newer(&metadata, profile) {
            return Err(format!("{path} has changed since it was profiled, so it is not shown."));
        }
        let unreadable = |error: &dyn std::fmt::Display| format!("{path} cannot be read: {error}.");
        let file = File::open(path).map_err(|error| unreadable(&error))?;
        Binary::from_file(&file).map_err(|error| unreadable(&error))
    }
}

/// A path from a profile may lead to a pipe or a device.
fn regular_file(path: &Path) -> Option<Metadata> {
    fs::metadata(path).ok().filter(Metadata::is_file)
}

fn is_newer(file: &Metadata, profile: &Profile) -> bool {
    profile.run.started_at > 0
        && u64::try_from(file.mtime()).is_ok_and(|it| it > profile.run.started_at)
}
