//! Tests of the crate through its public interface.

mod against_addr2line;
mod binaries;
mod debug_log;
mod jit;
mod kernel;

use rprof_profile::{
    Frame, FrameId, FrameKind, Library, LibraryId, LibraryKind, Names, Profile, Record,
};
use rprof_symbols::{DebugFileLocator, SymbolSource, Symbolizer};

/// Names the addresses of one library, and checks that every answer fits the profile so far.
struct Session {
    symbolizer: Symbolizer,
    profile: Profile,
}

impl Session {
    fn new(source: SymbolSource) -> Self {
        let mut profile = Profile::default();
        profile
            .apply(Record::Libraries(vec![Library::new("", LibraryKind::Binary, None)]))
            .unwrap();
        let mut symbolizer = Symbolizer::new(
            DebugFileLocator { debuginfod: None, ..DebugFileLocator::default() },
            0,
        );
        symbolizer.add_library(LibraryId::new(0), source);
        Self { symbolizer, profile }
    }

    fn name(&mut self, addresses: impl IntoIterator<Item = u64>) -> Names {
        let (library, kind) = (LibraryId::new(0), FrameKind::Interrupted);
        let frames: Vec<_> =
            addresses.into_iter().map(|address| Frame { library, address, kind }).collect();
        let ids = (self.profile.frames.len()..).map(FrameId::new);
        let names = self.symbolizer.name(&ids.zip(frames.clone()).collect::<Vec<_>>());
        self.profile.apply(Record::Frames(frames)).unwrap();
        self.profile.apply(Record::Names(names.clone())).unwrap();
        names
    }

    /// The innermost function of each frame so far.
    fn symbols(&self) -> Vec<Option<&str>> {
        let symbol = |frame| {
            let location = self.profile.locations_of(frame).next()?;
            self.profile.functions[location.function].symbol.as_deref()
        };
        self.profile.frames.indices().map(symbol).collect()
    }
}
