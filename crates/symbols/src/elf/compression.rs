//! Compressed sections, which are expanded only as far as they are read.

use object::elf;
use zstd::stream::raw::Operation;

use super::mapping::GrowingBuffer;

/// Sections that claim to expand more than this are refused. zlib itself cannot pass 1,032.
const MAX_RATIO: usize = 2048;

/// The decoders are slow near the end of their output, so they are never asked for little.
const STEP: usize = 64 << 10;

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
    pub fn new(compression: Compression, input: &[u8]) -> Option<Self> {
        let decoder = match compression.format {
            elf::ELFCOMPRESS_ZLIB => Decoder::Zlib(flate2::Decompress::new(false)),
            elf::ELFCOMPRESS_ZSTD => Decoder::Zstd(zstd::stream::raw::Decoder::new().ok()?),
            _ => return None,
        };
        let size = usize::try_from(compression.expanded_size).ok()?;
        if size / MAX_RATIO > input.len() {
            return None;
        }
        // zlib's checksum comes last, and so could only be checked by expanding everything.
        let consumed = if matches!(decoder, Decoder::Zlib(_)) { ZLIB_HEADER } else { 0 };
        GrowingBuffer::new(size, Stream { decoder, consumed }).ok().map(Self)
    }

    /// At least the first `wanted` bytes of what `input` expands to, if there are so many.
    pub fn prefix(&self, input: &[u8], wanted: usize) -> &[u8] {
        let wanted = wanted.checked_next_multiple_of(STEP).unwrap_or(usize::MAX);
        self.0.prefix(wanted, |stream, output| {
            let (read, written) = stream.decoder.run(input.get(stream.consumed..)?, output)?;
            stream.consumed += read;
            (read + written > 0).then_some(written)
        })
    }
}

impl Decoder {
    /// Returns how many bytes were read and written.
    fn run(&mut self, input: &[u8], output: &mut [u8]) -> Option<(usize, usize)> {
        match self {
            Decoder::Zlib(zlib) => {
                let (read, written) = (zlib.total_in(), zlib.total_out());
                zlib.decompress(input, output, flate2::FlushDecompress::None).ok()?;
                Some(((zlib.total_in() - read) as usize, (zlib.total_out() - written) as usize))
            }
            Decoder::Zstd(zstd) => {
                let status = zstd.run_on_buffers(input, output).ok()?;
                Some((status.bytes_read, status.bytes_written))
            }
        }
    }
}
