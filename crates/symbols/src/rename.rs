//! Better names for an existing recording, from files that have turned up since.

use std::collections::BTreeMap;
use std::sync::Arc;

use rprof_address::FileOffset;
use rprof_profile::{
    FrameId, Library, LibraryId, LibraryKind, LocationId, NameQuality, Names, Profile, Record,
};

use crate::binary_names::BinaryNames;
use crate::find::RootedPath;
use crate::tables::Tables;
use crate::{Binary, DebugFileLocator, Progress};

/// Names the frames of each library again if a better file with its build id is found.
pub fn rename(
    profile: &mut Profile,
    locator: &DebugFileLocator,
    progress: &mut dyn FnMut(Progress),
) {
    let mut tables = Tables::continuing(profile);
    let mut downloads = locator.downloads(progress);
    for (id, mut frames) in frames_wanting_names(profile) {
        let library = &profile.libraries[id];
        let mut found = open(id, library, locator);
        if found.as_ref().is_none_or(|(names, _)| names.quality() < NameQuality::DebugInfo)
            && let Some(build_id) = &library.build_id
            && downloads.fetch(build_id, library.path.as_ref())
        {
            found = open(id, library, locator);
        }
        let Some((mut names, binary)) = found else { continue };
        let was_unreadable = library.kind == LibraryKind::Unreadable;
        if was_unreadable {
            let linked = |offset: u64| Some(binary.link_address(FileOffset(offset), 1)?.0);
            frames =
                frames.iter().filter_map(|&(id, offset)| Some((id, linked(offset)?))).collect();
        }
        let is_better = was_unreadable || names.has_dwarf() || names.quality() > library.names;
        if is_better && names.name(&frames, &mut tables) {
            tables.new.libraries.push((id, names.quality().max(library.names)));
        }
    }
    for (frame, location) in std::mem::take(&mut tables.new.frames) {
        let location = tables.fitted_to(profile.frames[frame].kind, location);
        tables.new.frames.push((frame, location));
    }
    let mut names = tables.take();
    keep_known_symbols(profile, &mut names);
    profile.apply(Record::Names(names)).expect("the new ids continue the profile's");
}

fn frames_wanting_names(profile: &Profile) -> BTreeMap<LibraryId, Vec<(FrameId, u64)>> {
    let wants =
        |library: &Library| library.build_id.is_some() && library.names < NameQuality::DebugInfo;
    let frames = profile.frames.iter_enumerated().map(|(id, &frame)| (id, frame));
    crate::symbolizer::by_library(
        frames.filter(|(_, frame)| wants(&profile.libraries[frame.library])),
    )
}

fn open(
    id: LibraryId,
    library: &Library,
    locator: &DebugFileLocator,
) -> Option<(BinaryNames, Arc<Binary>)> {
    let target_path = RootedPath::ours(&library.path);
    let binary = Arc::new(match library.kind {
        LibraryKind::Binary => {
            locator.binary_or_debug_file(&target_path, library.build_id.as_ref()?)?
        }
        // Only the binary itself can turn file offsets into addresses.
        LibraryKind::Unreadable => locator.binary(library)?,
        LibraryKind::Kernel | LibraryKind::Jit | LibraryKind::Unmapped | LibraryKind::Unsampled => {
            return None;
        }
    });
    Some((BinaryNames::open(id, binary.clone(), target_path, locator), binary))
}

/// A file with DWARF but without symbols knows less of some addresses than the recorder did.
fn keep_known_symbols(profile: &Profile, names: &mut Names) {
    let has_symbol = |location: LocationId| {
        let function = names.locations[location.index() - profile.locations.len()].function;
        names.functions[function.index() - profile.functions.len()].symbol.is_some()
    };
    names
        .frames
        .retain(|&(frame, new)| has_symbol(new) || profile.frame_locations[frame].is_none());
}
