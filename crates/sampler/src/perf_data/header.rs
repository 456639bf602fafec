//! The start of a perf.data file, and the sections that it points to.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::Error;
use super::description::Description;
use crate::decode::Fields;

/// The current one, the same from a big-endian machine, and the one before Linux 3.4.
pub const MAGICS: [&[u8; 8]; 3] = [b"PERFILE2", b"2ELIFREP", b"PERFFILE"];

const PIPE_HEADER: u64 = 16;
const FILE_HEADER: u64 = 104;

/// An offset and a size.
const SECTION: usize = 16;

/// Far above the build ids of a whole machine, or the ids of every tracepoint on every CPU.
const LARGEST_SECTION: u64 = 256 << 20;

/// If it is, this takes its header from `start`.
pub fn is_pipe_form(start: &mut &[u8]) -> Result<bool, Error> {
    let mut fields = Fields(start);
    match (fields.bytes(8), fields.u64()) {
        (Some(magic), _) if magic == MAGICS[1] => Err(Error::Foreign("of a big-endian machine")),
        (Some(magic), _) if magic == MAGICS[2] => Err(Error::Foreign("from before Linux 3.4")),
        (_, Some(PIPE_HEADER)) => {
            *start = fields.0;
            Ok(true)
        }
        _ => Ok(false),
    }
}

pub struct Header {
    /// Where the records are.
    pub data: Range<u64>,
}

fn section(fields: &mut Fields) -> Option<Range<u64>> {
    let offset = fields.u64()?;
    Some(offset..offset.checked_add(fields.u64()?)?)
}

/// Reads parts of a file, which together can be no larger than it.
struct Sections<'f> {
    file: &'f File,
    allowance: u64,
}

impl Sections<'_> {
    fn read(&mut self, range: Range<u64>) -> Option<Vec<u8>> {
        let size = Some(range.end - range.start).filter(|&size| size <= LARGEST_SECTION)?;
        self.allowance = self.allowance.checked_sub(size)?;
        let mut bytes = vec![0; size as usize];
        let log = |error: &_| log::debug!("perf.data: bytes {range:?} cannot be read: {error}");
        self.file.read_exact_at(&mut bytes, range.start).inspect_err(log).ok().map(|()| bytes)
    }

    fn events(&mut self, table: Range<u64>, size: usize, into: &mut Description) -> Option<()> {
        let attr_size = size.checked_sub(SECTION)?;
        for entry in self.read(table)?.chunks_exact(size) {
            let (attr, ids) = entry.split_at(attr_size);
            into.events.add(attr, &self.read(section(&mut Fields(ids))?)?)?;
        }
        Some(())
    }
}

impl Header {
    pub fn read(file: &File, description: &mut Description) -> Result<Header, Error> {
        let length = file.metadata()?.len();
        let mut sections = Sections { file, allowance: length };
        let header = sections.read(0..FILE_HEADER).ok_or(Error::Header("the file ends in it"))?;
        let mut fields = Fields(&header[PIPE_HEADER as usize..]);
        let mut read_fields =
            || Some((fields.u64()?, section(&mut fields)?, section(&mut fields)?));
        let (entry_size, attrs, data) = read_fields()
            .filter(|(_, _, data)| data.start <= length)
            .ok_or(Error::Header("it points outside the file"))?;
        sections
            .events(attrs, entry_size as usize, description)
            .ok_or(Error::Header("its list of events cannot be read"))?;

        // perf fills in the size, and appends the features, when it stops.
        description.is_finished = !data.is_empty() && data.end <= length;
        if !description.is_finished {
            return Ok(Header { data: data.start..length });
        }
        let bitmap = &fields.0[SECTION..];
        let features = (0..bitmap.len() * 8).filter(|bit| bitmap[bit / 8] >> (bit % 8) & 1 == 1);
        for (feature, entry) in features.zip((data.end..).step_by(SECTION)) {
            let mut contents = || {
                let entry = sections.read(entry..entry + SECTION as u64)?;
                sections.read(section(&mut Fields(&entry))?)
            };
            if Description::wants(feature as u64) {
                description.add_feature(feature as u64, contents().as_deref())?;
            }
        }
        Ok(Header { data })
    }
}
