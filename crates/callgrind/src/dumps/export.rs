//! One Callgrind file for a selection, or one for each of its threads. `convert` writes them too.

use std::path::{Path, PathBuf};

use rprof_convert::callgrind::{Exporter, Image, Options, Part};
use rprof_profile::Library;
use rprof_profile::analysis::Selection;
use rprof_symbols::DebugFileLocator;

/// Has `write` write one part, or one for each thread.
pub fn export<E>(
    selection: &Selection,
    options: &Options,
    locator: &DebugFileLocator,
    by_thread: bool,
    mut write: impl FnMut(Part) -> Result<(), E>,
) -> Result<(), E> {
    let find_image = |library: &Library| Some(Box::new(locator.binary(library)?) as Box<dyn Image>);
    let exporter = Exporter::new(selection, options, &find_image);
    if by_thread { exporter.by_thread().try_for_each(write) } else { write(exporter.merged()) }
}

/// `BASE`, or `BASE-THREAD` if the part is one thread's.
pub fn part_path(base: &Path, part: &Part) -> PathBuf {
    let mut path = base.to_owned();
    if let Some(thread) = part.thread {
        path.as_mut_os_string().push(format!("-{thread:02}"));
    }
    path
}
