//! Parses a task's `status`, `stat` and `maps`: see proc(5). Names and paths in them need not be
//! UTF-8. `task` is a folder of /proc, such as `self`, `12` or `12/task/13`.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs;
use std::io::Read;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::str::{FromStr, SplitWhitespace};
use std::time::Duration;

use rprof_address::{FileOffset, RuntimeAddress};

use crate::FileIdentity;

/// The unit of times in `stat`. USER_HZ is 100 on x86.
pub const TICK: Duration = Duration::from_millis(10);

pub fn read_text(path: String) -> Option<String> {
    // `take` spares the `statx` for a size that /proc does not know, and the room spares short reads.
    let mut bytes = Vec::with_capacity(2048);
    fs::File::open(path).ok()?.take(u64::MAX).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

pub struct Status(String);

impl Status {
    pub fn read(task: impl Display) -> Option<Status> {
        read_text(format!("/proc/{task}/status")).map(Status)
    }

    /// Those after `key` and its colon.
    pub fn words(&self, key: &str) -> SplitWhitespace<'_> {
        let line = self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        line.unwrap_or_default().split_whitespace()
    }

    pub fn numbers(&self, key: &str) -> impl DoubleEndedIterator<Item = u32> {
        self.words(key).filter_map(|word| word.parse().ok())
    }
}

/// The fields after the name, which may hold anything.
pub struct Stat(String);

impl Stat {
    pub fn read(task: impl Display) -> Option<Stat> {
        Some(Stat(
            read_text(format!("/proc/{task}/stat"))?.rsplit_once(") ")?.1.trim_end().to_owned(),
        ))
    }

    /// By its number in the manual, from 3 on.
    pub fn field<T: FromStr>(&self, number: usize) -> Option<T> {
        self.0.split(' ').nth(number - 3)?.parse().ok()
    }

    pub fn state(&self) -> Option<char> {
        self.field(3)
    }

    pub fn time(&self, number: usize) -> Option<Duration> {
        self.field::<u64>(number)?.checked_mul(TICK.as_millis() as u64).map(Duration::from_millis)
    }
}

pub struct Map {
    pub addresses: Range<RuntimeAddress>,
    pub is_readable: bool,
    pub is_executable: bool,
    pub offset: FileOffset,
    pub identity: FileIdentity,
    pub path: PathBuf,
}

/// Empty if the task is gone, or may not be inspected.
pub fn maps(task: impl Display) -> Vec<Map> {
    let maps = fs::read(format!("/proc/{task}/maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(map).collect()
}

/// Reads `START-END PERMISSIONS OFFSET MAJOR:MINOR INODE PATH`.
fn map(line: &[u8]) -> Option<Map> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), permissions, offset) = (field()?.split_once('-')?, field()?, field()?);
    let ((major, minor), inode) = (field()?.split_once(':')?, field()?.parse().ok()?);
    let (major, minor) = (hex(major)? as u32, hex(minor)? as u32);
    Some(Map {
        addresses: RuntimeAddress(hex(start)?)..RuntimeAddress(hex(end)?),
        is_readable: permissions.contains('r'),
        is_executable: permissions.contains('x'),
        offset: FileOffset(hex(offset)?),
        identity: FileIdentity::Inode { major, minor, inode },
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_overflows_is_unknown() {
        let stat = Stat(format!("R 250 {}", u64::MAX));
        assert_eq!([stat.time(4), stat.time(5)], [Some(Duration::from_millis(2500)), None]);
    }
}
