//! The two encodings that the binary formats share.

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;

/// Appends a number in LEB128, which protobuf calls a varint.
pub fn push_varint(bytes: &mut Vec<u8>, number: u64) {
    leb128::write::unsigned(bytes, number).expect("a vector takes any bytes");
}

/// Writes what `contents` writes, compressed.
pub fn gzip<W: Write, T>(
    out: W,
    contents: impl FnOnce(&mut BufWriter<GzEncoder<W>>) -> io::Result<T>,
) -> io::Result<T> {
    // Level 1 has fixed codes, and higher levels take longer than all the rest of an export.
    let mut buffer = BufWriter::with_capacity(1 << 16, GzEncoder::new(out, Compression::new(2)));
    let outcome = contents(&mut buffer)?;
    buffer.into_inner()?.finish()?;
    Ok(outcome)
}
