//! The files that DWARF refers to: `dwz`'s shared file, and the `.dwo` and `.dwp` of split DWARF.

use std::path::Path;

use append_only_vec::AppendOnlyVec;

use super::finder::{binaries, with_suffix};
use super::{DebugFileLocator, RootedPath, path_from};
use crate::Binary;

/// Finds those of one library, and keeps them open.
pub(crate) struct SplitDwarfFiles {
    finder: DebugFileLocator,
    /// Where the library is.
    home: RootedPath,
    open: AppendOnlyVec<Binary>,
}

impl SplitDwarfFiles {
    pub fn new(finder: DebugFileLocator, home: RootedPath) -> Self {
        Self { finder, home, open: AppendOnlyVec::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Binary> {
        self.open.iter()
    }

    /// The file to which `dwz` moved what `debug` has in common with others.
    pub fn shared(&self, debug: &Binary) -> Option<&Binary> {
        let (path, id) = debug.shared_link()?;
        let from = debug.place().unwrap_or(&self.home);
        let mut places = self.finder.copies_of(&from.beside(path_from(path)));
        places.extend(self.finder.by_build_id(&self.home, &id, ".debug"));
        let file = self.keep(places, |file| file.is_shared_file(&id));
        if file.is_none() {
            log::debug!("{debug}: no dwz file {:?} with the id {id} was found", path_from(path));
        }
        file
    }

    /// The `.dwp` file. Each unit in it is matched by its DWO id.
    pub fn package(&self, debug: &Binary) -> Option<&Binary> {
        let owners = [&self.home].into_iter().chain(debug.place());
        let paths = owners.map(|owner| owner.root.place(with_suffix(&owner.path, ".dwp")));
        let places = paths.flat_map(|place| self.finder.copies_of(&place)).collect();
        self.keep(places, |file| file.has_section(".debug_cu_index"))
    }

    /// The `.dwo` file that the compiler, running in `directory`, wrote to `name`.
    pub fn split(
        &self,
        directory: &Path,
        name: &Path,
        matches: impl Fn(&Binary) -> bool,
    ) -> Option<&Binary> {
        let mut places = self.finder.copies_of(&self.home.beside(&directory.join(name)));
        places.push(self.home.beside(name));
        places.extend(name.file_name().map(|name| self.home.beside(name.as_ref())));
        self.keep(places, matches)
    }

    fn keep(&self, places: Vec<RootedPath>, matches: impl Fn(&Binary) -> bool) -> Option<&Binary> {
        let file = binaries(places).find(matches)?;
        Some(&self.open[self.open.push(file)])
    }
}
