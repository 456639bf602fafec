//! What `convert --callgrind` says of the files that KCachegrind would add to its output.

use std::fs;
use std::path::Path;

use rprof_convert::callgrind::Siblings;
use rprof_profile::Profile;

use super::output;
use crate::messages::{say, warn};

pub struct SiblingFiles(Siblings);

impl SiblingFiles {
    pub fn of(base: &Path) -> Self {
        let folder = output::folder_of(base);
        let entries = fs::read_dir(folder)
            .inspect_err(|error| log::debug!("cannot look for dumps in {folder:?}: {error}"));
        let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        Self(Siblings::among(base, names))
    }

    pub fn leave_out_dumps(&mut self, profile: &mut Profile) {
        if let Some(first) = self.0.leave_out_dumps(profile) {
            let base = self.0.base().display();
            say(format_args!(
                "{base} leaves out the parts that have files, such as {base}.{first}"
            ));
        }
    }

    pub fn expect(&mut self, path: &Path) {
        self.0.expect(path);
    }

    pub fn warn(&self) {
        if let Some(other) = self.0.first_unexpected() {
            warn(format!(
                "KCachegrind will add {} to it, like every file whose name begins the same; move \
                 those away, or use -o",
                other.display()
            ));
        }
    }
}
