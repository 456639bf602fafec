//! The file that a recording goes to, and what becomes of the one that was there.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::unistd::geteuid;
use tempfile::NamedTempFile;

use super::OutputPath;

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error("another rprof is recording to {0:?}; choose another file with -o")]
    InUse(PathBuf),
    #[error("cannot write {path:?}")]
    Io { path: PathBuf, source: io::Error },
}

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
    pub fn prepare(path: &Path) -> Result<Destination, OutputError> {
        let failed = |source| OutputError::Io { path: path.into(), source };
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

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn file(&self) -> io::Result<File> {
        match &self.file {
            Pending::Direct(file) => file.try_clone(),
            Pending::Temporary(file, _) => file.as_file().try_clone(),
        }
    }

    /// Puts the file in place. An earlier one gets `.old` added to its name.
    pub(crate) fn commit(self) -> Result<(), OutputError> {
        let Pending::Temporary(file, place) = self.file else { return Ok(()) };
        // Its path leads through `place`, so it has to be dropped first.
        let file = std::convert::identity(file);
        let failed = |source| OutputError::Io { path: self.path.clone(), source };
        refuse_if_in_use(&self.path)?;
        let path = place.path();
        if path.symlink_metadata().is_ok_and(|earlier| earlier.len() > 0) {
            fs::rename(&path, path.with_added_extension("old")).map_err(failed)?;
        }
        file.persist(&path).map(drop).map_err(|error| failed(error.error))
    }
}

fn refuse_if_in_use(path: &Path) -> Result<(), OutputError> {
    let file =
        OutputPath::resolve(path).and_then(|it| it.open(OFlag::O_RDONLY | OFlag::O_NONBLOCK));
    match file.map(|file| file.try_lock_shared()) {
        Ok(Err(TryLockError::WouldBlock)) => Err(OutputError::InUse(path.into())),
        _ => Ok(()),
    }
}

/// A new file that only its owner can read. Under sudo, that is the user who ran sudo. Its name
/// does not begin like that of `path`, or KCachegrind would add the two up.
pub fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    // The errors of `tempfile_in` would name a file that the user has never heard of.
    let create = |path: &Path| File::options().write(true).create_new(true).mode(0o600).open(path);
    let directory = path.parent().unwrap_or(Path::new("."));
    let file = tempfile::Builder::new().prefix(".rprof").make_in(directory, create)?;
    if geteuid().is_root() {
        let id = |name| std::env::var(name).ok()?.parse().ok();
        // Some file systems have no owners.
        fchown(file.as_file(), id("SUDO_UID"), id("SUDO_GID")).ok();
    }
    Ok(file)
}
