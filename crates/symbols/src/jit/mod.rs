//! Names generated code from the files in which its runtime describes it.

mod archive;
mod history;
mod inherited;
mod jitdump;
mod listing;
mod overwritten;
mod perf_map;
mod poller;
mod runtime;
mod succession;
mod tail;
mod writes;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rprof_profile::{FrameId, LibraryId, NameQuality};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use self::history::History;
pub use self::runtime::Runtime;
use crate::Process;
use crate::tables::Tables;

/// Takes the samples of the time in which an address may have had one piece of code or another.
const UNCLEAR: &str = "[old or new code]";

/// A piece of generated code.
#[derive(Clone, Debug)]
struct JitCode {
    /// How many came before it in its listing.
    serial: u64,
    addresses: Range<u64>,
    /// The earliest and the latest that it can have come, in nanoseconds on `CLOCK_MONOTONIC`.
    since: Range<u64>,
    name: Arc<str>,
    lines: Arc<[Line]>,
    /// Where its jitdump has its instructions.
    bytes_at: Option<u64>,
}

impl JitCode {
    fn new(addresses: Range<u64>, since: Range<u64>, name: Arc<str>) -> Self {
        Self { serial: 0, addresses, since, name, lines: Arc::default(), bytes_at: None }
    }

    /// About how many bytes it takes in a listing.
    fn footprint(&self) -> u64 {
        (256 + self.name.len() + size_of_val(&*self.lines)) as u64
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Line {
    /// From the start of the code.
    offset: u64,
    line: u32,
    file: Arc<str>,
}

pub(crate) struct JitNames {
    runtime: Runtime,
    clock_start: u64,
    history: History,
    /// Of the code that the runtime had described before.
    earlier_footprint: u64,
}

impl JitNames {
    pub fn new(library: LibraryId, runtime: Runtime, clock_start: u64) -> Self {
        let earlier_footprint = runtime.files().footprint();
        Self {
            runtime,
            clock_start,
            history: History::new(library, clock_start),
            earlier_footprint,
        }
    }

    pub fn footprint(&self) -> u64 {
        self.runtime.files().footprint() - self.earlier_footprint
    }

    /// For when no later record can rename its frames.
    pub fn doubt_overwritten(&mut self, dumps: &FxHashMap<u32, PathBuf>, tables: &mut Tables) {
        let files = self.runtime.files();
        if let Some((comparison, since)) = files.unflushed(dumps) {
            let is_overwritten = |address| {
                comparison
                    .is_overwritten(&files.listings()[0].at(address, u64::MAX).pop()?, address)
            };
            self.history.doubt(since, |address| is_overwritten(address) == Some(true), tables);
        }
    }

    /// For when no frame from before `time` is left to name.
    pub fn close(self, time: u64) {
        self.runtime.files().end_segment(time);
    }

    /// Its perf map is looked at only when frames are named.
    pub fn unwatched(library: LibraryId, process: Process, clock_start: u64) -> Self {
        Self::new(library, Runtime::new(process, None), clock_start)
    }

    /// Reads what the files have gained, and names `frames` and any earlier ones that it covers.
    /// `dumps` are by pid.
    pub fn name(
        &mut self,
        frames: &[(FrameId, u64)],
        dumps: &FxHashMap<u32, PathBuf>,
        tables: &mut Tables,
    ) -> Option<NameQuality> {
        let mut files = self.runtime.files();
        files.read(dumps, self.clock_start);
        self.history.update(&files, frames, tables);
        self.history.has_names().then_some(NameQuality::Symbols)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
