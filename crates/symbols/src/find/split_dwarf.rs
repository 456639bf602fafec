//! The files that DWARF refers to: `dwz`'s shared file, and the `.dwo` and `.dwp` of split DWARF.

use std::path::Path;

use append_only_vec::AppendOnlyVec;

use super::locator::{binaries, with_suffix};
use super::{DebugFileLocator, RootedPath, path_from};
use crate::Binary;

/// Finds those of one library, and keeps them open.
pub(crate) struct SplitDwarfFiles {
    locator: DebugFileLocator,
    /// Where the library is.
    target_path: RootedPath,
    open: AppendOnlyVec<Binary>,
}

impl SplitDwarfFiles {
    pub fn new(locator: DebugFileLocator, target_path: RootedPath) -> Self {
        Self { locator, target_path, open: AppendOnlyVec::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Binary> {
        self.open.iter()
    }

    /// The file to which `dwz` moved what `debug` has in common with others.
    pub fn shared(&self, debug: &Binary) -> Option<&Binary> {
        let (path, id) = debug.shared_link()?;
        let from = debug.path().unwrap_or(&self.target_path);
        let mut candidates = self.locator.copies_of(&from.beside(path_from(path)));
        candidates.extend(self.locator.by_build_id(&self.target_path, &id, ".debug"));
        let file = self.keep(candidates, |file| file.is_shared_file(&id));
        if file.is_none() {
            log::debug!("{debug}: no dwz file {:?} with the id {id} was found", path_from(path));
        }
        file
    }

    /// The `.dwp` file. Each unit in it is matched by its DWO id.
    pub fn package(&self, debug: &Binary) -> Option<&Binary> {
        let owners = [&self.target_path].into_iter().chain(debug.path());
        let paths = owners.map(|owner| owner.root.join(with_suffix(&owner.path, ".dwp")));
        let candidates = paths.flat_map(|path| self.locator.copies_of(&path)).collect();
        self.keep(candidates, |file| file.has_section(".debug_cu_index"))
    }

    /// The `.dwo` file that the compiler, running in `directory`, wrote to `name`.
    pub fn split(
        &self,
        directory: &Path,
        name: &Path,
        matches: impl Fn(&Binary) -> bool,
    ) -> Option<&Binary> {
        let mut candidates =
            self.locator.copies_of(&self.target_path.beside(&directory.join(name)));
        candidates.push(self.target_path.beside(name));
        candidates.extend(name.file_name().map(|name| self.target_path.beside(name.as_ref())));
        self.keep(candidates, matches)
    }

    fn keep(
        &self,
        candidates: Vec<RootedPath>,
        matches: impl Fn(&Binary) -> bool,
    ) -> Option<&Binary> {
        let file = binaries(candidates).find(matches)?;
        Some(&self.open[self.open.push(file)])
    }
}
