//! The recording on disk: one or more segments, each a header and compressed chunks of records.
//! Chunks are only ever appended, so a file that was cut anywhere still opens.
//! `docs/file-format.md` has the layout.

mod bit_packed;
mod chunk;
mod codec;
mod columns;
mod compression;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use reader::{Damage, Error, Loaded, Loss, read, read_on_clock_of_run};
pub use writer::Writer;

const MAGIC: &[u8; 8] = b"RPROF\r\n\x1a";

/// Raised only when an older reader would misread the file. New kinds of chunk, new columns at
/// the end of a chunk and new JSON fields need no new version.
const VERSION: u32 = 2;

/// Whether a file that begins with these bytes is an rprof recording.
pub fn is_recording(first_bytes: &[u8]) -> bool {
    first_bytes.starts_with(MAGIC)
}

/// Why the contents of a chunk make no sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
struct Malformed(&'static str);
