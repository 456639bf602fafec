//! Recordings that are named after the time at which they ended, as by `perf record --switch-output`.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use crate::{Error, Output, OutputPath, displace};

/// What the last digit of a name stands for.
const STEP: Duration = Duration::from_millis(10);

pub struct Series {
    /// Those of this run that have not been removed, the oldest first.
    files: VecDeque<PathBuf>,
    most: Option<usize>,
    latest: SystemTime,
}

impl Series {
    /// It keeps the latest `most` files.
    pub fn new(most: Option<usize>) -> Self {
        Self { files: VecDeque::new(), most, latest: SystemTime::UNIX_EPOCH }
    }

    /// Writes the next file, beside `base`.
    pub fn create(
        &mut self,
        base: &Path,
        contents: impl FnOnce(&mut Output) -> io::Result<()>,
    ) -> Result<PathBuf, Error> {
        self.add(base, |path| displace(path, contents).map(drop))
    }

    /// Makes `base` the next file.
    pub fn rename(&mut self, base: &Path) -> Result<PathBuf, Error> {
        self.add(base, |path| {
            let rename = |to: OutputPath| {
                fs::rename(
                    to.path().with_file_name(base.file_name().unwrap_or_default()),
                    to.path(),
                )
            };
            let renamed = OutputPath::as_named(path).and_then(rename);
            renamed.map_err(|source| Error::Io { path: path.into(), source })
        })
    }

    fn add(
        &mut self,
        base: &Path,
        put: impl FnOnce(&Path) -> Result<(), Error>,
    ) -> Result<PathBuf, Error> {
        // The names stay distinct and in order, even if the clock is set back.
        self.latest = SystemTime::now().max(self.latest + STEP);
        let time = humantime::format_rfc3339_millis(self.latest).to_string();
        let path =
            base.with_added_extension(String::from_iter(time.matches(char::is_numeric).take(16)));
        put(&path)?;
        if let Some(most) = self.most {
            self.files.push_back(path.clone());
            for old in self.files.drain(..self.files.len().saturating_sub(most)) {
                // Another program may have taken it away.
                OutputPath::as_named(&old).and_then(|it| fs::remove_file(it.path())).ok();
            }
        }
        Ok(path)
    }
}
