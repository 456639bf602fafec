//! How much memory a segment takes, in the recorder, the symbolizer and the writer together.

use rprof_profile::{LibraryId, Names, Record};

/// A segment ends when it has about this many bytes.
pub const LIMIT: usize = 96 << 20;

/// For each folded sample, call and branch.
pub const ROW: usize = 64;

/// The recorder and the symbolizer each keep the libraries of every process that had a sample.
pub fn of_address_spaces(spaces: &[Vec<LibraryId>]) -> usize {
    spaces.iter().map(|libraries| 2 * (64 + size_of_val(&libraries[..]))).sum()
}

/// What the definitions in `record` add.
pub fn of(record: &Record) -> usize {
    match record {
        Record::Stacks(stacks) => 32 * stacks.len(),
        Record::Frames(frames) => 192 * frames.len(),
        Record::Branches(branches) => 128 * branches.len(),
        Record::Threads(threads) => 256 * threads.len(),
        Record::Libraries(libraries) => 2048 * libraries.len(),
        Record::Names(Names { files, functions, locations, reuses, tail_calls, .. }) => {
            let texts = files.iter().chain(functions.iter().flat_map(|it| &it.symbol));
            texts.map(|text| 256 + 2 * text.len()).sum::<usize>()
                + 64 * (locations.len() + reuses.len())
                + 256 * tail_calls.len()
        }
        _ => 0,
    }
}
