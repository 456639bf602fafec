//! Compressed sections, which are expanded only as far as they are read.

use std::io;

use object::elf;
use zstd::stream::raw::Operation;

use super::mapping::GrowingBuffer;

/// Sections that claim to expand more than this are refused. zlib itself cannot pass 1,032.
const MAX_RATIO: usize = 2048;

/// The decoders are slow near the end of their output, so they are never asked for little.
const STEP: usize = 64 << 10;

/// The input is given back in parts of this size.
const USED_PART: usize = 256 << 10;

const ZLIB_HEADER: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Compression {
    pub format: elf::CompressionType,
    pub expanded_size: u64,
}

pub(super) struct Expansion(GrowingBuffer<Stream>);

struct Stream {
    decoder: Decoder,
    consumed: usize,
}

enum Decoder {
    Zlib(flate2::Decompress),
    Zstd(zstd::stream::raw::Decoder<'static>),
}

impl Expansion {
    pub fn new(compression: Compression, input: &[u8]) -> io::Result<Self> {
        let decoder = match compression.format {
            elf::ELFCOMPRESS_ZLIB => Decoder::Zlib(flate2::Decompress::new(false)),
            elf::ELFCOMPRESS_ZSTD => Decoder::Zstd(zstd::stream::raw::Decoder::new()?),
            other => return Err(io::Error::other(format!("its ch_type is {other:?}"))),
        };
        let size = compression.expanded_size as usize;
        if size / MAX_RATIO > input.len() {
            return Err(io::Error::other(format!("it claims to hold {size} bytes")));
        }
        // zlib's checksum comes last, and so could only be checked by expanding everything.
        let consumed = if matches!(decoder, Decoder::Zlib(_)) { ZLIB_HEADER } else { 0 };
        GrowingBuffer::new(size, Stream { decoder, consumed }).map(Self)
    }

    /// At least the first `wanted` bytes of what `input` expands to, if there are so many. `used` is
    /// given each part of `input` that is no longer needed. `damaged` is called once, by the read
    /// that comes upon an error.
    pub fn prefix(
        &self,
        input: &[u8],
        wanted: usize,
        used: impl Fn(&[u8]),
        damaged: impl Fn(&io::Error),
    ) -> &[u8] {
        let wanted = wanted.checked_next_multiple_of(STEP).unwrap_or(usize::MAX);
        self.0.prefix(wanted, |stream, output| {
            let first = stream.consumed / USED_PART;
            let written = stream.run(input, output).inspect_err(&damaged).ok();
            input.chunks(USED_PART).take(stream.consumed / USED_PART).skip(first).for_each(&used);
            written
        })
    }
}

impl Stream {
    /// Returns how many bytes were written.
    fn run(&mut self, input: &[u8], output: &mut [u8]) -> io::Result<usize> {
        let input = input.get(self.consumed..).unwrap_or_default();
        let (read, written) = match &mut self.decoder {
            Decoder::Zlib(zlib) => {
                let (read, written) = (zlib.total_in(), zlib.total_out());
                zlib.decompress(input, output, flate2::FlushDecompress::None)?;
                ((zlib.total_in() - read) as usize, (zlib.total_out() - written) as usize)
            }
            Decoder::Zstd(zstd) => {
                let status = zstd.run_on_buffers(input, output)?;
                (status.bytes_read, status.bytes_written)
            }
        };
        self.consumed += read;
        if read + written > 0 { Ok(written) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}
