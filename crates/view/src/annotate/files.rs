//! Finds binaries, and notices those that are not what was recorded.

use std::fs::File;
use std::path::Path;

use rprof_profile::{Library, LibraryKind, Profile};
use rprof_symbols::{Binary, DebugFileLocator};
use rprof_text::source::{SourceLocator, copies, is_newer, regular_file};

use super::Syntax;

/// Where to look, and how to spell instructions.
#[derive(Clone, Debug, Default)]
pub struct Files {
    pub finder: DebugFileLocator,
    pub sources: SourceLocator,
    pub syntax: Syntax,
}

impl Files {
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

fn open_binary(path: &Path) -> Result<Binary, String> {
    let unreadable =
        |error: &dyn std::fmt::Display| format!("{} cannot be read: {error}.", path.display());
    let file = File::open(path).map_err(|error| unreadable(&error))?;
    Binary::from_file(&file).map_err(|error| unreadable(&error))
}
