//! Appends records to a recording.

use std::io::{self, Write};

use super::chunk::Header;
use super::codec::Codec;
use super::compression::Compressor;
use super::{MAGIC, VERSION};
use crate::Record;

pub struct Writer<W> {
    out: W,
    codec: Codec,
    compressor: Compressor,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Ok(Self { out, codec: Codec::default(), compressor: Compressor::new()? })
    }

    /// Writes a record that [`Profile::apply`](crate::Profile::apply) would take after the
    /// earlier ones. Only frames are held back, until a record that can refer to them.
    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        for (kind, columns) in self.codec.encode(record) {
            let payload = self.compressor.compress(kind, &columns)?;
            self.out.write_all(&[Header::of(kind as u8, &payload).to_bytes(), payload].concat())?;
        }
        Ok(())
    }

    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    pub fn into_inner(self) -> W {
        self.out
    }
}
