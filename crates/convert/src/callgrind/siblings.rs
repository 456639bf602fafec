//! KCachegrind adds up every file whose name begins like the one that it is given.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rprof_profile::Profile;

/// The files that would be loaded along with one, and that nothing accounts for yet.
pub struct Siblings {
    base: PathBuf,
    paths: BTreeSet<PathBuf>,
}

impl Siblings {
    /// `names` are those in the folder of `base`. Standard output, `-`, has no siblings.
    pub fn among(base: &Path, names: impl Iterator<Item = OsString>) -> Self {
        let prefix = base.file_name().filter(|_| base != "-").map(OsStrExt::as_bytes);
        let paths = names
            .filter(|name| prefix.is_some_and(|prefix| name.as_bytes().starts_with(prefix)))
            .map(|name| base.with_file_name(name))
            .filter(|path| path != base);
        Self { base: base.to_owned(), paths: paths.collect() }
    }

    pub fn base(&self) -> &Path {
        &self.base
    }

    /// Drops from `profile` the parts that the recorder has dumped next to the base file, and
    /// returns the number of the first.
    pub fn leave_out_dumps(&mut self, profile: &mut Profile) -> Option<u32> {
        let parts = 1..=profile.dumps().count() as u32;
        let mut dumped = BTreeSet::new();
        self.paths.retain(|path| {
            let part = part_of(&self.base, path).filter(|part| parts.contains(part));
            dumped.extend(part);
            part.is_none()
        });
        profile.keep_parts(|part| !dumped.contains(&part));
        dumped.first().copied()
    }

    /// Accounts for a file that is meant to be loaded along.
    pub fn expect(&mut self, path: &Path) {
        self.paths.remove(path);
    }

    pub fn first_unexpected(&self) -> Option<&Path> {
        self.paths.first().map(PathBuf::as_path)
    }
}

/// N, for `BASE.N` and `BASE.N-THREAD`.
fn part_of(base: &Path, path: &Path) -> Option<u32> {
    let ending = path.file_name()?.as_bytes().strip_prefix(base.file_name()?.as_bytes())?;
    str::from_utf8(ending).ok()?.strip_prefix('.')?.split('-').next()?.parse().ok()
}
