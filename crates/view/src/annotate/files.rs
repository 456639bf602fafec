//! Finds sources and binaries, and notices those that are not what was recorded.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rprof_profile::{Library, LibraryKind, Profile};
use rprof_symbols::{Binary, DebugFileLocator};

use super::{Syntax, source_code};
use crate::plain;

/// Several times the largest amalgamation.
const LARGEST_SOURCE: u64 = 64 << 20;

/// Where to look, and how to spell instructions.
#[derive(Clone, Debug, Default)]
pub struct Files {
    pub finder: DebugFileLocator,
    /// Searched for each ending of a source's path, the longest first.
    pub source_dirs: Vec<PathBuf>,
    /// Quote any file that the profile names, and not only source code.
    pub trust_paths: bool,
    pub syntax: Syntax,
}

pub struct Source {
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

impl Files {
    pub fn source(
        &self,
        profile: &Profile,
        library: &Library,
        path: &str,
    ) -> Result<Source, Unquoted> {
        let moved = copies(self.source_dirs.iter().chain(&self.finder.symfs), path);
        let is_small =
            |path: &PathBuf| regular_file(path).is_some_and(|it| it.len() <= LARGEST_SOURCE);
        let found = moved.chain([path.into()]).find(is_small).ok_or(Unquoted::Missing)?;
        let (found, mut file) = match self.trust_paths {
            true => File::open(&found).map(|file| (found, file)).or(Err(Unquoted::Missing))?,
            false => source_code::open(&found)?,
        };
        let mut text = Vec::new();
        let metadata =
            file.read_to_end(&mut text).and(file.metadata()).or(Err(Unquoted::Missing))?;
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
        Ok(Source { path: found, lines: lines.collect(), changed_since })
    }

    /// With a warning if it is unverified. The error says why there is none.
    pub(super) fn binary(
        &self,
        profile: &Profile,
        library: &Library,
    ) -> Result<(Binary, Option<String>), String> {
        let path = &library.path;
        if library.kind != LibraryKind::Binary {
            return Err(format!("The code of {path} is not in any file that rprof can read."));
        } else if let Some(binary) = self.finder.binary(library) {
            return Ok((binary, None));
        }
        // Without a build id, nothing speaks against a copy that the user has pointed to.
        let mut named = copies(self.finder.symfs.iter().chain(&self.finder.debug_dirs), path);
        let named = named.find(|copy| library.build_id.is_none() && regular_file(copy).is_some());
        if let Some(copy) = named {
            let doubt = format!("{} is unverified: the profile has no build id.", copy.display());
            return Ok((open_binary(&copy)?, Some(doubt)));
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
        Ok((open_binary(path.as_ref())?, None))
    }
}

/// Each ending of `path` in each directory, the longest first.
fn copies<'a>(
    directories: impl Iterator<Item = &'a PathBuf>,
    path: &str,
) -> impl Iterator<Item = PathBuf> {
    directories.flat_map(move |directory| {
        let endings = path.match_indices('/').map(|(slash, _)| &path[slash + 1..]);
        let endings = [path].into_iter().chain(endings).filter(|it| !it.starts_with('/'));
        endings.map(|ending| directory.join(ending)).collect::<Vec<_>>()
    })
}

fn open_binary(path: &Path) -> Result<Binary, String> {
    let unreadable =
        |error: &dyn std::fmt::Display| format!("{} cannot be read: {error}.", path.display());
    let file = File::open(path).map_err(|error| unreadable(&error))?;
    Binary::from_file(&file).map_err(|error| unreadable(&error))
}

/// A path from a profile may lead to a pipe or a device.
fn regular_file(path: &Path) -> Option<Metadata> {
    fs::metadata(path).ok().filter(Metadata::is_file)
}

fn is_newer(file: &Metadata, profile: &Profile) -> bool {
    profile.run.started_at > 0
        && u64::try_from(file.mtime()).is_ok_and(|it| it > profile.run.started_at)
}
