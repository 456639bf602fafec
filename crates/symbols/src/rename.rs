//! Better names for an existing recording, from files that have turned up since.

use std::collections::BTreeMap;
use std::sync::Arc;

use rprof_profile::{FrameId, Library, LibraryId, LibraryKind, NameQuality, Profile, Record};

use crate::binary_names::BinaryNames;
use crate::find::Place;
use crate::tables::Tables;
use crate::{Finder, Progress};

/// Names the frames of each library again if a better file with its build id is found.
pub fn rename(profile: &mut Profile, finder: &Finder, progress: &mut dyn FnMut(Progress)) {
    let mut wanting: BTreeMap<LibraryId, Vec<(FrameId, u64)>> = BTreeMap::new();
    for (id, frame) in profile.frames.iter_enumerated() {
        let library = &profile.libraries[frame.library];
        let is_file = matches!(library.kind, LibraryKind::Binary | LibraryKind::Unreadable);
        if is_file && library.names < NameQuality::DebugInfo {
            wanting.entry(frame.library).or_default().push((id, frame.lookup_address()));
        }
    }
    let mut tables = Tables::continuing(profile);
    let mut downloads = finder.downloads(progress);
    for (id, mut frames) in wanting {
        let library = &profile.libraries[id];
        let Some(build_id) = &library.build_id else { continue };
        let open = || open(id, library, finder);
        let mut found = open();
        if found.as_ref().is_none_or(|(names, _)| names.quality() < NameQuality::DebugInfo)
            && downloads.fetch(build_id, library.path.as_ref())
        {
            found = open();
        }
        let Some((mut names, binary)) = found else { continue };
        if library.kind == LibraryKind::Unreadable {
            let link_time =
                |(id, offset): (_, u64)| Some((id, offset.wrapping_add(binary.bias(offset, 1)?)));
            frames = frames.into_iter().filter_map(link_time).collect();
        }
        frames.sort_unstable_by_key(|&(id, address)| (address, id));
        let is_better = names.has_dwarf()
            || names.quality() > library.names
            || library.kind == LibraryKind::Unreadable;
        if is_better && names.name(&frames, &mut tables) {
            tables.new.libraries.push((id, names.quality().max(library.names)));
        }
    }
    let mut names = tables.take();
    // A debug file without symbols knows less of some addresses than the binary did.
    let is_stripped = |location: rprof_profile::LocationId| {
        let function = names.locations[location.index() - profile.locations.len()].function;
        names.functions[function.index() - profile.functions.len()].symbol.is_none()
    };
    names.frames.retain(|&(frame, location)| {
        profile.frame_locations[frame].is_none() || !is_stripped(location)
    });
    profile.apply(Record::Names(names)).expect("the new ids continue the profile's");
}

fn open(
    id: LibraryId,
    library: &Library,
    finder: &Finder,
) -> Option<(BinaryNames, Arc<crate::Binary>)> {
    let home = Place::ours(&library.path);
    let binary = Arc::new(match library.kind {
        // Only the binary itself can turn file offsets into addresses.
        LibraryKind::Unreadable => finder.binary(library)?,
        _ => finder.binary_or_debug_file(&home, library.build_id.as_ref()?)?,
    });
    Some((BinaryNames::open(id, binary.clone(), home, finder), binary))
}
