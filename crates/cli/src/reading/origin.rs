//! Reads a dump's samples from the recording that was kept with it, whose stacks are no estimates.

use std::path::Path;

use rprof_api::load::{Format, InputFile};
use rprof_convert::callgrind::Origin;
use rprof_profile::Profile;
use rprof_symbols::DebugFileLocator;

use crate::messages::say;

/// `dump` is what the file at `path` holds.
pub fn samples_of(dump: &Profile, path: &Path) -> Option<Profile> {
    let origin = Origin::of(dump)?;
    let latest = path.with_file_name(&origin.name);
    let candidates = [latest.clone(), latest.with_added_extension("old")];
    let (source, recording) =
        candidates.into_iter().filter(|it| it.is_file()).find_map(|source| {
            let file =
                InputFile::open(&source).ok().filter(|it| it.format() == Format::Recording)?;
            let recording = file.read(&DebugFileLocator::default(), &mut |_, _| {}).ok()?.profile;
            (recording.run.clock_start == origin.run).then_some((source, recording))
        })?;
    let (samples, source, path) =
        (origin.select(recording, dump), source.display(), path.display());
    match samples {
        Some(_) => {
            say(format_args!("reading the samples of {path} from {source}, which has their stacks"))
        }
        None => say(format_args!("{source} is the recording of this run, and has exact stacks")),
    }
    samples
}
