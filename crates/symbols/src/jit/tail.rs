//! Follows a file that a process appends to, or now and then writes afresh.

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

/// How many of the last bytes are compared to see that the file still begins as it did.
const SEAM: usize = 64;

#[derive(Default)]
pub(super) struct Tail {
    /// How much has been understood.
    pub offset: u64,
    seam: Vec<u8>,
}

impl Tail {
    /// A reader of what is new. It starts at 0 again if the file was rewritten.
    pub fn resume<'a>(&mut self, file: &'a File) -> io::Result<BufReader<&'a File>> {
        if self.read_seam(file).ok().as_ref() != Some(&self.seam) {
            *self = Self::default();
        }
        let mut reader = BufReader::with_capacity(64 << 10, file);
        reader.seek(SeekFrom::Start(self.offset))?;
        Ok(reader)
    }

    pub fn advance(&mut self, file: &File, bytes: u64) {
        if bytes > 0 {
            self.offset += bytes;
            self.seam = self.read_seam(file).unwrap_or_default();
        }
    }

    fn read_seam(&self, file: &File) -> io::Result<Vec<u8>> {
        let mut seam = vec![0; self.offset.min(SEAM as u64) as usize];
        let start = self.offset - seam.len() as u64;
        file.read_exact_at(&mut seam, start)?;
        Ok(seam)
    }
}
