//! Follows the files in which one process describes its generated code.

use std::cell::RefCell;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;

use super::listing::Listing;
use super::overwritten::CodeComparison;
use super::poller::Poller;
use super::tail::Tail;
use super::writes::Writes;
use super::{jitdump, lock, perf_map};
use crate::Process;
use crate::clock::{self, now};
use crate::find::RootedPath;

/// A file's time comes from a coarser clock than a process's start.
const CLOCK_SLACK: Duration = Duration::from_millis(50);

/// The size of stdio's buffer for a file, or a factor of it.
const BLOCK: u64 = 4096;

/// A line of forks inherits names for so many generations, each of which keeps all before it.
const MAX_ANCESTORS: usize = 64;

/// A process that generates code. Clones are the same one.
#[derive(Clone)]
pub struct Runtime {
    files: Arc<Mutex<JitFiles>>,
    /// The same as in `files`, which the symbolizer may keep locked for long.
    has_idle_children: Arc<AtomicBool>,
    ancestors: usize,
    _poller: Option<Arc<Poller>>,
}

pub(super) struct JitFiles {
    process: Process,
    /// The runtime that it was forked from, and when.
    pub parent: Option<(Runtime, Range<u64>)>,
    children: Vec<Weak<Mutex<JitFiles>>>,
    has_idle_children: Arc<AtomicBool>,
    /// When they were last read, on `CLOCK_MONOTONIC`.
    last_read: u64,
    /// When the latest segment ended, on that clock.
    pub segment_start: u64,
    /// Whether they have been read since the process ended.
    exhausted: bool,
    map: Followed,
    map_writes: Arc<Mutex<Writes>>,
    map_times: perf_map::Times,
    dump: Followed,
    parser: jitdump::Parser,
    logged: RefCell<Vec<String>>,
}

/// One file, and what has been read of it.
#[derive(Default)]
struct Followed {
    tail: Tail,
    listing: Listing,
}

impl Runtime {
    /// Begins to note when its perf map grows. It has the code that `parent` had at the fork.
    pub fn watch(process: Process, parent: Option<Runtime>) -> Runtime {
        let (now, age) = (now(), process.age());
        let ago = |age: Duration| now.saturating_sub(age.as_nanos() as u64);
        let fork = age.map_or(0..now, |(least, most)| ago(most)..ago(least));
        let clock_lead = clock::lead_of(process.pid);
        let runtime = Runtime::new(process, parent.map(|parent| (parent, fork)));
        runtime.files().parser.clock_lead = clock_lead;
        let poller = Poller::poll(&runtime.files().map_writes);
        Runtime { _poller: Some(poller), ..runtime }
    }

    pub(super) fn new(process: Process, parent: Option<(Runtime, Range<u64>)>) -> Runtime {
        let parent = parent.filter(|(parent, _)| parent.ancestors < MAX_ANCESTORS);
        let ancestors = parent.as_ref().map_or(0, |(parent, _)| parent.ancestors + 1);
        let has_idle_children = Arc::<AtomicBool>::default();
        let files = JitFiles {
            has_idle_children: has_idle_children.clone(),
            map_writes: Arc::new(Mutex::new(Writes::new(perf_map_of(&process)))),
            process,
            parent: parent.clone(),
            children: Vec::new(),
            last_read: 0,
            segment_start: 0,
            exhausted: false,
            map: Followed::default(),
            map_times: perf_map::Times::default(),
            dump: Followed::default(),
            parser: jitdump::Parser::default(),
            logged: RefCell::default(),
        };
        let files = Arc::new(Mutex::new(files));
        if let Some((parent, _)) = parent {
            let children = &mut parent.files().children;
            children.retain(|child| child.strong_count() > 0);
            children.push(Arc::downgrade(&files));
        }
        Runtime { files, has_idle_children, ancestors, _poller: None }
    }

    /// Says whether it has forked processes that have no `Runtime` yet, and may still run its old code.
    pub fn set_idle_children(&self, has_any: bool) {
        self.has_idle_children.store(has_any, Relaxed);
    }

    /// How many pieces of code its files have described so far.
    pub fn code_count(&self) -> u64 {
        self.files().code_count()
    }

    /// A child is locked before its parent.
    pub(super) fn files(&self) -> MutexGuard<'_, JitFiles> {
        lock(&self.files)
    }
}

fn perf_map_of(process: &Process) -> RootedPath {
    process.root.join(format!("/tmp/perf-{}.map", process.inner_pid())).without_links()
}

impl JitFiles {
    /// The jitdump comes first, since it knows more.
    pub fn listings(&self) -> [&Listing; 2] {
        [&self.dump.listing, &self.map.listing]
    }

    pub fn code_count(&self) -> u64 {
        self.listings().into_iter().map(Listing::count).sum()
    }

    pub fn footprint(&self) -> u64 {
        self.listings().iter().map(|listing| listing.footprint).sum()
    }

