//! gzip on several threads, since compressing takes longer than all the rest of an export. As with
//! pigz, each block is deflated by itself, and together they are one stream.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::mem::replace;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crc32fast::Hasher;
use flate2::Compression;
use flate2::write::DeflateEncoder;

/// Level 1 has fixed codes, and higher levels gain little for their time.
const LEVEL: u32 = 2;

/// Starting afresh this seldom makes a file under 1% larger.
const BLOCK: usize = 1 << 20;

/// No export fills blocks faster than so many threads compress them.
const MOST_PENDING: usize = 8;

/// No name, no date, and an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];

/// Writes what `contents` writes, compressed. The bytes do not depend on the number of CPUs.
pub fn gzip<W: Write, T>(
    mut out: W,
    contents: impl FnOnce(&mut Encoder<W>) -> io::Result<T>,
) -> io::Result<T> {
    out.write_all(&HEADER)?;
    let (block, pending, checksum) = Default::default();
    let mut encoder = Encoder { out, block, pending, checksum, length: 0 };
    let outcome = contents(&mut encoder)?;
    let last = deflate(&encoder.block, true)?;
    encoder.drain(0)?;
    encoder.append(last)?;
    let trailer = [encoder.checksum.finalize(), encoder.length].map(u32::to_le_bytes);
    encoder.out.write_all(trailer.as_flattened())?;
    Ok(outcome)
}

pub struct Encoder<W> {
    out: W,
    block: Vec<u8>,
    pending: VecDeque<JoinHandle<io::Result<Deflated>>>,
    checksum: Hasher,
    /// The format keeps only its low bits.
    length: u32,
}

struct Deflated {
    bytes: Vec<u8>,
    checksum: Hasher,
    length: u32,
}

fn deflate(block: &[u8], is_last: bool) -> io::Result<Deflated> {
    let mut checksum = Hasher::new();
    checksum.update(block);
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(LEVEL));
    encoder.write_all(block)?;
    // A flush ends on a whole byte, and leaves the stream open.
    if is_last {
        encoder.try_finish()?
    } else {
        encoder.flush()?
    }
    Ok(Deflated { bytes: std::mem::take(encoder.get_mut()), checksum, length: block.len() as u32 })
}

impl<W: Write> Encoder<W> {
    #[cold]
    fn write_across_blocks(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while let Some((filling, rest)) = bytes.split_at_checked(BLOCK - self.block.len()) {
            self.block.extend_from_slice(filling);
            self.end_block()?;
            bytes = rest;
        }
        self.block.extend_from_slice(bytes);
        Ok(())
    }

    fn end_block(&mut self) -> io::Result<()> {
        self.drain(MOST_PENDING - 1)?;
        let block = Arc::new(replace(&mut self.block, Vec::with_capacity(BLOCK)));
        let shared = block.clone();
        match thread::Builder::new().spawn(move || deflate(&shared, false)) {
            Ok(thread) => self.pending.push_back(thread),
            Err(error) => {
                log::debug!("cannot start a thread to compress: {error}");
                self.drain(0)?;
                self.append(deflate(&block, false)?)?;
            }
        }
        Ok(())
    }

    /// Writes blocks until only so many are `left`.
    fn drain(&mut self, left: usize) -> io::Result<()> {
        while self.pending.len() > left
            && let Some(thread) = self.pending.pop_front()
        {
            self.append(thread.join().expect("compressing does not panic")?)?;
        }
        Ok(())
    }

    fn append(&mut self, block: Deflated) -> io::Result<()> {
        self.checksum.combine(&block.checksum);
        self.length = self.length.wrapping_add(block.length);
        self.out.write_all(&block.bytes)
    }
}

impl<W: Write> Write for Encoder<W> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.block.len() + bytes.len() >= BLOCK {
            return self.write_across_blocks(bytes);
        }
        self.block.extend_from_slice(bytes);
        Ok(())
    }

    /// The stream can only be read once it has ended.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn the_blocks_are_one_stream() {
        for length in [0, 1, BLOCK - 1, BLOCK, (MOST_PENDING + 2) * BLOCK + 7] {
            let text = Vec::from_iter((0..length).map(|at| (at * at / 1000) as u8));
            let (mut packed, mut unpacked) = (Vec::new(), Vec::new());
            let (head, tail) = text.split_at(length / 2);
            let contents = |out: &mut Encoder<_>| {
                head.chunks(1000).chain([tail]).try_for_each(|bytes| out.write_all(bytes))
            };
            gzip(&mut packed, contents).unwrap();
            flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut unpacked).unwrap();
            assert!(unpacked == text, "{length}");
        }
    }
}
