//! `/tmp/perf-PID.map`: lines of a hexadecimal start and size, and a name.

use std::io::{BufRead, Read};
use std::ops::Range;

use super::JitCode;
use super::listing::Listing;
use super::writes::Write;

/// Reading stops for good at a longer line.
const MAX_LINE: u64 = 1 << 20;

/// When the code on each line can have come.
#[derive(Default)]
pub(super) struct Times {
    /// Those whose lines may be unread.
    writes: Vec<Write>,
    /// Whether the latest left a line unfinished in a buffer.
    is_buffered: bool,
    /// If the file is written afresh each time: when the version before was.
    previous_version: Option<u64>,
}

impl Times {
    /// `fills_buffer` says of a size whether the file was flushed there for want of room.
    pub fn update(
        &mut self,
        new: Vec<Write>,
        is_rewritten: bool,
        fills_buffer: impl Fn(u64) -> bool,
    ) {
        self.writes.drain(..self.writes.len().saturating_sub(1));
        if is_rewritten {
            self.previous_version = self.writes.last().map(|write| write.last.end);
        }
        for mut write in new {
            let previous = self.writes.last().map_or(0, |write| write.last.end);
            let was_buffered = std::mem::replace(&mut self.is_buffered, fills_buffer(write.size));
            let delayed = (was_buffered || self.is_buffered).then_some(previous);
            if let Some(earliest) = self.previous_version.or(delayed) {
                (write.after, write.last.start) = (earliest, earliest);
            }
            if is_rewritten || write.size < self.size() {
                self.writes.clear();
            }
            self.writes.push(write);
        }
    }

    /// How much of the file has times.
    pub fn size(&self) -> u64 {
        self.writes.last().map_or(0, |write| write.size)
    }

    /// `end` is at most [`Self::size`].
    pub fn of_line_ending_at(&self, end: u64) -> Range<u64> {
        let write = &self.writes[self.writes.partition_point(|write| write.size < end)];
        if end == write.size { write.last.clone() } else { write.after..write.last.end }
    }
}

/// Reads the complete lines, and returns their length. `since` dates a line by the length up to
/// its end. A last line without its end counts only if `is_final`.
pub(super) fn read(
    mut input: impl BufRead,
    since: impl Fn(u64) -> Range<u64>,
    is_final: bool,
    listing: &mut Listing,
) -> u64 {
    let (mut line, mut length) = (Vec::new(), 0);
    while let Ok(size @ 1..) = input.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) {
        if !line.ends_with(b"\n") && (!is_final || size as u64 == MAX_LINE) {
            break;
        }
        length += size as u64;
        if let Some(code) = parse(&String::from_utf8_lossy(&line), since(length)) {
            listing.push(code);
        }
        line.clear();
    }
    length
}

fn parse(line: &str, since: Range<u64>) -> Option<JitCode> {
    fn number(text: &str) -> Option<(u64, &str)> {
        let (digits, rest) = text.trim_start().split_once([' ', '\t'])?;
        Some((u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()?, rest))
    }
    let (start, rest) = number(line.trim_start_matches('\u{feff}'))?;
    let (size, name) = number(rest)?;
    let name = Some(name.trim()).filter(|name| !name.is_empty())?.into();
    Some(JitCode::new(start..start.checked_add(size)?, since, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_text(text: &str, is_final: bool) -> (u64, Vec<String>) {
        let mut listing = Listing::default();
        let length = read(text.as_bytes(), |_| 0..0, is_final, &mut listing);
        (length, listing.later(0).map(|it| format!("{:x?} {}", it.addresses, it.name)).collect())
    }

    #[test]
    fn lines_read_as_each_runtime_writes_them() {
        let text = "\u{feff}10 8 JS:*f a b.js:1\r\n\nnoise\n0x0020 0x0008 int A.ü()\n";
        assert_eq!(read_text(text, false).1, ["10..18 JS:*f a b.js:1", "20..28 int A.ü()"]);
    }

    #[test]
    fn a_line_is_no_more_exactly_dated_than_its_write_shows() {
        let write = |size, at| Write { size, after: at - 5, last: at..at + 1 };
        let mut times = Times::default();
        let writes = vec![write(10, 100), write(30, 200), write(4096, 300), write(5000, 400)];
        times.update(writes, false, |size| size == 4096);
        let dates = [10, 20, 30, 40, 5000].map(|end| times.of_line_ending_at(end));
        assert_eq!(dates, [100..101, 195..201, 200..201, 201..301, 301..401]);
        times.update(vec![write(6000, 500)], true, |_| false);
        assert_eq!(times.of_line_ending_at(10), 401..501);
    }

    #[test]
    fn a_partial_line_waits_until_the_end() {
        assert_eq!(read_text("10 8 f\n20 8 g", false), (7, vec!["10..18 f".into()]));
        assert_eq!(read_text("10 8 f\n20 8 g", true).1, ["10..18 f", "20..28 g"]);
    }
}
