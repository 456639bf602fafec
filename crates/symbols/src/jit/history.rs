//! Which pieces of code have been at each sampled address, and since when.

use std::collections::BTreeMap;

use rprof_profile::{FrameId, FunctionId, LibraryId, Location, LocationId, Reuse};
use rustc_hash::FxHashMap;

use super::inherited::Inherited;
use super::runtime::JitFiles;
use super::succession::Succession;
use super::{JitCode, UNCLEAR};
use crate::tables::{Named, Scope, Tables};

/// A symbolizer that is behind a busy runtime finds any number of pieces at once. After each time so
/// many, a frame keeps only its latest two.
const MOST_MATCHES: usize = 1 << 18;

/// A frame, behind its address.
type Key = (u64, FrameId);

/// The sampled addresses of one process.
pub(super) struct History {
    library: LibraryId,
    clock_start: u64,
    frames: BTreeMap<Key, Option<Naming>>,
    /// How many pieces have been matched with the frames: of each listing, and of the ancestors'.
    matched: [u64; 2],
    matched_inherited: u64,
}

/// The latest name of a frame.
#[derive(Clone, Copy)]
struct Naming {
    location: LocationId,
    time: u64,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// The index of a listing. The frame keeps to that one.
    Own(usize),
    /// It holds until the process puts code of its own there.
    Inherited,
    /// See [`Inherited::Later`]. Any other name replaces it from the start.
    Presumed,
}

impl History {
    pub fn new(library: LibraryId, clock_start: u64) -> Self {
        let (frames, matched, matched_inherited) = Default::default();
        Self { library, clock_start, frames, matched, matched_inherited }
    }

    pub fn has_names(&self) -> bool {
        self.frames.values().any(Option::is_some)
    }

    /// Matches new frames with all code, and new code with all frames.
    pub fn update(&mut self, files: &JitFiles, new: &[(FrameId, u64)], tables: &mut Tables) {
        let mut new = Vec::from_iter(new.iter().map(|&(frame, address)| (address, frame)));
        new.sort_unstable();
        self.frames.extend(new.iter().map(|&key| (key, None)));
        self.match_inherited(files, &new, tables);
        for index in 0..self.matched.len() {
            let matches = self.new_matches(index, files, &new);
            self.apply(&matches, Origin::Own(index), tables);
        }
    }

    fn match_inherited(&mut self, files: &JitFiles, new: &[Key], tables: &mut Tables) {
        let count = files.inherited_count();
        let keys = if std::mem::replace(&mut self.matched_inherited, count) == count {
            new.to_vec()
        } else {
            let open = self.frames.iter();
            let open = open.filter(|(_, it)| it.is_none_or(|it| it.origin == Origin::Presumed));
            open.map(|(&key, _)| key).collect()
        };
        let describes_itself = files.code_count() > 0;
        for key in keys {
            let is_own = || files.listings().iter().any(|it| !it.at(key.0, u64::MAX).is_empty());
            let (code, origin) = match files.inherited_at(key.0) {
                Some(Inherited::Known(code)) => (Some(code), Origin::Inherited),
                Some(Inherited::Later(code)) if !describes_itself => (Some(code), Origin::Presumed),
                Some(Inherited::Unclear) if !is_own() => (None, Origin::Presumed),
                _ => continue,
            };
            let location = match code {
                Some(code) => locate(function(self.library, &code, tables), &code, key.0, tables),
                None => self.unclear(tables),
            };
            self.rename(key, Naming { location, time: 0, origin }, tables);
        }
    }

    /// The pieces of a listing that are new to each frame, in order.
    fn new_matches(&mut self, index: usize, files: &JitFiles, new: &[Key]) -> Vec<(Key, JitCode)> {
        let listing = files.listings()[index];
        let matched = std::mem::replace(&mut self.matched[index], listing.count());
        let (mut by_frame, mut count) = (BTreeMap::<Key, Succession>::new(), 0_usize);
        let mut add = |key, code| {
            by_frame.entry(key).or_default().add(code);
            count += 1;
            if count.is_multiple_of(MOST_MATCHES) {
                by_frame.values_mut().for_each(|succession| succession.keep_latest(2));
            }
        };
        for &key in new {
            listing.at(key.0, files.segment_start).into_iter().for_each(|it| add(key, it));
        }
        if self.frames.len() > new.len() {
            for code in listing.later(matched) {
                let first_at = |address| (address, FrameId::new(0));
                let keys = first_at(code.addresses.start)..first_at(code.addresses.end);
                let old = self.frames.range(keys).filter(|(it, _)| new.binary_search(it).is_err());
                old.for_each(|(&key, _)| add(key, code.clone()));
            }
        }
        let sorted = by_frame.into_iter().map(|(key, succession)| (key, succession.into_sorted()));
        sorted.flat_map(|(key, pieces)| pieces.into_iter().map(move |code| (key, code))).collect()
    }

