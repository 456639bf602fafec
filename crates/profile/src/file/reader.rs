//! Loads a recording, and as much as can be trusted of a damaged one.

use std::fmt;
use std::io::{self, BufRead, Read};

use super::chunk::{self, Header, Kind};
use super::codec::Codec;
use super::compression::Expander;
use super::{MAGIC, VERSION, is_recording};
use crate::Profile;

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
    /// Whether reading ended there, since later chunks may build on this one.
    pub fatal: bool,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let loss = if self.fatal { "only what precedes it is shown" } else { "it is left out" };
        write!(f, "the chunk at byte {} is damaged ({}); {loss}", self.offset, self.cause)
    }
}

pub fn read(mut input: impl BufRead) -> Result<Loaded, Error> {
    let version = read_version(&mut input)?;
    let (codec, expander) = (Codec::for_reading(version), Expander::new(version)?);
    let mut offset = FILE_HEADER_SIZE as u64;
    let mut loader = Loader { profile: Profile::default(), codec, expander };
    let mut damage = Vec::new();
    while !input.fill_buf()?.is_empty() {
        let Some((header, payload)) = read_chunk(&mut input)? else {
            damage.push(Damage { offset, cause: "the file ends inside it".into(), fatal: true });
            break;
        };
        if let Err(cause) = loader.load(&header, &payload) {
            let fatal = !is_self_contained(&header, &payload);
            damage.push(Damage { offset, cause: cause.to_string(), fatal });
            if fatal {
                break;
            }
        }
        offset += (Header::SIZE + payload.len()) as u64;
    }
    loader.profile.keep_parts(|_| true);
    loader.profile.rewrite_stacks();
    Ok(Loaded { profile: loader.profile, damage })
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
fn read_chunk(input: &mut impl Read) -> io::Result<Option<(Header, Vec<u8>)>> {
    let Ok(header) = read_at_most(input, Header::SIZE)?.try_into() else { return Ok(None) };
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
