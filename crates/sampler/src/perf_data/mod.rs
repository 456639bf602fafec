//! Reads perf's recordings, by replaying their records to the [`Recorder`](crate::Recorder).
//!
//! ```text
//! header -> Description      stream (zstd) -> rounds (order of time) -> replay -> Profile
//! ```

mod description;
mod events;
mod header;
mod host;
mod kernel;
mod replay;
mod rounds;
mod stream;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use description::Description;
use header::Header;
use replay::Replay;
use rounds::Rounds;
use rprof_profile::Profile;
use rprof_symbols::Finder;
use stream::{Item, Stream};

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
    finder: &Finder,
    progress: &mut dyn FnMut(u64, Option<u64>),
) -> Result<Loaded, Error> {
    let metadata = file.metadata()?;
    let length = metadata.is_file().then_some(metadata.len());
    let written = metadata.modified().ok().filter(|_| metadata.is_file());
    let mut description = Description { written, ..Description::default() };
    if header::is_pipe_form(&mut start)? {
        description.is_finished = true;
        return replay(start.chain(file), description, finder, &mut |done| progress(done, length));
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
    replay(file.take(length), description, finder, &mut |done| progress(done, Some(length)))
}

fn replay(
    input: impl Read,
    mut description: Description,
    finder: &Finder,
    progress: &mut dyn FnMut(u64),
) -> Result<Loaded, Error> {
    let mut stream = Stream::new(BufReader::with_capacity(BUFFER, input));
    let mut rounds = Rounds::default();
    // The pipe form describes itself in its first records.
    let mut next = stream.next(rounds.arena());
    while let Ok(Some(Item::Perfs(record))) = next {
        description.learn(record)?;
        next = stream.next(rounds.arena());
    }
    let mut replay = Replay::new(description, finder)?;
    let failure = loop {
        match next {
            Ok(Some(Item::Kernels(place))) => rounds.add(place, |record| replay.time_of(record)),
            Ok(Some(Item::Perfs(record))) => replay.learn(record),
            Ok(Some(Item::Round)) => rounds.finish_round(|record| replay.play(record)),
            Ok(None) => break None,
            Err(error) => break Some(error),
        }
        if rounds.is_full() {
            rounds.finish_round(|record| replay.play(record));
        }
        if replay.flush_if_due() {
            progress(stream.position());
        }
        next = stream.next(rounds.arena());
    };
    rounds.finish(|record| replay.play(record));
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
