//! Which pieces of code have been at each sampled address, and since when.

use std::collections::BTreeMap;

use rprof_profile::{FrameId, LibraryId, Location, LocationId, Reuse};
use rustc_hash::FxHashMap;

use super::Code;
use crate::tables::{Named, Scope, Tables};

/// What one file says of a process's code.
#[derive(Default)]
pub(super) struct Listing {
    /// In the order of the file.
    pub code: Vec<Code>,
    /// How many of them have been matched with the frames so far.
    matched: usize,
    /// The positions of those, by the order of their size and then by start. A search of each
    /// order finds what covers an address, however the pieces overlap.
    by_size: BTreeMap<u32, BTreeMap<(u64, usize), u64>>,
}

impl Listing {
    /// The positions of the matched pieces that cover `address`.
    fn at(&self, address: u64) -> impl Iterator<Item = usize> {
        self.by_size.iter().flat_map(move |(&order, pieces)| {
            let lowest = address.saturating_sub(u64::MAX >> (63 - order));
            let near = pieces.range((lowest, 0)..=(address, usize::MAX));
            near.filter(move |&(_, &end)| address < end).map(|(&(_, position), _)| position)
        })
    }
}

/// The sampled addresses of one process.
pub(super) struct History {
    library: LibraryId,
    clock_start: u64,
    frames: BTreeMap<(u64, FrameId), Option<Naming>>,
}

/// The latest name of a frame.
#[derive(Clone, Copy)]
struct Naming {
    location: LocationId,
    time: u64,
    /// The index of its listing.
    source: usize,
}

impl History {
    pub fn new(library: LibraryId, clock_start: u64) -> Self {
        Self { library, clock_start, frames: BTreeMap::new() }
    }

    pub fn has_names(&self) -> bool {
        self.frames.values().any(Option::is_some)
    }

    /// Matches new frames with all code, and new code with all frames. A frame keeps to the first
    /// listing that names it.
    pub fn update(
        &mut self,
        listings: &mut [&mut Listing],
        new: &[(FrameId, u64)],
        tables: &mut Tables,
    ) {
        self.frames.extend(new.iter().map(|&(frame, address)| ((address, frame), None)));
        for (source, listing) in listings.iter_mut().enumerate() {
            let mut matches: Vec<((u64, FrameId), usize)> = Vec::new();
            for &(frame, address) in new {
                matches.extend(listing.at(address).map(|position| ((address, frame), position)));
            }
            for (position, code) in listing.code.iter().enumerate().skip(listing.matched) {
                let (start, end) = (code.addresses.start, code.addresses.end);
                let Some(order) = (end - start).checked_ilog2() else { continue };
                listing.by_size.entry(order).or_default().insert((start, position), end);
                let covered = self.frames.range((start, FrameId::new(0))..(end, FrameId::new(0)));
                matches.extend(covered.map(|(&key, _)| (key, position)));
            }
            listing.matched = listing.code.len();
            matches.sort_unstable();
            let mut functions = FxHashMap::default();
            for pieces in matches.chunk_by(|a, b| a.0 == b.0) {
                let pieces =
                    pieces.iter().map(|&(key, position)| (key, position, &listing.code[position]));
                let mut pieces = pieces.peekable();
                while let Some((key, position, code)) = pieces.next() {
                    let time = code.since.saturating_sub(self.clock_start);
                    // Code that was replaced at once, or before the recording, had no samples.
                    let next =
                        pieces.peek().map(|(.., it)| it.since.saturating_sub(self.clock_start));
                    let latest = self.frames.get_mut(&key).expect("matches are of known frames");
                    if next.is_some_and(|next| next <= time)
                        || latest.is_some_and(|it| it.source != source)
                    {
                        continue;
                    }
                    let function = *functions
                        .entry(position)
                        .or_insert_with(|| function(self.library, code, tables));
                    let location = locate(function, code, key.0, tables);
                    *latest =
                        Some(rename(key.1, *latest, Naming { location, time, source }, tables));
                }
            }
        }
    }
}

fn function(library: LibraryId, code: &Code, tables: &mut Tables) -> rprof_profile::FunctionId {
    // Code that is compiled again, or moved, is still the same function.
    let (name, address) = (code.name.as_bytes(), code.addresses.start);
    let file = code.lines.first().map(|line| tables.file(&line.file));
    tables.function(library, Named { name, scope: Scope::Library, file, address })
}

fn locate(
    function: rprof_profile::FunctionId,
    code: &Code,
    address: u64,
    tables: &mut Tables,
) -> LocationId {
    let offset = address - code.addresses.start;
    let before = &code.lines[..code.lines.partition_point(|line| line.offset <= offset)];
    let (file, line) = before.last().map_or((None, 0), |it| (Some(tables.file(&it.file)), it.line));
    tables.location(Location { function, file, line, inlined_into: None })
}

/// Says that `frame` has a new name, and returns what is then its latest.
fn rename(frame: FrameId, latest: Option<Naming>, mut new: Naming, tables: &mut Tables) -> Naming {
    match latest {
        None => tables.new.frames.push((frame, new.location)),
        Some(latest) if latest.location == new.location => return latest,
        Some(latest) => {
            new.time = new.time.max(latest.time.saturating_add(1));
            tables.new.reuses.push(Reuse { frame, time: new.time, location: new.location });
        }
    }
    new
}
