//! Names the addresses of one library, as the recorder does.

use rprof_profile::{
    Frame, FrameId, FrameKind, Library, LibraryId, LibraryKind, Profile, Record, Root,
    StackInterner,
};
use rprof_symbols::{SymbolSource, Symbolizer};

/// Each of `addresses` is sampled once, below a call from the next. Panics if the names do not fit
/// the profile.
pub fn name_library(mut symbolizer: Symbolizer, source: SymbolSource, addresses: &[u64]) {
    let library = LibraryId::new(0);
    let (mut frames, mut stacks) = (Vec::new(), StackInterner::default());
    for &[callee, caller] in addresses.array_windows() {
        let mut stack = Root::Whole.stack();
        for (address, kind) in [(caller, FrameKind::Return), (callee, FrameKind::Interrupted)] {
            stack = stacks.intern(stack, FrameId::new(frames.len()));
            frames.push(Frame { library, address, kind });
        }
    }
    let stacks = stacks.take_new();
    let numbered = Vec::from_iter((0..).map(FrameId::new).zip(frames.clone()));
    symbolizer.add_library(library, source);
    let names = symbolizer.name_stacks(&numbered, &stacks, vec![vec![library]]);

    let mut profile = Profile::default();
    for record in [
        Record::Libraries(vec![Library::new("", LibraryKind::Binary, None)]),
        Record::Frames(frames),
        Record::Stacks(stacks),
        Record::Names(names),
        Record::Names(symbolizer.finish(&mut |_| {})),
    ] {
        profile.apply(record).unwrap();
    }
    profile.rewrite_stacks();
}
