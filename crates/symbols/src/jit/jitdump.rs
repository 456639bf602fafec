//! `jit-PID.dump`: timed records of code that is loaded and moved, and of its lines.

use std::io::{BufRead, BufReader, Read, Seek};
use std::ops::Range;
use std::sync::Arc;

use gimli::{EndianSlice, LittleEndian, Reader};
use rustc_hash::FxHashMap;

use super::listing::Listing;
use super::{JitCode, Line};
use crate::elf::until_nul;

const MAGIC: u32 = 0x4a69_5444;
const HEADER_SIZE: usize = 40;
const RECORD_HEADER_SIZE: usize = 16;

/// The flag that says that times are read from the processor's counter.
const ARCH_TIMESTAMP: u64 = 1;

/// V8 fills the header's padding with this. It adds the size of an ELF header to the address of
/// each line, to suit the files that `perf inject` makes.
const V8_PADDING: u32 = 0xdead_beef;
const V8_LINE_SHIFT: u64 = 64;

const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;

/// What comes before the name of loaded code.
const LOAD_FIELDS: usize = 40;
const MOVE_FIELDS: usize = 48;

/// Only so much is read of a name, or of a table of lines.
const MAX_BODY: usize = 16 << 20;

/// Lines whose code is never loaded are dropped once there are so many.
const MOST_WAITING_LINES: usize = 1 << 20;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Default)]
pub(super) struct Parser {
    /// See [`lead_of`](crate::clock::lead_of).
    pub clock_lead: i64,
    has_clock: bool,
    line_shift: u64,
    /// The lines of code that has yet to be loaded, by its address. Threads interleave their records.
    lines: FxHashMap<u64, Arc<[Line]>>,
    /// How many those are, or more.
    waiting_lines: usize,
    /// The earliest that the last record can have been made.
    pub latest: u64,
}

impl Parser {
    /// Reads the complete records between `offset` and `size`, and returns their length. They were
    /// written within `period`, which stands in for times on another clock.
    pub fn read(
        &mut self,
        mut input: BufReader<impl Read + Seek>,
        (offset, size): (u64, u64),
        period: Range<u64>,
        listing: &mut Listing,
    ) -> u64 {
        let mut position = offset;
        while let Some(length) = match position {
            0 => self.header(&mut input, size),
            _ => {
                self.record(&mut input, (position, size.saturating_sub(position)), &period, listing)
            }
        } {
            position += length;
        }
        position - offset
    }

    fn header(&mut self, input: &mut BufReader<impl Read + Seek>, left: u64) -> Option<u64> {
        let mut bytes = [0; HEADER_SIZE];
        input.read_exact(&mut bytes).ok()?;
        let mut fields = Bytes::new(&bytes, LittleEndian);
        let [magic, _version, size, _machine, padding, _pid] = words(|| fields.read_u32())?;
        let [_time, flags] = words(|| fields.read_u64())?;
        let rest = size.checked_sub(HEADER_SIZE as u32).filter(|_| u64::from(size) <= left)?;
        input.seek_relative(rest.into()).ok()?;
        self.has_clock = flags & ARCH_TIMESTAMP == 0;
        self.line_shift = if padding == V8_PADDING { V8_LINE_SHIFT } else { 0 };
        (magic == MAGIC).then_some(size.into())
    }

