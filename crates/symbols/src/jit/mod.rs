//! Names generated code from the files in which its runtime describes it.

mod history;
mod jitdump;
mod perf_map;
mod tail;

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::time::ClockId;
use rprof_profile::{FrameId, LibraryId, NameQuality};

use self::history::{History, Listing};
use self::tail::Tail;
use crate::Process;
use crate::find::RootedPath;
use crate::tables::Tables;

/// A file's time comes from a coarser clock than a process's start.
const CLOCK_SLACK: Duration = Duration::from_millis(50);

/// A piece of generated code.
#[derive(Clone, Debug)]
struct Code {
    addresses: Range<u64>,
    /// Nanoseconds on `CLOCK_MONOTONIC`.
    since: u64,
    name: Box<str>,
    lines: Box<[Line]>,
}

#[derive(Clone, Debug)]
struct Line {
    /// From the start of the code.
    offset: u64,
    line: u32,
    file: Arc<str>,
}

/// One of a process's files, and what has been read of it.
#[derive(Default)]
struct Followed {
    tail: Tail,
    listing: Listing,
}

pub(crate) struct JitNames {
    process: Process,
    /// A file that was last written before this is left from another process with the same pid.
    born: SystemTime,
    /// When the files were last read, on `CLOCK_MONOTONIC`.
    last_read: u64,
    /// Whether they have been read since the process ended.
    exhausted: bool,
    map: Followed,
    dump: Followed,
    parser: jitdump::Parser,
    history: History,
}

impl JitNames {
    pub fn new(library: LibraryId, process: Process, clock_start: u64) -> Self {
        Self {
            born: process.birth(clock_start) - CLOCK_SLACK,
            process,
            last_read: 0,
            exhausted: false,
            map: Followed::default(),
            dump: Followed::default(),
            parser: jitdump::Parser::default(),
            history: History::new(library, clock_start),
        }
    }

    /// Whether the files can have nothing more to say.
    pub fn is_exhausted(&self) -> bool {
        self.exhausted
    }

    pub fn quality(&self) -> NameQuality {
        if self.history.has_names() { NameQuality::Symbols } else { NameQuality::Nothing }
    }

    /// Reads what the files have gained, and names `frames` and any earlier ones that it covers.
    pub fn name(&mut self, frames: &[(FrameId, u64)], dump: Option<&Path>, tables: &mut Tables) {
        if !self.exhausted {
            self.exhausted = !self.process.refresh();
            let since = std::mem::replace(&mut self.last_read, now());
            self.read_map(since);
            dump.and_then(|path| self.read_dump(path, since));
        }
        self.history.update(&mut [&mut self.dump.listing, &mut self.map.listing], frames, tables);
    }

    fn read_map(&mut self, since: u64) -> Option<()> {
        let path = format!("/tmp/perf-{}.map", self.process.inner_pid());
        let (file, metadata) = self.open(&self.process.root.place(path))?;
        let Followed { tail, listing } = &mut self.map;
        let input = tail.resume(&file).ok()?;
        let length = match metadata.modified().ok()? < self.born {
            // The process may yet append to it.
            true => metadata.len().saturating_sub(tail.offset),
            false => perf_map::read(input, since, self.exhausted, &mut listing.code),
        };
        tail.advance(&file, length);
        Some(())
    }

    fn read_dump(&mut self, path: &Path, since: u64) -> Option<()> {
        let (file, metadata) =
            self.process.root.and_ours().find_map(|root| self.open(&root.place(path)))?;
        if metadata.modified().ok()? < self.born {
            return None;
        }
        let Followed { tail, listing } = &mut self.dump;
        let input = tail.resume(&file).ok()?;
        let length =
            self.parser.read(input, (tail.offset, metadata.len()), since..now(), &mut listing.code);
        tail.advance(&file, length);
        Some(())
    }

    /// Anyone can write to `/tmp`, so only the files of the process's user and of root count.
    fn open(&self, place: &RootedPath) -> Option<(File, Metadata)> {
        let file = place.open().ok()?;
        let metadata = file.metadata().ok()?;
        [0, self.process.uid()].contains(&metadata.uid()).then_some((file, metadata))
    }
}

/// Nanoseconds on `CLOCK_MONOTONIC`.
fn now() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
}
