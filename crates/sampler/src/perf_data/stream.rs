//! Cuts the data of a perf.data file into records, those within compressed ones included.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use crate::decode::{Fields, Raw};

/// `PERF_RECORD_USER_TYPE_START`: the kinds from here on are perf's, and not the kernel's.
const USER_TYPE_START: u32 = 64;
const TRACING_DATA: u32 = 66;
const FINISHED_ROUND: u32 = 68;
const AUXTRACE: u32 = 71;
const COMPRESSED: u32 = 81;
/// Since perf 6.16. It states its length, so that it can be padded.
const COMPRESSED_2: u32 = 83;

/// A record has been appended to the arena, at these offsets.
pub enum Item {
    KernelRecord(Range<usize>),
    UserRecord(Range<usize>),
    /// `PERF_RECORD_FINISHED_ROUND`: perf has been to every ring.
    Round,
}

pub struct Stream<R> {
    input: R,
    position: u64,
    inflater: Option<Inflater>,
}

/// All compressed records together hold one zstd stream, which they cut anywhere.
struct Inflater {
    decoder: Decoder<'static>,
    input: Vec<u8>,
    consumed: usize,
    output: Vec<u8>,
    taken: usize,
}

fn malformed(payload: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, payload)
}

/// The kind and length of the record that begins with `header`.
fn open(header: [u8; Raw::HEADER]) -> io::Result<(u32, usize)> {
    match (Fields(&header).u32(), Raw::length(header)) {
        (Some(kind @ 1..256), length @ Raw::HEADER..) => Ok((kind, length)),
        _ => Err(malformed("no record begins there")),
    }
}

impl<R: BufRead> Stream<R> {
    pub fn new(input: R) -> Self {
        Self { input, position: 0, inflater: None }
    }

    /// How much of the input whole records have taken.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn next(&mut self, arena: &mut Vec<u8>) -> io::Result<Option<Item>> {
        loop {
            let start = arena.len();
            let kind = match self.inflater.as_mut().map(|it| it.next(arena)).transpose()? {
                Some(Some(kind)) => kind,
                _ if self.input.fill_buf()?.is_empty() => return Ok(None),
                _ => self.read(arena)?,
            };
            if kind < USER_TYPE_START {
                return Ok(Some(Item::KernelRecord(start..arena.len())));
            }
            let mut body = Fields(&arena[start + Raw::HEADER..]);
            let short = || malformed("a record is too short");
            match kind {
                FINISHED_ROUND => return Ok(Some(Item::Round)),
                COMPRESSED | COMPRESSED_2 => {
                    let length =
                        if kind == COMPRESSED { Some(body.0.len() as u64) } else { body.u64() };
                    let bytes = length.and_then(|it| body.bytes(it as usize)).ok_or_else(short)?;
                    let inflater = self.inflater.take().map_or_else(Inflater::new, Ok)?;
                    self.inflater.insert(inflater).feed(bytes)?;
                }
                // These two are followed by data that their length does not cover.
                TRACING_DATA => {
                    self.position += skip(&mut self.input, body.u32().ok_or_else(short)?.into())?
                }
                AUXTRACE => self.position += skip(&mut self.input, body.u64().ok_or_else(short)?)?,
                _ => return Ok(Some(Item::UserRecord(start..arena.len()))),
            }
            arena.truncate(start);
        }
    }

    fn read(&mut self, arena: &mut Vec<u8>) -> io::Result<u32> {
        let mut header = [0; Raw::HEADER];
        self.input.read_exact(&mut header)?;
        let (kind, length) = open(header)?;
        let end = arena.len() + length;
        arena.extend(header);
        while arena.len() < end {
            let buffered = self.input.fill_buf()?;
            let count = buffered.len().min(end - arena.len());
            if count == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            arena.extend_from_slice(&buffered[..count]);
            self.input.consume(count);
        }
        self.position += length as u64;
        Ok(kind)
    }
}

fn skip(input: &mut impl Read, count: u64) -> io::Result<u64> {
    let skipped = io::copy(&mut input.take(count), &mut io::sink())?;
    if skipped == count { Ok(count) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

impl Inflater {
    fn new() -> io::Result<Self> {
        let output = Vec::with_capacity(super::BUFFER);
        Ok(Self { decoder: Decoder::new()?, input: Vec::new(), consumed: 0, output, taken: 0 })
    }

    fn feed(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.consumed < self.input.len() {
            return Err(malformed("a compressed record holds another"));
        }
        bytes.clone_into(&mut self.input);
        self.consumed = 0;
        Ok(())
    }

    /// Appends a record to `arena`, and gives its kind. `None` if that takes more input.
    fn next(&mut self, arena: &mut Vec<u8>) -> io::Result<Option<u32>> {
        loop {
            let rest = &self.output[self.taken..];
            if let Some((kind, length)) = rest.first_chunk().copied().map(open).transpose()?
                && let Some(record) = rest.get(..length)
            {
                arena.extend_from_slice(record);
                self.taken += length;
                return Ok(Some(kind));
            }
            self.output.drain(..std::mem::take(&mut self.taken));
            let (kept, mut input) =
                (self.output.len(), InBuffer::around(&self.input[self.consumed..]));
            self.decoder.run(&mut input, &mut OutBuffer::around_pos(&mut self.output, kept))?;
            self.consumed += input.pos();
            if input.pos() == 0 && self.output.len() == kept {
                return Ok(None);
            }
        }
    }
}
