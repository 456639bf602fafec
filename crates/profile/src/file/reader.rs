//! Loads a recording, and as much as can be trusted of a damaged one.

use std::fmt;
use std::io::{self, BufRead, Read};

use super::chunk::{self, Header, Kind};
use super::codec::Codec;
use super::compression::Expander;
use super::{MAGIC, VERSION, is_recording};
use crate::Profile;
use crate::merge::Segments;

const FILE_HEADER_SIZE: usize = MAGIC.len() + size_of::<u32>();

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not an rprof recording")]
    NotARecording,
    #[error("it is in format {0}, and this rprof reads formats 1 to {VERSION}: use a newer rprof")]
    UnknownVersion(u32),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct Loaded {
    pub profile: Profile,
    /// What could not be read.
    pub damage: Vec<Damage>,
}

/// A chunk that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub offset: u64,
    pub cause: String,
    pub loss: Loss,
}

/// What is left out for a damaged chunk. Later ones of its segment may build on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Chunk,
    RestOfSegment,
    RestOfFile,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let loss = match self.loss {
            Loss::Chunk => "it is left out",
            Loss::RestOfSegment => "the rest of its segment is left out",
            Loss::RestOfFile => "only what precedes it is shown",
        };
        write!(f, "the chunk at byte {} is damaged ({}); {loss}", self.offset, self.cause)
    }
}

pub fn read(input: impl BufRead) -> Result<Loaded, Error> {
    let mut loaded = read_on_clock_of_run(input)?;
    loaded.profile.start_at_segment();
    Ok(loaded)
}

/// As [`read`], but times count from the start of the run even if its first segments are missing.
pub fn read_on_clock_of_run(mut input: impl BufRead) -> Result<Loaded, Error> {
    let next_version = Some(read_version(&mut input)?);
    let mut reader = Reader { input, offset: 0, next_version, damage: Vec::new() };
    let mut segments = Segments::new(reader.segment()?);
    let mut has_gap = false;
    while reader.next_version.is_some() {
        has_gap |= reader.damage.last().is_some_and(|it| it.loss == Loss::RestOfSegment);
        let (offset, segment) = (reader.offset, segments.join_during(|| reader.segment())?);
        // The events come last of what a segment begins with.
        let added = match segment.events.is_empty() {
            true if reader.damage.last().is_some_and(|it| it.offset > offset) => continue,
            true => Err("it begins a segment that has nothing".to_owned()),
            false => segments.add(segment, has_gap).map_err(|error| error.to_string()),
        };
        if let Err(cause) = added {
            reader.damage.retain(|damage| damage.offset < offset);
            reader.damage.push(Damage { offset, cause, loss: Loss::RestOfFile });
            break;
        }
    }
    let mut profile = segments.into_profile();
    if has_gap {
        profile.status.forget_counts();
    }
    profile.keep_parts(|_| true);
    Ok(Loaded { profile, damage: reader.damage })
}

struct Reader<R> {
    input: R,
    offset: u64,
    /// From the header of the segment at `offset`, if one begins there.
    next_version: Option<u32>,
    damage: Vec<Damage>,
}

impl<R: BufRead> Reader<R> {
    fn segment(&mut self) -> Result<Profile, Error> {
        let version = self.next_version.take().expect("a segment begins here");
        let (codec, expander) = (Codec::for_reading(version), Expander::new(version)?);
        let mut loader = Loader { profile: Profile::default(), codec, expander };
        self.offset += FILE_HEADER_SIZE as u64;
        // After this, chunks are only passed over, to find the next segment.
        let mut fatal = None;
        while !self.input.fill_buf()?.is_empty() {
            let (offset, header) = (self.offset, read_at_most(&mut self.input, Header::SIZE)?);
            if is_recording(&header) {
                match read_version(&mut header.chain(&mut self.input)) {
                    Ok(version) => self.next_version = Some(version),
                    Err(error) => fatal = fatal.or(Some((offset, error.to_string()))),
                }
                break;
            }
            let Some((header, payload)) = read_chunk(header, &mut self.input)? else {
                fatal = fatal.or(Some((offset, "the file ends inside it".into())));
                break;
            };
            match fatal.is_none().then(|| loader.load(&header, &payload)) {
                Some(Err(cause)) if is_self_contained(&header, &payload) => {
                    self.damage.push(Damage { offset, cause: cause.to_string(), loss: Loss::Chunk })
                }
                Some(Err(cause)) => fatal = Some((offset, cause.to_string())),
                Some(Ok(())) | None => {}
            }
            self.offset += (Header::SIZE + payload.len()) as u64;
        }
        let loss = self.next_version.map_or(Loss::RestOfFile, |_| Loss::RestOfSegment);
        self.damage.extend(fatal.map(|(offset, cause)| Damage { offset, cause, loss }));
        loader.profile.rewrite_stacks();
        Ok(loader.profile)
    }
}

/// Whether later chunks mean the same without this damaged one.
fn is_self_contained(header: &Header, payload: &[u8]) -> bool {
    let kind_is_damaged = (0..=u8::MAX).any(|kind| header.with_kind(kind).matches(payload));
    Kind::from_code(header.kind).is_some_and(|kind| !kind.defines()) && !kind_is_damaged
}

fn read_version(input: &mut impl Read) -> Result<u32, Error> {
    let header = read_at_most(input, FILE_HEADER_SIZE)?;
    match header.get(MAGIC.len()..).and_then(|bytes| bytes.try_into().ok()).map(u32::from_le_bytes)
    {
        Some(version @ 1..=VERSION) if is_recording(&header) => Ok(version),
        Some(version) if is_recording(&header) => Err(Error::UnknownVersion(version)),
        _ => Err(Error::NotARecording),
    }
}

/// `None` if the file ends first.
fn read_chunk(header: Vec<u8>, input: &mut impl Read) -> io::Result<Option<(Header, Vec<u8>)>> {
    let Ok(header) = header.try_into() else { return Ok(None) };
    let header = Header::from_bytes(header);
    let payload = read_at_most(input, chunk::MAX_SIZE.min(header.length as usize))?;
    Ok((payload.len() == header.length as usize).then_some((header, payload)))
}

/// Allocates for the bytes that are there, not for a length that may be damaged.
fn read_at_most(input: &mut impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

struct Loader {
    profile: Profile,
    codec: Codec,
    expander: Expander,
}

impl Loader {
    fn load(&mut self, header: &Header, payload: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
        if !header.matches(payload) {
            return Err("its checksum is wrong".into());
        }
        let Some(kind) = Kind::from_code(header.kind) else {
            log::debug!("skipping a chunk of the unknown kind {}", header.kind);
            return Ok(());
        };
        let records = self.codec.decode(kind, &self.expander.expand(kind, payload)?)?;
        Ok(records.into_iter().try_for_each(|record| self.profile.apply(record))?)
    }
}
