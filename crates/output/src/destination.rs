//! The file that a recording goes to, and what becomes of the one that was there.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::OFlag;
use tempfile::NamedTempFile;

use crate::replace::temporary_beside;
use crate::{Error, OutputPath};

/// A place that is known to be writable. Nothing there changes until [`Destination::commit`].
pub struct Destination {
    path: PathBuf,
    file: Pending,
    /// The name to take if that of `path` cannot be had.
    second_name: Option<OsString>,
}

enum Pending {
    /// A pipe or a device.
    Direct(File),
    /// With the place that it is for.
    Temporary(NamedTempFile, OutputPath),
}

impl Pending {
    fn temporary(path: &Path) -> io::Result<Pending> {
        let place = OutputPath::as_named(path)?;
        let file = temporary_beside(&place.path())?;
        // Some file systems have no locks, and recording matters more.
        file.as_file().try_lock().ok();
        Ok(Pending::Temporary(file, place))
    }
}

impl Destination {
    /// In the last component of `path`, `%p` stands for the pid that `commit` is given.
    pub fn prepare(path: &Path) -> Result<Destination, Error> {
        let failed = |source| Error::Io { path: path.into(), source };
        let special =
            OutputPath::resolve(path).ok().filter(|it| it.is_regular_file() == Some(false));
        let file = if let Some(special) = special {
            Pending::Direct(special.open(OFlag::O_WRONLY).map_err(failed)?)
        } else {
            refuse_if_in_use(path)?;
            Pending::temporary(path).map_err(failed)?
        };
        Ok(Destination { path: path.into(), file, second_name: None })
    }

    /// For a name that the user did not choose. It replaces a link or FIFO, and takes `second_name`
    /// if `path` cannot be had, as when another rprof is recording to it.
    pub fn prepare_either(path: &Path, second_name: OsString) -> Result<Destination, Error> {
        let file =
            Pending::temporary(path).map_err(|source| Error::Io { path: path.into(), source })?;
        Ok(Destination { path: path.into(), file, second_name: Some(second_name) })
    }

    /// Whether the recordings of different processes get different names.
    pub fn has_pid(path: &Path) -> bool {
        path.file_name().is_some_and(|name| with_pid(name, 0) != name)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is a pipe or a device.
    pub fn is_stream(&self) -> bool {
        matches!(self.file, Pending::Direct(_))
    }

    pub fn file(&self) -> io::Result<File> {
        match &self.file {
            Pending::Direct(file) => file.try_clone(),
            Pending::Temporary(file, _) => file.as_file().try_clone(),
        }
    }

    /// Puts the file in place, and returns its path. An earlier one gets `.old` added to its name.
    pub fn commit(self, pid: u32) -> Result<PathBuf, Error> {
        let Pending::Temporary(file, place) = self.file else { return Ok(self.path) };
        // Its path leads through `place`, so it has to be dropped first.
        let mut file = std::convert::identity(file);
        let mut take = |name: OsString| {
            let (spelled, path) =
                (self.path.with_file_name(&name), place.path().with_file_name(&name));
            refuse_if_in_use(&spelled)?;
            match supersede(&path, &mut file) {
                Ok(()) => Ok(spelled),
                Err(source) => Err(Error::Io { path: spelled, source }),
            }
        };
        // Recordings that start together have to take turns to see each other.
        let _turn = self.second_name.is_some().then(|| lock_folder(&place));
        take(with_pid(self.path.file_name().unwrap_or_default(), pid))
            .or_else(|error| take(self.second_name.ok_or(error)?))
    }
}

fn supersede(path: &Path, file: &mut NamedTempFile) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(earlier) if earlier.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        Ok(earlier) if earlier.len() > 0 => fs::rename(path, path.with_added_extension("old"))?,
        _ => {}
    }
    fs::rename(file.path(), path)?;
    file.disable_cleanup(true);
    Ok(())
}

fn with_pid(name: &OsStr, pid: u32) -> OsString {
    let (mut expanded, mut rest) = (Vec::new(), name.as_bytes());
    while let Some(at) = rest.windows(2).position(|pair| pair == b"%p") {
        expanded.extend([&rest[..at], pid.to_string().as_bytes()].concat());
        rest = &rest[at + 2..];
    }
    OsString::from_vec([&expanded, rest].concat())
}

/// Gives up after a second, since any program may hold the lock.
fn lock_folder(place: &OutputPath) -> Option<File> {
    let folder = File::open(place.path().parent()?).ok()?;
    for _ in 0..200 {
        match folder.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
            outcome => return outcome.ok().map(|()| folder),
        }
    }
    None
}

fn refuse_if_in_use(path: &Path) -> Result<(), Error> {
    let file =
        OutputPath::resolve(path).and_then(|it| it.open(OFlag::O_RDONLY | OFlag::O_NONBLOCK));
    match file.map(|file| file.try_lock_shared()) {
        Ok(Err(TryLockError::WouldBlock)) => Err(Error::InUse(path.into())),
        _ => Ok(()),
    }
}
