//! Columns to a chunk's payload and back. Each payload is a zstd frame, except that those of names
//! continue one frame: new symbols are mostly made of pieces of earlier ones.

use std::io::{self, Write};

use zstd::stream::raw::{self, CParameter, DParameter, InBuffer, Operation, OutBuffer};
use zstd::stream::write::Encoder;
use zstd::zstd_safe::CCtx;

use super::chunk::{Kind, MAX_SIZE};
use super::columns::Column;

/// Higher levels find few more matches among numbers.
const LEVEL_FOR_NUMBERS: i32 = 1;
const LEVEL_FOR_NAMES: i32 = 6;

/// A frame looks back at most this power of two.
const WINDOW: u32 = 20;

/// A column this long gets a zstd block, and with it a code table, of its own.
const OWN_BLOCK: usize = 128;

pub struct Compressor {
    names: Encoder<'static, Vec<u8>>,
    others: CCtx<'static>,
}

impl Compressor {
    pub fn new() -> io::Result<Self> {
        let mut names = Encoder::new(Vec::new(), LEVEL_FOR_NAMES)?;
        names.window_log(WINDOW)?;
        // The usual tables take longer to clear than a short recording's names to compress.
        names.set_parameter(CParameter::HashLog(16))?;
        Ok(Self { names, others: CCtx::create() })
    }

    pub fn compress(&mut self, kind: Kind, columns: &[Column]) -> io::Result<Vec<u8>> {
        let size: usize = columns.iter().map(|it| length(it).len() + it.bytes.len()).sum();
        if size > MAX_SIZE {
            return Err(io::Error::other("a record is too large for a chunk"));
        }
        if kind == Kind::Names {
            write_columns(&mut self.names, columns)?;
            self.names.flush()?;
            return Ok(std::mem::take(self.names.get_mut()));
        }
        let mut encoder = Encoder::with_context(Vec::new(), &mut self.others);
        encoder.set_parameter(CParameter::CompressionLevel(LEVEL_FOR_NUMBERS))?;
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

fn write_columns(out: &mut impl Write, columns: &[Column]) -> io::Result<()> {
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
    names: raw::Decoder<'static>,
    others: raw::Decoder<'static>,
}

impl Expander {
    pub fn new() -> io::Result<Self> {
        let decoder = || {
            let mut decoder = raw::Decoder::new()?;
            decoder.set_parameter(DParameter::WindowLogMax(WINDOW)).map(|()| decoder)
        };
        Ok(Self { names: decoder()?, others: decoder()? })
    }

    pub fn expand(&mut self, kind: Kind, payload: &[u8]) -> io::Result<Vec<u8>> {
        self.others.reinit()?;
        let decoder = if kind == Kind::Names { &mut self.names } else { &mut self.others };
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
