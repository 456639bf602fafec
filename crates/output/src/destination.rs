//! The file that a recording goes to, and what becomes of the one that was there.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use tempfile::NamedTempFile;

use crate::replace::temporary_beside;
use crate::{Error, OutputPath};

/// A place that is known to be writable. Nothing there changes until [`Destination::commit`].
pub struct Destination {
    path: PathBuf,
    file: Pending,
}

enum Pending {
    /// A pipe or a device.
    Direct(File),
    /// With the place that it is for.
    Temporary(NamedTempFile, OutputPath),
}

impl Destination {
    pub fn prepare(path: &Path) -> Result<Destination, Error> {
        let failed = |source| Error::Io { path: path.into(), source };
        let special =
            OutputPath::resolve(path).ok().filter(|it| it.is_regular_file() == Some(false));
        let file = if let Some(special) = special {
            Pending::Direct(special.open(OFlag::O_WRONLY).map_err(failed)?)
        } else {
            let place = OutputPath::as_named(path).map_err(failed)?;
            refuse_if_in_use(path)?;
            let file = temporary_beside(&place.path()).map_err(failed)?;
            // Some file systems have no locks, and recording matters more.
            file.as_file().try_lock().ok();
            Pending::Temporary(file, place)
        };
        Ok(Destination { path: path.into(), file })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self) -> io::Result<File> {
        match &self.file {
            Pending::Direct(file) => file.try_clone(),
            Pending::Temporary(file, _) => file.as_file().try_clone(),
        }
    }

    /// Puts the file in place. An earlier one gets `.old` added to its name.
    pub fn commit(self) -> Result<(), Error> {
        let Pending::Temporary(file, place) = self.file else { return Ok(()) };
        // Its path leads through `place`, so it has to be dropped first.
        let file = std::convert::identity(file);
        let failed = |source| Error::Io { path: self.path.clone(), source };
        refuse_if_in_use(&self.path)?;
        let path = place.path();
        if path.symlink_metadata().is_ok_and(|earlier| earlier.len() > 0) {
            fs::rename(&path, path.with_added_extension("old")).map_err(failed)?;
        }
        file.persist(&path).map(drop).map_err(|error| failed(error.error))
    }
}

fn refuse_if_in_use(path: &Path) -> Result<(), Error> {
    let file =
        OutputPath::resolve(path).and_then(|it| it.open(OFlag::O_RDONLY | OFlag::O_NONBLOCK));
    match file.map(|file| file.try_lock_shared()) {
        Ok(Err(TryLockError::WouldBlock)) => Err(Error::InUse(path.into())),
        _ => Ok(()),
    }
}
