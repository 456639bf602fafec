//! Follows a file that a process appends to, or now and then writes afresh.

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

/// How many of the last bytes are compared to see that the file still begins as it did.
const COMPARED_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct Tail {
    /// How much has been understood.
    pub offset: u64,
    last_bytes: Vec<u8>,
}

impl Tail {
    /// A reader of what is new. It starts at 0 again if the file was rewritten.
    pub fn resume<'a>(&mut self, file: &'a File) -> io::Result<BufReader<&'a File>> {
        if self.read_last_bytes(file).ok().as_ref() != Some(&self.last_bytes) {
            *self = Self::default();
        }
        let mut reader = BufReader::with_capacity(64 << 10, file);
        reader.seek(SeekFrom::Start(self.offset))?;
        Ok(reader)
    }

    pub fn advance(&mut self, file: &File, bytes: u64) {
        if bytes > 0 {
            self.offset += bytes;
            self.last_bytes = self.read_last_bytes(file).unwrap_or_default();
        }
    }

    fn read_last_bytes(&self, file: &File) -> io::Result<Vec<u8>> {
        let mut last_bytes = vec![0; self.offset.min(COMPARED_BYTES as u64) as usize];
        let start = self.offset - last_bytes.len() as u64;
        file.read_exact_at(&mut last_bytes, start)?;
        Ok(last_bytes)
    }
}
