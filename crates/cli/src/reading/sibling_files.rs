//! KCachegrind adds up every file whose name begins like the one that it is given.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rprof_profile::Profile;

use super::output;
use crate::messages::{say, warn};

/// The files that would be loaded along with one, and that nothing accounts for yet.
pub struct SiblingFiles {
    base: PathBuf,
    paths: BTreeSet<PathBuf>,
}

impl SiblingFiles {
    pub fn of(base: &Path) -> Self {
        let prefix = base.file_name().filter(|_| base != "-").map(OsStrExt::as_bytes);
        let entries = fs::read_dir(output::folder_of(base)).into_iter().flatten().flatten();
        let paths = entries
            .map(|entry| entry.file_name())
            .filter(|name| prefix.is_some_and(|prefix| name.as_bytes().starts_with(prefix)))
            .map(|name| base.with_file_name(name))
            .filter(|path| path != base);
        Self { base: base.to_owned(), paths: paths.collect() }
    }

    /// Drops from `profile` the parts that the recorder has dumped next to the base file.
    pub fn leave_out_dumps(&mut self, profile: &mut Profile) {
        let parts = 1..=profile.dumps().count() as u32;
        let mut dumped = HashSet::new();
        self.paths.retain(|path| {
            let part = part_of(&self.base, path).filter(|part| parts.contains(part));
            dumped.extend(part);
            part.is_none()
        });
        if let Some(first) = dumped.iter().min() {
            let base = self.base.display();
            say(format_args!(
                "{base} leaves out the parts that have files, such as {base}.{first}"
            ));
            profile.keep_parts(|part| !dumped.contains(&part));
        }
    }

    pub fn expect(&mut self, path: &Path) {
        self.paths.remove(path);
    }

    pub fn warn(&self) {
        if let Some(other) = self.paths.first() {
            warn(format!(
                "KCachegrind will add {} to it, like every file whose name begins the same; move \
                 those away, or use -o",
                other.display()
            ));
        }
    }
}

/// N, for `BASE.N` and `BASE.N-THREAD`.
fn part_of(base: &Path, path: &Path) -> Option<u32> {
    let ending = path.file_name()?.as_bytes().strip_prefix(base.file_name()?.as_bytes())?;
    str::from_utf8(ending).ok()?.strip_prefix('.')?.split('-').next()?.parse().ok()
}
