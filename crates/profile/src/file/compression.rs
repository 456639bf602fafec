//! Columns to a chunk's payload and back. Each payload is a zstd frame, except that those with text
//! continue one frame: new symbols and paths are mostly made of pieces of earlier ones.

use std::io::{self, Write};

use zstd::stream::raw::{self, CParameter, DParameter, InBuffer, Operation, OutBuffer};
use zstd::stream::write::Encoder;
use zstd::zstd_safe::CCtx;

use super::VERSION;
use super::chunk::{Kind, MAX_SIZE};
use super::columns::Column;

const LEVEL: i32 = 6;

/// Numbers of more bytes than this get the fastest level. The other gains only a few percent.
const LARGE: usize = 128 << 10;
const FASTEST_LEVEL: i32 = 1;

/// Shorter matches among numbers are mostly chance, and cost more bits than they save.
const SHORTEST_MATCH: u32 = 6;

/// A frame looks back at most this power of two.
const WINDOW: u32 = 20;

/// A column this long gets a zstd block, and with it a code table, of its own.
const OWN_BLOCK: usize = 128;

/// Damage to such a chunk ends the reading anyway, since later chunks build on it.
fn continues_frame(kind: Kind, version: u32) -> bool {
    match kind {
        Kind::Run | Kind::Events | Kind::Threads | Kind::Libraries => version > 1,
        _ => kind == Kind::Names,
    }
}

pub struct Compressor {
    text: Encoder<'static, Vec<u8>>,
    others: CCtx<'static>,
}

impl Compressor {
    pub fn new() -> io::Result<Self> {
        let mut text = Encoder::new(Vec::new(), LEVEL)?;
        text.window_log(WINDOW)?;
        // The usual tables take longer to clear than a short recording's names to compress.
        text.set_parameter(CParameter::HashLog(16))?;
        Ok(Self { text, others: CCtx::create() })
    }

    pub fn compress(&mut self, kind: Kind, columns: &[Column]) -> io::Result<Vec<u8>> {
        let size: usize = columns.iter().map(|it| length(it).len() + it.bytes.len()).sum();
        if size > MAX_SIZE {
            return Err(io::Error::other("a record is too large for a chunk"));
        }
        if continues_frame(kind, VERSION) {
            write_columns(&mut self.text, columns)?;
            self.text.flush()?;
            return Ok(std::mem::take(self.text.get_mut()));
        }
        let mut encoder = Encoder::with_context(Vec::new(), &mut self.others);
        let level = if size > LARGE { FASTEST_LEVEL } else { LEVEL };
        encoder.set_parameter(CParameter::CompressionLevel(level))?;
        encoder.set_parameter(CParameter::MinMatch(SHORTEST_MATCH))?;
        encoder.set_pledged_src_size(Some(size as u64))?;
        write_columns(&mut encoder, columns)?;
        encoder.finish()
    }
}

fn length(column: &Column) -> Vec<u8> {
    let mut length = Column::default();
    length.push_index(column.bytes.len());
    length.bytes
}

pub(super) fn write_columns(out: &mut impl Write, columns: &[Column]) -> io::Result<()> {
    for column in columns {
        out.write_all(&length(column))?;
        out.write_all(&column.bytes)?;
        if column.bytes.len() >= OWN_BLOCK {
            out.flush()?;
        }
    }
    Ok(())
}

pub struct Expander {
    version: u32,
    text: raw::Decoder<'static>,
    others: raw::Decoder<'static>,
}

impl Expander {
    pub fn new(version: u32) -> io::Result<Self> {
        let decoder = || {
            let mut decoder = raw::Decoder::new()?;
            decoder.set_parameter(DParameter::WindowLogMax(WINDOW)).map(|()| decoder)
        };
        Ok(Self { version, text: decoder()?, others: decoder()? })
    }

    pub fn expand(&mut self, kind: Kind, payload: &[u8]) -> io::Result<Vec<u8>> {
        self.others.reinit()?;
        let decoder =
            if continues_frame(kind, self.version) { &mut self.text } else { &mut self.others };
        let (mut input, mut columns) = (InBuffer::around(payload), Vec::new());
        while input.pos() < payload.len() || columns.len() == columns.capacity() {
            let filled = columns.len();
            columns.reserve(4 * payload.len().max(1));
            decoder.run(&mut input, &mut OutBuffer::around_pos(&mut columns, filled))?;
            if columns.len() > MAX_SIZE {
                return Err(io::Error::other("it is too large"));
            }
        }
        Ok(columns)
    }
}
