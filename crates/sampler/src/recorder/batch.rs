//! What the recorder hands on at each flush.

use std::path::PathBuf;

use rprof_profile::{Frame, FrameId, LibraryId, Names, Record, Stack};
use rprof_symbols::{Process, SymbolSource, Symbolizer};

pub struct Batch {
    pub records: Vec<Record>,
    /// Its names refer to the records, so they go after them.
    pub unnamed: Unnamed,
}

/// The frames and stacks that are new in a batch, and what it takes to name them.
#[derive(Default)]
pub struct Unnamed {
    pub(super) sources: Vec<(LibraryId, SymbolSource)>,
    pub(super) jitdumps: Vec<(Process, PathBuf)>,
    pub(super) frames: Vec<(FrameId, Frame)>,
    pub(super) stacks: Vec<Stack>,
    pub(crate) address_spaces: Vec<Vec<LibraryId>>,
}

impl Unnamed {
    pub fn name(self, symbolizer: &mut Symbolizer) -> Names {
        self.sources.into_iter().for_each(|(id, source)| symbolizer.add_library(id, source));
        self.jitdumps.iter().for_each(|(process, path)| symbolizer.add_jitdump(process, path));
        symbolizer.name_stacks(&self.frames, &self.stacks, self.address_spaces)
    }
}
