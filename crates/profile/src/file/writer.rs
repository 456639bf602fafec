//! Appends records to a recording.

use std::io::{self, Write};

use zstd::stream::write::Encoder;
use zstd::zstd_safe::CCtx;

use super::chunk::{self, Header};
use super::codec::Codec;
use super::columns::Column;
use super::{MAGIC, VERSION};
use crate::Record;

const COMPRESSION_LEVEL: i32 = 5;

/// A column this long gets a zstd block, and with it a code table, of its own.
const OWN_BLOCK: usize = 128;

pub struct Writer<W> {
    out: W,
    codec: Codec,
    zstd: CCtx<'static>,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Ok(Self { out, codec: Codec::default(), zstd: CCtx::create() })
    }

    /// Writes a record that [`Profile::apply`](crate::Profile::apply) would take after the
    /// earlier ones. Nothing is held back.
    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        let (kind, columns) = self.codec.encode(record);
        let payload = self.compress(&columns)?;
        self.out.write_all(&[Header::of(kind as u8, &payload).to_bytes(), payload].concat())
    }

    pub fn into_inner(self) -> W {
        self.out
    }

    fn compress(&mut self, columns: &[Column]) -> io::Result<Vec<u8>> {
        let mut lengths: Vec<Column> = columns.iter().map(|_| Column::default()).collect();
        let mut size = 0;
        for (length, column) in lengths.iter_mut().zip(columns) {
            length.push_index(column.bytes.len());
            size += length.bytes.len() + column.bytes.len();
        }
        if size > chunk::MAX_SIZE {
            return Err(io::Error::other("a record is too large for a chunk"));
        }
        let mut encoder = Encoder::with_context(Vec::new(), &mut self.zstd);
        encoder.set_parameter(zstd::zstd_safe::CParameter::CompressionLevel(COMPRESSION_LEVEL))?;
        encoder.set_pledged_src_size(Some(size as u64))?;
        for (length, column) in lengths.iter().zip(columns) {
            encoder.write_all(&length.bytes)?;
            encoder.write_all(&column.bytes)?;
            if column.bytes.len() >= OWN_BLOCK {
                encoder.flush()?;
            }
        }
        encoder.finish()
    }
}