    fn apply(&mut self, matches: &[(Key, JitCode)], origin: Origin, tables: &mut Tables) {
        let clock_start = self.clock_start;
        let earliest = |code: &JitCode| code.since.start.saturating_sub(clock_start);
        let latest = |code: &JitCode| code.since.end.saturating_sub(clock_start);
        // Code that was replaced at once, or before the recording, has no time of its own.
        let overlap = |(key, old): &(Key, JitCode), (next_key, new): &(Key, JitCode)| {
            key == next_key && earliest(new) <= latest(old)
        };
        let mut functions = FxHashMap::default();
        for pieces in matches.chunk_by(overlap) {
            let (&(key, ref first), (_, last)) = (&pieces[0], &pieces[pieces.len() - 1]);
            let before = self.frames[&key].filter(|it| it.origin != Origin::Presumed);
            if before.is_some_and(|it| ![origin, Origin::Inherited].contains(&it.origin)) {
                continue;
            }
            let function = *functions
                .entry(last.serial)
                .or_insert_with(|| function(self.library, last, tables));
            let location = locate(function, last, key.0, tables);
            let change = earliest(first)..latest(last);
            let is_reused = before.is_some_and(|it| it.location != location)
                || pieces.iter().any(|(_, it)| it.name != last.name);
            if is_reused && !change.is_empty() {
                let location = self.unclear(tables);
                self.rename(key, Naming { location, time: change.start, origin }, tables);
            }
            self.rename(key, Naming { location, time: change.end, origin }, tables);
        }
    }

    /// Says that other code may have come to some addresses of the jitdump at any time from `since` on.
    pub fn doubt(&mut self, since: u64, has_changed: impl Fn(u64) -> bool, tables: &mut Tables) {
        let (origin, time) = (Origin::Own(0), since.saturating_sub(self.clock_start));
        let named = self.frames.iter().filter(|(_, it)| it.is_some_and(|it| it.origin == origin));
        for key in Vec::from_iter(named.map(|(&key, _)| key).filter(|key| has_changed(key.0))) {
            let location = self.unclear(tables);
            self.rename(key, Naming { location, time, origin }, tables);
        }
    }

    fn unclear(&self, tables: &mut Tables) -> LocationId {
        let named =
            Named { name: UNCLEAR.as_bytes(), scope: Scope::Library, file: None, address: 0 };
        let function = tables.function(self.library, named);
        tables.somewhere_in(function)
    }

    /// Says that a frame has a new name. Its first holds from the start.
    fn rename(&mut self, key: Key, mut new: Naming, tables: &mut Tables) {
        let latest = self.frames.get_mut(&key).expect("matches are of known frames");
        match *latest {
            Some(old) if old.location == new.location => new.time = old.time,
            Some(old) if old.origin != Origin::Presumed => {
                new.time = new.time.max(old.time.saturating_add(1));
                let Naming { location, time, .. } = new;
                tables.new.reuses.push(Reuse { frame: key.1, time, location });
            }
            _ => tables.new.frames.push((key.1, new.location)),
        }
        *latest = Some(new);
    }
}

fn function(library: LibraryId, code: &JitCode, tables: &mut Tables) -> FunctionId {
    // Code that is compiled again, or moved, is still the same function.
    let (name, address) = (code.name.as_bytes(), code.addresses.start);
    let file = code.lines.first().map(|line| tables.file(&line.file));
    tables.function(library, Named { name, scope: Scope::Library, file, address })
}

fn locate(function: FunctionId, code: &JitCode, address: u64, tables: &mut Tables) -> LocationId {
    let offset = address - code.addresses.start;
    let before = &code.lines[..code.lines.partition_point(|line| line.offset <= offset)];
    let (file, line) = before.last().map_or((None, 0), |it| (Some(tables.file(&it.file)), it.line));
    tables.location(Location { function, file, line, inlined_into: None })
}
