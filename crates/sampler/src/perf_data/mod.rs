//! Reads perf's recordings, by replaying their records to the [`Recorder`](crate::Recorder).
//!
//! ```text
//! header -> Description      stream (zstd) -> rounds (order of time) -> replay -> Profile
//! ```

mod builder;
mod command;
mod description;
mod events;
mod header;
mod host;
mod hybrid;
mod kernel;
mod replay;
mod rounds;
mod stream;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::thread;

use crossbeam_channel::bounded;
use description::Description;
use header::Header;
pub use hybrid::join_core_types;
use replay::Replay;
use rounds::Round;
use rprof_profile::Profile;
use rprof_symbols::DebugFileLocator;
use stream::{Item, Stream};

use crate::decode::Raw;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is a perf.data file {0}, which rprof cannot read")]
    Foreign(&'static str),
    #[error("it is a perf.data file with a damaged header: {0}")]
    Header(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Loaded {
    pub profile: Profile,
    /// What could not be read, in words.
    pub damage: Vec<String>,
}

/// Large enough to make system calls rare, and small enough to stay in the CPU's cache.
const BUFFER: usize = 256 << 10;

pub fn is_perf_data(start: &[u8]) -> bool {
    header::MAGICS.iter().any(|magic| start.starts_with(*magic))
}

/// `start` is what has been read of `file` already. `progress` is told the bytes read so far and,
/// if that is known, how many there are.
pub fn read(
    mut start: &[u8],
    file: &File,
    locator: &DebugFileLocator,
    progress: &mut dyn FnMut(u64, Option<u64>),
) -> Result<Loaded, Error> {
    let metadata = file.metadata()?;
    let length = metadata.is_file().then_some(metadata.len());
    let written = metadata.modified().ok().filter(|_| metadata.is_file());
    let mut description = Description { written, ..Description::default() };
    if header::is_pipe_form(&mut start)? {
        description.is_finished = true;
        return replay(start.chain(file), description, locator, &mut |done| progress(done, length));
    }
    // The file form is described at its end.
    let (mut copy, mut file) = (None, file);
    if length.is_none() {
        let copy = copy.insert(tempfile::tempfile()?);
        io::copy(&mut start.chain(file), copy)?;
        file = copy;
    }
    let Header { data } = Header::read(file, &mut description)?;
    file.seek(SeekFrom::Start(data.start))?;
    let length = data.end - data.start;
    replay(file.take(length), description, locator, &mut |done| progress(done, Some(length)))
}

fn replay(
    input: impl Read + Send,
    mut description: Description,
    locator: &DebugFileLocator,
    progress: &mut dyn FnMut(u64),
) -> Result<Loaded, Error> {
    let mut stream = Stream::new(BufReader::with_capacity(BUFFER, input));
    // The pipe form describes itself in its first records.
    let mut first = Round::default();
    let mut next = stream.next(&mut first.bytes);
    while let Ok(Some(Item::UserRecord(range))) = next {
        description.learn(Raw(&first.bytes[range]))?;
        first.bytes.clear();
        next = stream.next(&mut first.bytes);
    }
    let mut events = description.events.clone();
    if description.is_foreign {
        for evsel in &mut events.all {
            (evsel.layout.register_mask, evsel.layout.is_foreign) = (0, true);
        }
    }
    let mut replay = Replay::new(description, &events, locator)?;

    // Three rounds are about: two that are being played, and one that is being read.
    let ((to_play, rounds), (give_back, spent)) = (bounded(1), bounded(3));
    give_back.send(Round::default()).ok();
    let failure = thread::scope(|scope| {
        let reading =
            scope.spawn(|| rounds::read(&mut stream, (first, next), &events, (to_play, spent)));
        let (mut previous, give_back) = (Round::default(), give_back);
        for mut round in rounds {
            replay.play_round(&mut previous, &mut round);
            progress(previous.position);
            give_back.send(std::mem::replace(&mut previous, round)).ok();
        }
        replay.play_round(&mut previous, &mut Round::default());
        reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).err()
    });
    let mut loaded = replay.finish(&mut || progress(stream.position()));
    match failure {
        None => {}
        Some(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            loaded.profile.status.finished = false;
        }
        Some(error) => loaded.damage.push(format!(
            "the records are damaged after {} bytes ({error}); only what precedes that is shown",
            stream.position()
        )),
    }
    Ok(loaded)
}