    fn record(
        &mut self,
        input: &mut BufReader<impl Read + Seek>,
        (position, left): (u64, u64),
        period: &Range<u64>,
        listing: &mut Listing,
    ) -> Option<u64> {
        let mut bytes = [0; RECORD_HEADER_SIZE];
        input.read_exact(&mut bytes).ok()?;
        let mut fields = Bytes::new(&bytes, LittleEndian);
        let [kind, size] = words(|| fields.read_u32())?;
        // The format only recommends our clock. The time of day is far in its future.
        let time = fields.read_u64().ok().filter(|&it| it > 0);
        let time = time.and_then(|it| it.checked_sub_signed(self.clock_lead));
        let time = time.filter(|&it| self.has_clock && it < period.end);
        let since = time.map_or(period.clone(), |time| time..time);
        let rest = (size as usize).checked_sub(bytes.len()).filter(|_| u64::from(size) <= left)?;
        let wanted = match kind {
            CODE_LOAD => LOAD_FIELDS,
            CODE_MOVE => MOVE_FIELDS,
            DEBUG_INFO => MAX_BODY,
            _ => 0,
        };
        let mut body = vec![0; rest.min(wanted)];
        input.read_exact(&mut body).ok()?;
        if kind == CODE_LOAD {
            // The name, but not the code after it.
            let most = (rest - body.len()).min(MAX_BODY);
            input.by_ref().take(most as u64).read_until(0, &mut body).ok()?;
        }
        input.seek_relative((rest - body.len()) as i64).ok()?;
        let unread =
            position + (RECORD_HEADER_SIZE + body.len()) as u64..position + u64::from(size);
        let body = Bytes::new(&body, LittleEndian);
        self.latest = since.start;
        let code = match kind {
            CODE_LOAD => self.load(body, since, unread),
            CODE_MOVE => moved(body, since, listing),
            DEBUG_INFO => {
                self.debug_info(body).into_iter().for_each(|it| self.keep_lines(it));
                None
            }
            _ => None,
        };
        code.into_iter().for_each(|code| listing.push(code));
        Some(size.into())
    }

    fn keep_lines(&mut self, (start, lines): (u64, Arc<[Line]>)) {
        if self.waiting_lines > MOST_WAITING_LINES {
            (self.lines, self.waiting_lines) = Default::default();
        }
        self.waiting_lines += lines.len() + 1;
        self.lines.insert(start, lines);
    }

    /// `rest` is the part of the file between the name and the end of the record.
    fn load(&mut self, mut body: Bytes, since: Range<u64>, rest: Range<u64>) -> Option<JitCode> {
        let [_pid_and_tid, _vma, start, size, _index] = words(|| body.read_u64())?;
        let addresses = start..start.checked_add(size)?;
        let lines = self.lines.remove(&start);
        self.waiting_lines -= lines.as_ref().map_or(0, |lines| lines.len() + 1);
        let (lines, bytes_at) =
            (lines.unwrap_or_default(), (rest.end - rest.start >= size).then_some(rest.start));
        let name = String::from_utf8_lossy(until_nul(body.slice())).into();
        Some(JitCode { lines, bytes_at, ..JitCode::new(addresses, since, name) })
    }

    fn debug_info(&self, mut body: Bytes) -> Option<(u64, Arc<[Line]>)> {
        let [start, count] = words(|| body.read_u64())?;
        let mut lines: Vec<Line> = Vec::new();
        for _ in 0..count {
            let offset = body.read_u64().ok()?.wrapping_sub(start).wrapping_sub(self.line_shift);
            let [line, _column] = words(|| body.read_u32())?;
            let path = body.read_null_terminated_slice().ok()?.slice();
            let file = match lines.last() {
                // 0xff stands for the file of the entry before.
                Some(last) if path == [0xff] || path == last.file.as_bytes() => last.file.clone(),
                _ => Arc::from(String::from_utf8_lossy(path)),
            };
            lines.push(Line { offset, line, file });
        }
        lines.sort_by_key(|line| line.offset);
        Some((start, lines.into()))
    }
}

fn moved(mut body: Bytes, since: Range<u64>, listing: &Listing) -> Option<JitCode> {
    let [_pid_and_tid, _vma, old, start, size, _index] = words(|| body.read_u64())?;
    let original = listing.at(old, u64::MAX).pop().filter(|it| it.addresses.start == old)?;
    Some(JitCode { addresses: start..start.checked_add(size)?, since, ..original })
}

fn words<T: Copy + Default, const N: usize>(
    mut read: impl FnMut() -> gimli::Result<T>,
) -> Option<[T; N]> {
    let mut words = [T::default(); N];
    for word in &mut words {
        *word = read().ok()?;
    }
    Some(words)
}