    /// If the process runs and its jitdump ends as a full buffer leaves it: what compares the two, and
    /// the time of the last record.
    pub fn unflushed(&self, dumps: &FxHashMap<u32, PathBuf>) -> Option<(CodeComparison, u64)> {
        let path = dumps.get(&self.process.pid).filter(|_| !self.exhausted)?;
        let (dump, metadata) = self.open_dump(path)?;
        (metadata.len() > self.dump.tail.offset || metadata.len().is_multiple_of(BLOCK))
            .then_some(())?;
        let memory = File::open(format!("/proc/{}/mem", self.process.pid)).ok()?;
        Some((CodeComparison { memory, dump }, self.parser.latest))
    }

    /// Reads what the files have gained, and those of its ancestors. `dumps` are by pid.
    pub fn read(&mut self, dumps: &FxHashMap<u32, PathBuf>, clock_start: u64) {
        if let Some((parent, _)) = &self.parent {
            parent.files().read(dumps, clock_start);
        }
        if !self.exhausted {
            self.exhausted = !self.process.refresh();
            let started = self.process.earliest_start(clock_start) - CLOCK_SLACK;
            let since = std::mem::replace(&mut self.last_read, now());
            self.read_map(started);
            dumps.get(&self.process.pid).and_then(|path| self.read_dump(path, started, since));
        }
    }

    /// No frame from before `time` is left to name, but a child may still have older code.
    pub fn end_segment(&mut self, time: u64) {
        self.segment_start = time;
        let has_children = self.has_idle_children.load(Relaxed)
            || self.children.iter().any(|child| child.strong_count() > 0);
        for Followed { listing, .. } in [&mut self.map, &mut self.dump] {
            listing.shrink(if has_children { 0 } else { time });
        }
    }

    fn read_map(&mut self, started: SystemTime) -> Option<()> {
        let path = perf_map_of(&self.process);
        let opened = self.open(&path);
        let mut writes = lock(&self.map_writes);
        writes.path.clone_from(&path);
        writes.poll(|_| opened.as_ref()?.0.metadata().ok());
        let new = std::mem::take(&mut writes.list);
        drop(writes);
        let (file, metadata) = opened?;
        let is_stale = self.is_stale(&path.path, &metadata, started);

        let Followed { tail, listing } = &mut self.map;
        let known = tail.offset;
        let input = tail.resume(&file).ok()?;
        let ends_in_mid_line = |size: u64| {
            let mut last = [b'\n'];
            size.is_multiple_of(BLOCK)
                && file.read_at(&mut last, size.saturating_sub(1)).is_ok()
                && last != [b'\n']
        };
        let times = &mut self.map_times;
        times.update(new, tail.offset < known, ends_in_mid_line);
        let length = match is_stale {
            // The process may yet append to it.
            true => metadata.len().saturating_sub(tail.offset),
            false => {
                let input = input.take(times.size().saturating_sub(tail.offset));
                let since = |length| times.of_line_ending_at(tail.offset + length);
                perf_map::read(input, since, self.exhausted, listing)
            }
        };
        tail.advance(&file, length);
        Some(())
    }

    fn read_dump(&mut self, path: &Path, started: SystemTime, since: u64) -> Option<()> {
        let (file, metadata) = self.open_dump(path)?;
        if self.is_stale(path, &metadata, started) {
            return None;
        }
        let Followed { tail, listing } = &mut self.dump;
        let (input, unread) = (tail.resume(&file).ok()?, (tail.offset, metadata.len()));
        let length = self.parser.read(input, unread, since..now(), listing);
        tail.advance(&file, length);
        if self.exhausted && tail.offset < metadata.len() {
            log::debug!("{path:?} has no whole jitdump record at offset {}", tail.offset);
        }
        Some(())
    }

    fn open_dump(&self, path: &Path) -> Option<(File, Metadata)> {
        self.process.root.and_ours().find_map(|it| self.open(&it.join(path).without_links()))
    }

    /// Anyone can write to `/tmp`, so only the files of the process's user and of root count. A
    /// second hard link to one of root's may be anyone's doing.
    fn open(&self, path: &RootedPath) -> Option<(File, Metadata)> {
        let opened = path.open().and_then(|file| {
            let metadata = file.metadata()?;
            match metadata.uid() {
                0 if metadata.nlink() > 1 => {
                    Err(io::Error::other("it is root's and has hard links"))
                }
                owner if owner == 0 || owner == self.process.uid() => Ok((file, metadata)),
                owner => Err(io::Error::other(format!("it belongs to user {owner}"))),
            }
        });
        if let Err(error) = &opened
            && error.kind() != io::ErrorKind::NotFound
        {
            self.log_once(format!("{path} is not read: {error}"));
        }
        opened.ok()
    }

    /// Whether the file was last written before `started`, and so is of another process with the pid.
    fn is_stale(&self, path: &Path, metadata: &Metadata, started: SystemTime) -> bool {
        let is_stale = metadata.modified().is_ok_and(|modified| modified < started);
        if is_stale {
            self.log_once(format!("{path:?} is older than its process, and is not read"));
        }
        is_stale
    }

    /// The files are opened again and again.
    fn log_once(&self, message: String) {
        let mut logged = self.logged.borrow_mut();
        if !logged.contains(&message) {
            log::debug!("{message}");
            logged.push(message);
        }
    }
}
