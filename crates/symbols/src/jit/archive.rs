//! Keeps pieces of code in a temporary file. No runtime says when it has freed one, so a listing of
//! ever-new addresses can forget none.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use super::JitCode;

/// Past this many, neighbours are joined, which bounds the memory of the index.
const MOST_BLOCKS: usize = 1 << 14;
const FIRST_BLOCK_LENGTH: usize = 64;

/// Each piece is its start, end, serial and length as words, and then the rest as JSON.
pub(super) struct Archive {
    file: File,
    /// In the order of the file.
    blocks: Vec<Block>,
    /// In pieces.
    block_length: usize,
}

/// Consecutive pieces of the file.
#[derive(Clone)]
pub(super) struct Block {
    bytes: Range<u64>,
    /// From the lowest start to the highest end.
    pub addresses: Range<u64>,
    pub last_serial: u64,
}

impl Block {
    fn join(self, next: Block) -> Block {
        let (ours, theirs) = (self.addresses, next.addresses);
        Block {
            bytes: self.bytes.start..next.bytes.end,
            addresses: ours.start.min(theirs.start)..ours.end.max(theirs.end),
            last_serial: self.last_serial.max(next.last_serial),
        }
    }
}

impl Archive {
    pub fn new() -> io::Result<Archive> {
        let file = tempfile::tempfile()?;
        Ok(Archive { file, blocks: Vec::new(), block_length: FIRST_BLOCK_LENGTH })
    }

    /// Adds all of them, or none. They are sorted, so that an address is in few blocks.
    pub fn add(&mut self, code: &[JitCode]) -> io::Result<()> {
        let mut sorted = Vec::from_iter(code);
        sorted.sort_unstable_by_key(|piece| (piece.addresses.start, piece.serial));
        let mut offset = self.blocks.last().map_or(0, |block| block.bytes.end);
        let mut output = BufWriter::with_capacity(64 << 10, &self.file);
        output.seek(SeekFrom::Start(offset))?;
        let mut write = |piece: &JitCode| {
            let JitCode { serial, addresses, since, name, lines, bytes_at } = piece.clone();
            let body = serde_json::to_vec(&(since.start, since.end, name, lines, bytes_at))?;
            let header = [addresses.start, addresses.end, serial, body.len() as u64];
            output.write_all(header.map(u64::to_le_bytes).as_flattened())?;
            output.write_all(&body)?;
            let bytes = offset..offset + (size_of_val(&header) + body.len()) as u64;
            offset = bytes.end;
            io::Result::Ok(Block { bytes, addresses, last_serial: serial })
        };
        let mut new = Vec::new();
        for pieces in sorted.chunks(self.block_length) {
            let singles: io::Result<Vec<Block>> = pieces.iter().map(|it| write(it)).collect();
            new.extend(singles?.into_iter().reduce(Block::join));
        }
        output.flush()?;
        self.blocks.extend(new);
        while self.blocks.len() > MOST_BLOCKS {
            let pairs = self.blocks.chunks(2);
            self.blocks = pairs.flat_map(|it| it.iter().cloned().reduce(Block::join)).collect();
            self.block_length *= 2;
        }
        Ok(())
    }

    /// The latest come first.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().rev()
    }

    /// The pieces of a block whose addresses and serial are wanted.
    pub fn read(
        &self,
        block: &Block,
        is_wanted: impl Fn(Range<u64>, u64) -> bool,
    ) -> io::Result<Vec<JitCode>> {
        let mut input = BufReader::new(&self.file);
        let (mut offset, mut code) = (input.seek(SeekFrom::Start(block.bytes.start))?, Vec::new());
        while offset < block.bytes.end {
            let mut header = [[0; 8]; 4];
            input.read_exact(header.as_flattened_mut())?;
            let [start, end, serial, length] = header.map(u64::from_le_bytes);
            if is_wanted(start..end, serial) {
                let mut body = vec![0; length as usize];
                input.read_exact(&mut body)?;
                let (earliest, latest, name, lines, bytes_at) = serde_json::from_slice(&body)?;
                code.push(JitCode {
                    serial,
                    addresses: start..end,
                    since: earliest..latest,
                    name,
                    lines,
                    bytes_at,
                });
            } else {
                input.seek_relative(length as i64)?;
            }
            offset += size_of_val(&header) as u64 + length;
        }
        Ok(code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_stays_small_and_loses_nothing() {
        let mut archive = Archive { block_length: 1, ..Archive::new().unwrap() };
        let piece = |at| JitCode::new(at..at + 1, 0..0, "f".into());
        for run in 0..5 {
            archive.add(&Vec::from_iter((run * 10_000..).take(10_000).map(piece))).unwrap();
            assert!(archive.blocks.len() <= MOST_BLOCKS);
        }
        let read = |block: &Block| {
            archive.read(block, |it, _| block.addresses.contains(&it.start)).unwrap()
        };
        assert!(archive.blocks.iter().flat_map(read).map(|it| it.addresses.start).eq(0..50_000));
    }
}
